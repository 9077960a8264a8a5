"""What happens around every request: an id, one log line, metrics, and no leaked exception."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, get_args
from urllib.parse import urlsplit, urlunsplit

from fastapi.routing import APIRoute
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aminet.errors import Code, RefusalError
from aminet.origins import Origin, unreal_origins
from service.api.context import Context
from service.api.problems import STATUSES, problem_response
from service.logs import RequestLog, describe, log
from service.metrics import Metrics
from service.serving.request import Patient

SCORING_ROUTES = frozenset(
    {"/predict", "/predict/batch", "/fhir/Patient/$predict", "/cds-services/{id}"}
)
RUN_ROUTE = "/models/{name}/runs"  # A cycle starts and ends with it.
_FIELDS = frozenset(Patient.model_fields)
_RUN_SPLITS = ("batch_too_large", "too_much_work")


def models_asked(context: Context, items: Iterable[Any], code: str) -> Counter[str | None]:
    """How many of these `/predict` bodies are for each model, or for None if that is not known.

    Those that would not count as scored are left out, and so is a run's batch that it will send
    again in halves.
    """
    left_out = unreal_origins(replays_count=context.settings.monitor_replays)
    if code in _RUN_SPLITS:
        left_out.append(Origin.RUN)
    counts, default = Counter[str | None](), context.registry.default
    for item in items:
        if not isinstance(item, dict):
            counts[None] += 1
        elif item.get("origin") not in left_out:
            name = item.get("model")
            if name is None and item.keys() <= _FIELDS:  # A stray field may be a misspelt `model`.
                name = default
            counts[name if isinstance(name, str) else None] += 1
    return counts


def count_request(context: Context, scope: Scope, cause: str) -> None:
    """For a request that gave no risk at all. A route that has read whom it was for leaves that
    in `scope["asked"]`, as `models_asked` gives it. Any other counts once: for the model in its
    address, or else for the service."""
    asked = scope.get("asked")
    if asked is None:
        if Headers(scope=scope).get("sec-fetch-site") == "same-origin":
            return  # The page or /docs, which send trials.
        in_query = QueryParams(scope["query_string"]).get("model")
        asked = {next(iter(scope.get("path_params", {}).values()), in_query): 1}
    for name, count in asked.items():
        context.monitor.count_unscored(name, cause, count)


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
        is_scoring = route == RUN_ROUTE or (method == "POST" and route in SCORING_ROUTES)
        if is_scoring and (cause := scope.get("unscored_cause")):
            count_request(self._context, scope, cause)
        if self._log and route not in _QUIET_ROUTES:
            self._log.add(
                {
                    "request_id": scope["request_id"],
                    "method": method,
                    "route": route,
                    "status": status,
                    "code": code,
                    "caller": scope["caller"].name if "caller" in scope else None,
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
