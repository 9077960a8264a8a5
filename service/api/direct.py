"""Routes that read their own body, and what they share."""

import hashlib
import json
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from aminet.errors import RefusalError
from service.api import schemas
from service.api.context import BEARER, caller_of
from service.api.problems import problem_response
from service.db.log import Retry

MAX_IDEMPOTENCY_KEY = 255
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key and body gets the same answer, logged once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_IDEMPOTENCY_KEY},
}


class DirectRoute(APIRoute):
    """Hands the request straight to its function. FastAPI's own parsing costs more than scoring,
    keeps the last of two repeated keys, and reads the body before the caller is known."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


class Shortcut:
    """Takes a POST to one of these direct routes past the framework's other layers and routers."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute]) -> None:
        self._app = app
        self._routes = {route.path: route for route in routes if isinstance(route, DirectRoute)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        if route is None:
            await self._app(scope, receive, send)
            return
        scope["route"] = route
        try:
            response = await route.endpoint(Request(scope, receive))
        except RefusalError as refusal:
            response = problem_response(scope, refusal)
        await response(scope, receive, send)


def parameter(name: str, place: str, example: str | None, note: str = "") -> dict[str, Any]:
    described = {"name": name, "in": place, "required": place == "path", "description": note}
    return described | {"schema": {"type": "string"}} | ({"example": example} if example else {})


def documented(
    schema: dict[str, Any] | None,
    example: dict[str, Any] | None = None,
    *,
    parameters: Sequence[dict[str, Any]] = (),
    note: str = "",
    retries: bool = False,
    refusals: Sequence[int] = (),
) -> dict[str, Any]:
    """The arguments that describe a direct route in the OpenAPI document."""
    extra: dict[str, Any] = {
        "parameters": [*parameters, *[_IDEMPOTENCY] * retries],
        "security": [{BEARER.scheme_name: []}],
    }
    if schema is not None:
        content = {"application/json": {"schema": schema, "example": example}}
        extra["requestBody"] = {"required": True, "description": note, "content": content}
    responses = schemas.GUARDED | schemas.problems(404, 408, 413, 422, *refusals)
    return {"responses": responses, "openapi_extra": extra}


def retry_of(request: Request, body: Any) -> Retry | None:
    """Keys are each caller's own, and stored hashed, as callers build them from patient ids."""
    key = dict(request.scope["headers"]).get(b"idempotency-key")
    if key is None:
        return None
    if not 0 < len(key) <= MAX_IDEMPOTENCY_KEY:
        message = f"An Idempotency-Key has 1 to {MAX_IDEMPOTENCY_KEY} characters."
        raise RefusalError("invalid_request", message)
    try:
        canonical = json.dumps(body, sort_keys=True).encode()
    except RecursionError:
        raise RefusalError("invalid_json", "The body is nested too deeply.") from None
    owned = f"{caller_of(request).identity} ".encode() + key
    return Retry(hashlib.sha256(owned).hexdigest(), hashlib.sha256(canonical).hexdigest())
