"""`POST /predict` and `/predict/batch`."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aminet.errors import RefusalError
from aminet.events import read_events
from aminet.findings.encoder import MAX_STATEMENTS
from aminet.findings.prediction import FirstQuestions
from aminet.origins import Origin
from service.api import schemas
from service.api.context import (
    BEARER,
    Context,
    admit,
    context_of,
    is_withheld,
    run_refusal,
    silent_refusal,
)
from service.api.direct import DirectRoute, JsonBody, retry_of
from service.api.middleware import models_asked
from service.api.problems import invalid, parsed, problem
from service.callers import Scope
from service.db.log import Retry
from service.serving.predict import Submitted
from service.serving.request import (
    Answered,
    NothingToScoreError,
    Patient,
    Repeat,
    Serialised,
    Submission,
    withheld,
)

BYTE_COST = 3  # Of a body, to validate it.
EXAMPLE = {
    "model": "diabetes",
    "symptoms": ["polyuria", "sudden weight loss"],
    "absent": ["itching"],
    "values": {"age": 58, "gender": "male"},
    "origin": "page",
}
SECOND_EXAMPLE = EXAMPLE | {"symptoms": ["itching"], "absent": [], "values": {"age": 31}}
_NOTE = (
    "The example is for the `diabetes` demo. For another model, paste the `example` from "
    '`GET /models/{name}`. `"origin": "page"` marks a trial, which counts nowhere: '
    "**leave it out for real patients.**"
)


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    patients: list[Any] = Field(description="Each as for `/predict`.")


router = APIRouter(tags=["Predict"], route_class=DirectRoute, responses=schemas.WITH_BODY)


def _documented(shape: type[BaseModel], example: dict[str, Any], **items: Any) -> dict[str, Any]:
    body = JsonBody(shape, example, _NOTE, retries=True, **items)
    return body.documented | {"security": [{BEARER.scheme_name: []}]}


@router.post(
    "/predict",
    response_model=schemas.Answer | FirstQuestions | schemas.Repeat,
    openapi_extra=_documented(Patient, EXAMPLE),
)
async def predict(request: Request) -> Response:
    """Score one patient. A 200 means that the prediction is committed to the database."""
    caller, context = await admit(request, Scope.PREDICT), context_of(request)
    async with context.bodies.parsed(request, is_admitted=True) as body:
        (answered,) = await _answers(request, caller, body, [body])
    if isinstance(answered, NothingToScoreError):
        _count_unscored(context, body, answered, is_whole=True)
    elif isinstance(answered, RefusalError):
        request.scope["asked"] = models_asked(context, [body], answered.code)
        raise answered
    return Response(_shown(request, answered), media_type="application/json")


@router.post(
    "/predict/batch",
    response_model=schemas.BatchResults,
    openapi_extra=_documented(Batch, {"patients": [EXAMPLE, SECOND_EXAMPLE]}, patients=Patient),
)
async def predict_batch(request: Request) -> Response:
    """Score many patients. Results keep their order, with a problem in place of each bad item."""
    caller, context = await admit(request, Scope.PREDICT), context_of(request)
    async with context.bodies.parsed(request, is_admitted=True) as body:
        patients = parsed(Batch, body).patients
        results = await _answers(request, caller, body, patients)
    is_whole = all(isinstance(result, RefusalError) for result in results)
    for item, result in zip(patients, results, strict=True):
        if isinstance(result, RefusalError):
            _count_unscored(context, item, result, is_whole=is_whole)
    parts = (_shown(request, result) for result in results)
    return Response(f'{{"results":[{",".join(parts)}]}}', media_type="application/json")


def _count_unscored(context: Context, item: Any, refusal: RefusalError, *, is_whole: bool) -> None:
    """A consultation that starts from nothing has lost nobody. One from unknown names may have."""
    if refusal.details.get("unknown") or not isinstance(refusal, NothingToScoreError):
        for name in models_asked(context, [item], refusal.code):
            context.monitor.count_unscored(name, refusal.code, is_whole=is_whole)


def _shown(request: Request, answered: Answered | Repeat) -> str:
    if isinstance(answered, NothingToScoreError):
        first = answered.answer()
        first["silent"] = context_of(request).registry.silent.get(first["model"], False)
        if is_withheld(request, first["model"], was_silent=first["silent"]):
            first["questions"] = None
        return orjson.dumps(first).decode()
    if isinstance(answered, Repeat):
        return orjson.dumps(answered._asdict()).decode()
    if not isinstance(answered, Serialised):
        return orjson.dumps(problem(answered)).decode()
    answer = answered.prediction
    if is_withheld(request, answer["model"], was_silent=answer["silent"]):
        return orjson.dumps(withheld(answer), option=orjson.OPT_UTC_Z).decode()
    return answered.text


async def _answers(
    request: Request, caller: str | None, body: Any, items: list[Any]
) -> Sequence[Answered | Repeat]:
    """If the whole request fails, whom it was for is left in its scope, to be counted."""
    context = context_of(request)

    def permitted(each: Submitted) -> Submitted:
        if isinstance(each, RefusalError):
            return each
        if each.origin == Origin.PAGE:
            model = each.patient.model or context.registry.default
            return silent_refusal(request, model) or each
        return (run_refusal(request) if each.origin == Origin.RUN else None) or each

    def validate() -> tuple[list[Submitted], Retry | None]:
        return [permitted(_submission(item)) for item in items], retry_of(request, body)

    try:
        if len(items) > (most := context.settings.max_batch):
            raise RefusalError("batch_too_large", f"A batch holds at most {most:,} patients.")
        cost = request.scope["body_bytes"] * BYTE_COST
        submitted, retry = await context.service.scheduler.run(validate, cost)
        return await context.service.predict(submitted, caller=caller, retry=retry)
    except Exception as error:
        code = error.code if isinstance(error, RefusalError) else "internal_error"
        count = partial(models_asked, context, items, code)
        is_long = len(items) > context.settings.max_batch
        request.scope["asked"] = await asyncio.to_thread(count) if is_long else count()
        raise


def _submission(item: Any) -> Submitted:
    # Counted first: pydantic would build an error for each of a million stray keys.
    for part in (item, item.get("values")) if isinstance(item, dict) else ():
        if isinstance(part, dict) and len(part) > MAX_STATEMENTS:
            return RefusalError("too_many_findings", f"Send at most {MAX_STATEMENTS} findings.")
    try:
        events = item.get("events") if isinstance(item, dict) else None
        read = item if events is None else item | {"events": read_events(events)}
        patient = Patient.model_validate(read)
    except RefusalError as refusal:
        return refusal.with_traceback(None)
    except ValidationError as error:
        return invalid(error.errors(include_url=False))
    return Submission.of(patient, item, Origin(patient.origin or Origin.API))
