"""How routes take a body. FastAPI's own parsing costs more than scoring, keeps the last of two
repeated keys, and reads the body before the caller is known.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, get_type_hints

from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from aminet.errors import RefusalError
from service.api.body import PARSE_IN_THREAD_BYTES
from service.api.context import caller_of, context_of
from service.api.problems import parsed, problem_response
from service.db.log import Retry

MAX_IDEMPOTENCY_KEY = 255
_IDEMPOTENCY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A retry with the same key and body gets the same answer, logged once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_IDEMPOTENCY_KEY},
}


class DirectRoute(APIRoute):
    """Hands the request straight to its function, which reads its own body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


class Shortcut:
    """Takes a POST to a direct route past all the framework's layers and routers."""

    def __init__(
        self, app: FastAPI, routes: Sequence[BaseRoute], observed: Callable[[ASGIApp], ASGIApp]
    ) -> None:
        self.app, self._direct = app, observed(self._answer)
        self._routes = {route.path: route for route in routes if isinstance(route, DirectRoute)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (route := self._routes.get(scope["path"])):
            scope["app"], scope["route"] = self.app, route
            await self._direct(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await scope["route"].endpoint(Request(scope, receive))
        except RefusalError as refusal:
            response = problem_response(scope, refusal)
        await response(scope, receive, send)


def _inlined(schema: Any, parts: dict[str, Any] | None = None) -> Any:
    """In the middle of an OpenAPI document, a reference to its own `$defs` would lead nowhere."""
    parts = schema.pop("$defs", {}) if parts is None else parts
    if isinstance(schema, list):
        return [_inlined(item, parts) for item in schema]
    if not isinstance(schema, dict):
        return schema
    whole = parts.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
    return {key: _inlined(value, parts) for key, value in whole.items() if key != "$ref"}


class JsonBody:
    """A dependency that gives the request's JSON, as a `shape` or else as it is."""

    def __init__(
        self,
        shape: type[BaseModel] | dict[str, Any],
        example: dict[str, Any] | None = None,
        note: str = "",
        *,
        retries: bool = False,
        media_type: str = "application/json",
        **items: type[BaseModel],
    ) -> None:
        """`shape` may be only a JSON schema. `items` are those of its untyped lists, by name."""
        self._shape = None if isinstance(shape, dict) else shape
        schema = shape if isinstance(shape, dict) else _inlined(shape.model_json_schema())
        for name, item in items.items():
            schema["properties"][name]["items"] = _inlined(item.model_json_schema())
        content = {media_type: {"schema": schema, "example": example}}
        self.documented = {
            "requestBody": {"required": True, "description": note, "content": content},
            "parameters": [_IDEMPOTENCY] * retries,
        }

    async def __call__(self, request: Request) -> AsyncIterator[Any]:
        async with context_of(request).bodies.parsed(request) as body:
            if self._shape and request.scope["body_bytes"] > PARSE_IN_THREAD_BYTES:
                yield await asyncio.to_thread(parsed, self._shape, body)
            else:
                yield parsed(self._shape, body) if self._shape else body


def takes(*arguments: Any, **named: Any) -> Any:
    """A `JsonBody`, whose room is given back as soon as the route has returned."""
    return Depends(JsonBody(*arguments, **named), scope="function")


class Route(APIRoute):
    """Describes the body that it `takes`."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        for hint in get_type_hints(endpoint, include_extras=True).values():
            for marker in getattr(hint, "__metadata__", ()):
                if isinstance(body := getattr(marker, "dependency", None), JsonBody):
                    options["openapi_extra"] = body.documented
        super().__init__(path, endpoint, **options)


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
