"""HEAD wherever there is GET (RFC 9110, 9.1), which FastAPI's routes lack."""

from starlette.types import ASGIApp, Receive, Scope, Send


class HeadAsGet:
    """Runs the GET route, with its guards and its audit: a status or a length can tell that a
    patient is in the log. Uvicorn leaves out the body, as its own scope still says HEAD."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "HEAD":
            await self._app(scope, receive, send)
            return
        as_get = {**scope, "method": "GET"}
        try:
            await self._app(as_get, receive, send)
        finally:
            scope.update(as_get, method="HEAD")  # The route and caller, for the log and metrics.
