"""The page at `/`. Its files need no key; all that it shows comes from the API, which does."""

import mimetypes
import re
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles

from aminet.model.manifest import NAME_PATTERN

FILES = Path(__file__).parents[1] / "web"
# Inline styles and data images are for a model's report, whose frame inherits this policy.
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".html": "text/html",
}


def add_page(app: FastAPI) -> None:
    # Windows takes types from its registry, where .js may be text/plain, which no browser runs.
    for suffix, media_type in _TYPES.items():
        mimetypes.add_type(media_type, suffix)

    @app.get("/", include_in_schema=False)
    async def home() -> FileResponse:
        return FileResponse(FILES / "index.html", headers={"Content-Security-Policy": _POLICY})

    app.mount("/static", StaticFiles(directory=FILES / "static"))


def report_in_page(request: Request, refusal: Response) -> Response | None:
    """A link to a report carries no key, so a browser is sent on to the page, which asks for it."""
    is_report = getattr(request.scope.get("route"), "path", "") == "/models/{name}/report"
    is_browser = "text/html" in request.headers.get("accept", "")
    if not (refusal.status_code == 401 and is_report and is_browser):
        return None
    name, version = request.path_params["name"], request.query_params.get("version")
    if not all(re.fullmatch(NAME_PATTERN, each) for each in (name, version) if each):
        return None
    address = f"../../?model={name}#report" + (f"/{version}" if version else "")
    text = (
        '<!doctype html><html lang="en"><title>aminet</title>'
        f'<meta http-equiv="refresh" content="0; url={address}">'
        f'<p>This report needs a key. <a href="{address}">Open it on the page</a>.</p></html>'
    )
    return HTMLResponse(text, 401, {"WWW-Authenticate": "Bearer"})
