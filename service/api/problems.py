"""Errors as `application/problem+json` (RFC 9457) or, under /fhir, as OperationOutcomes.

None repeats a value or a patient id.

Each has a stable `code`. Every response has an `X-Request-ID`, which is also in the log lines.

- 400: `body_incomplete`, `caller_left`. These show only in the log and metrics, as the connection
  has ended.
- 401: `unauthorized`.
- 403: `forbidden`, `loopback_only`, `host_not_allowed`.
- 404: `model_not_found`, `version_not_found`, `prediction_not_found`, `not_found`.
- 405: `method_not_allowed`.
- 408: `body_timeout`.
- 412: `prefetch_incomplete`.
- 413: `body_too_large`, `batch_too_large`, `too_much_work`.
- 422: `invalid_json`, `invalid_request`, `model_required`, `no_known_findings`,
  `conflicting_findings`, `unreadable_value`, `doubtful_findings`, `implausible_value`,
  `too_many_findings`, `invalid_outcome`, `idempotency_key_reused`, `no_patient`, `mixed_patients`,
  `incomplete_record`, `erased`, `purged`.
- 429, with `Retry-After`: `rate_limited`.
- 500: `internal_error`.
- 503, with `Retry-After`: `database_unavailable`, `model_unavailable`, `issuer_unavailable`,
  `overloaded`.
"""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from aminet.errors import Code, RefusalError
from service.api.page import report_in_page
from service.ehr import answers
from service.monitoring.traffic import DATABASE_DOWN, cause_of

MEDIA_TYPE = "application/problem+json"
MOST_ERRORS = 20
MOST_FIELDS = 5000
Shape = TypeVar("Shape", bound=BaseModel)
# Any other refusal is a 422.
STATUSES: dict[Code, int] = {
    "body_incomplete": 400,
    "caller_left": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "loopback_only": 403,
    "host_not_allowed": 403,
    "not_found": 404,
    "model_not_found": 404,
    "version_not_found": 404,
    "prediction_not_found": 404,
    "method_not_allowed": 405,
    "body_timeout": 408,
    "prefetch_incomplete": 412,
    "body_too_large": 413,
    "batch_too_large": 413,
    "too_much_work": 413,
    "rate_limited": 429,
    "internal_error": 500,
    "database_unavailable": 503,
    "model_unavailable": 503,
    "issuer_unavailable": 503,
    "overloaded": 503,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
_MESSAGES = {
    "extra_forbidden": "There is no such field",
    "string_pattern_mismatch": "Input holds a character that is not allowed here",
    "string_type": 'Input should be text, in quotes: codes such as "042" are text too',
    "list_type": 'Input should be a list, such as ["fever"]',
    "model_type": "Input should be a JSON object",
}


class RepeatedKey(str):
    """Stands in a parsed body for an object that gave this key two different values."""


def problem(refusal: RefusalError) -> dict[str, Any]:
    status = STATUSES.get(refusal.code, 422)
    return {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": refusal.code,
        "detail": str(refusal),
        **refusal.details,
    }


def problem_response(scope: Any, refusal: RefusalError) -> Response:
    scope["error_code"], scope["unscored_cause"] = refusal.code, cause_of(refusal)
    body = problem(refusal)
    status, media_type = body["status"], MEDIA_TYPE
    if scope["path"].startswith("/fhir/"):
        body, media_type = answers.operation_outcome(body), answers.MEDIA_TYPE
    return Response(orjson.dumps(body), status, _HEADERS.get(status), media_type)


def invalid(errors: Sequence[Mapping[str, Any]]) -> RefusalError:
    """From pydantic's errors, which hold the input, to a refusal that does not."""
    faults = []
    for error in errors[:MOST_ERRORS]:
        path = list(error["loc"])
        message = _MESSAGES.get(error["type"], error["msg"])
        if isinstance(error.get("input"), RepeatedKey):
            path, message = [*path, error["input"]], "It is given twice, with different values"
        field = ".".join(map(str, path))[:100].encode(errors="replace").decode() or "body"
        faults.append({"field": field.replace("\0", "?"), "message": message})
    detail = "; ".join(f"{fault['field']}: {fault['message']}" for fault in faults)
    return RefusalError("invalid_request", f"{detail}.", errors=faults)


def parsed(shape: type[Shape], body: Any) -> Shape:
    # Counted first: pydantic would build an error for each of a million stray keys.
    if isinstance(body, dict) and len(body) > MOST_FIELDS:
        raise RefusalError("invalid_request", f"The body has over {MOST_FIELDS} fields.")
    try:
        return shape.model_validate(body)
    except ValidationError as error:
        raise invalid(error.errors(include_url=False)) from None


def handle_problems(app: FastAPI) -> None:
    @app.exception_handler(RefusalError)
    async def refused(request: Request, refusal: RefusalError) -> Response:
        if refusal.code == "database_unavailable" and request.app.state.context.is_database_down:
            refusal = RefusalError(refusal.code, DATABASE_DOWN)
        response = problem_response(request.scope, refusal)
        return report_in_page(request, response) or response

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        return problem_response(request.scope, invalid(error.errors()))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code: Code = "method_not_allowed" if error.status_code == 405 else "not_found"
        response = problem_response(request.scope, RefusalError(code, "See /docs for the routes."))
        response.headers.update(error.headers or {})
        return response
