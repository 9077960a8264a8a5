"""What happens around every request: an id, one log line, metrics, and no leaked exception."""

import random
import time
from collections.abc import Sequence
from typing import get_args
from urllib.parse import urlsplit, urlunsplit

from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api.context import Context
from service.api.problems import STATUSES, problem_response
from service.api.tallying import SCORING_ROUTES, count_request, peek
from service.errors import Code, RefusalError
from service.logs import RequestLog, describe, log
from service.metrics import Metrics

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_QUIET_ROUTES = frozenset({"/health/live", "/health/ready", "/metrics"})
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Observe:
    def __init__(self, app: ASGIApp, context: Context, *, log_requests: bool) -> None:
        self._app, self._metrics, self._context = app, context.metrics, context
        self._log = RequestLog() if log_requests else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        # Always our own: a caller's id could carry anything into the log.
        request_id = scope["request_id"] = random.randbytes(8).hex()
        start, status = time.perf_counter(), 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                own_id = (b"x-request-id", request_id.encode())
                message["headers"] = [*message["headers"], own_id, *_HEADERS]
                if status == 307:
                    _make_relative(MutableHeaders(scope=message))
                elif "unscored_cause" in scope:
                    await peek(scope, receive)
            await send(message)

        try:
            await self._app(scope, receive, send_marked)
        except Exception as error:
            log.error("request_failed", request_id=request_id, **describe(error))
            if not status:
                failure = RefusalError("internal_error", f"See request {request_id} in the log.")
                if isinstance(error, MemoryError):
                    failure = RefusalError("overloaded", "Memory is short. Try again shortly.")
                await problem_response(scope, failure)(scope, receive, send_marked)
        self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, never the path or query, which may hold a patient id.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in _METHODS else "other"
        code = scope.get("error_code")
        self._metrics.count_request(route, method, status, seconds)
        if code:
            self._metrics.errors.labels(route, code).inc()
        if (cause := scope.get("unscored_cause")) and method == "POST" and route in SCORING_ROUTES:
            count_request(self._context, scope, cause)
        if self._log and route not in _QUIET_ROUTES:
            self._log.add(
                {
                    "request_id": scope["request_id"],
                    "method": method,
                    "route": route,
                    "status": status,
                    "code": code,
                    "caller": scope.get("caller"),
                    "milliseconds": round(seconds * 1000, 2),
                }
            )


def _make_relative(headers: MutableHeaders) -> None:
    """Behind a proxy the scheme seen here is http, to which a caller must not be sent."""
    target = urlsplit(headers["location"])
    headers["location"] = urlunsplit(("", "", "/" + target.path.lstrip("/"), target.query, ""))


def start_counting(routes: Sequence[BaseRoute], metrics: Metrics) -> None:
    """At 0: each route's documented statuses and, where it takes a POST, their codes."""
    for route in routes:
        if isinstance(route, APIRoute):
            statuses = {200, 500, *map(int, route.responses)}
            codes = [code for code in get_args(Code) if STATUSES.get(code, 422) in statuses]
            for method in route.methods or ():
                metrics.start_route(route.path, method, statuses, codes if method == "POST" else ())
