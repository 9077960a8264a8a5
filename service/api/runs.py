"""What `python -m training.run` calls, beside `/predict/batch`."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from aminet.errors import ModelError, RefusalError
from aminet.fields import MAX_TEXT, Identifier, read_time
from aminet.model.manifest import Manifest
from aminet.study.labels import Observed
from aminet.time import UTC_CLOCK, in_utc
from service.api import schemas
from service.api.context import admit, audit, context_of, run_refusal
from service.api.direct import DirectRoute, documented, parameter
from service.api.problems import parsed
from service.callers import Scope
from service.db import ids, runs
from service.outcomes.reports import settle

MOST_OUTCOMES, MOST_LISTED, MOST_STAYS = 1000, 10_000, 200_000
_CURSOR_TIME = "%Y%m%dT%H%M%S.%fZ"
_NAME = parameter("name", "path", "ward-deterioration", schemas.PASTE_MODEL)
_Moment = Annotated[
    datetime,
    PlainValidator(
        lambda sent: in_utc(UTC_CLOCK.place(read_time(sent)).start), json_schema_input_type=datetime
    ),
]
_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]
router = APIRouter(prefix="/models/{name}/runs", tags=["Runs"], route_class=DirectRoute)


class _Sent(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    since: _Moment | None = None
    after: str | None = None
    limit: int = Field(1000, ge=1, le=MOST_LISTED)


class SentOutcome(_Sent):
    id: Identifier
    outcome: bool | None
    observed_at: _Moment | None = None
    competing: bool | None = None


class SentOutcomes(_Sent):
    outcomes: list[SentOutcome] = Field(max_length=MOST_OUTCOMES, fail_fast=True)


class SentStay(_Sent):
    patient_id: Identifier
    encounter_id: Identifier | None = None
    open: bool
    ended_at: _Moment | None = None


class SentUnscored(_Sent):
    patient_id: Identifier
    reason: _Text
    is_due: bool = Field(True, description="False if the study leaves the patient out.")


class SentCycle(_Sent):
    as_of: _Moment
    problem: _Text | None = None
    every_minutes: float | None = Field(None, gt=0, le=1e7)
    stays: list[SentStay] = Field([], max_length=MOST_STAYS, fail_fast=True)
    unscored: list[SentUnscored] = Field([], max_length=MOST_STAYS, fail_fast=True)


def _schema(shape: type[BaseModel], **lists: type[BaseModel]) -> dict[str, Any]:
    """With its lists' items written out, as their references would lead nowhere."""
    schema = shape.model_json_schema()
    del schema["$defs"]
    for field, item in lists.items():
        schema["properties"][field]["items"] = item.model_json_schema()
    return schema


async def _admitted(request: Request) -> Manifest:
    await admit(context := context_of(request), request.scope, Scope.PREDICT)
    if refusal := run_refusal(request):
        raise refusal
    return (await context.registry.get(request.path_params["name"])).manifest


@router.get(
    "/predictions",
    response_model=schemas.RunPredictions,
    **documented(
        None,
        parameters=[
            _NAME,
            parameter("since", "query", None, "The earliest as-of time."),
            parameter("after", "query", None, "The last page's `next`."),
            parameter("limit", "query", None, f"By default 1,000, and at most {MOST_LISTED:,}."),
        ],
    ),
)
async def list_run_predictions(request: Request) -> Response:
    """What runs have logged, with the outcomes that stand, in order of as-of time."""
    model = (await _admitted(request)).name
    paging = parsed(Paging, dict(request.query_params))
    after = _read_cursor(paging.after) if paging.after else None
    read = partial(runs.page, model=model, since=paging.since, after=after, limit=paging.limit)
    page = await context_of(request).database.reader.run(read)
    await audit(request, "run", [])
    shown = [
        {
            "id": each.id,
            "patient_id": each.patient_id,
            "encounter_id": each.encounter_id,
            "as_of": each.as_of,
            "version": each.version,
            "outcome": each.observed.outcome,
            "observed_at": each.observed.at and in_utc(UTC_CLOCK.place(each.observed.at).start),
            "competing": each.observed.competing,
        }
        for each in page
    ]
    is_full = len(page) == paging.limit
    cursor = f"{page[-1].as_of:{_CURSOR_TIME}}_{page[-1].id}" if is_full else None
    return schemas.json_response({"predictions": shown, "next": cursor})


def _read_cursor(text: str) -> tuple[datetime, str]:
    time, _, id = text.partition("_")
    try:
        if id.isascii() and id.isprintable() and time.endswith("Z"):
            return datetime.fromisoformat(time), id
    except ValueError:
        pass
    raise RefusalError("invalid_request", "`after` is the `next` of the page before.")


@router.post(
    "/outcomes",
    response_model=schemas.RunOutcomeResults,
    **documented(_schema(SentOutcomes, outcomes=SentOutcome), {"outcomes": []}, parameters=[_NAME]),
)
async def report_run_outcomes(request: Request) -> Response:
    """Outcomes as the records show them. Null withdraws one, and midnight is a moment."""
    model, context = (await _admitted(request)).name, context_of(request)
    async with context.bodies.parsed(request) as body:
        sent = parsed(SentOutcomes, body).outcomes
    given = [(o.id, Observed(o.outcome, o.observed_at, bool(o.competing))) for o in sent]
    try:
        manifest_of = await asyncio.to_thread(context.registry.store(model).manifests, model)
        record = partial(
            settle,
            model=model,
            given=given,
            manifest_of=manifest_of,
            caller=request.scope["caller"],
        )
        answers = await context.database.writer.run(record)
    except (ModelError, OSError):
        raise RefusalError("model_unavailable", "The model's folder cannot be read.") from None
    refused = [
        {"id": each.id, "code": answer.code}
        for each, answer in zip(sent, answers, strict=True)
        if isinstance(answer, RefusalError)
    ]
    return schemas.json_response({"recorded": len(sent) - len(refused), "refused": refused})


@router.post(
    "",
    response_model=schemas.Schema,
    **documented(
        _schema(SentCycle, stays=SentStay, unscored=SentUnscored),
        None,
        parameters=[_NAME],
        note="It replaces the worklist's current patients, so leave it to `training.run`.",
    ),
)
async def end_cycle(request: Request) -> Response:
    """Say who is current or, with a `problem`, why that is not known. The last lists then stand."""
    model, context = (await _admitted(request)).name, context_of(request)
    async with context.bodies.parsed(request) as body:
        cycle = await asyncio.to_thread(parsed, SentCycle, body)
    if cycle.problem:
        record = partial(runs.record_problem, model=model, problem=cycle.problem)
    else:
        record = partial(
            runs.record_cycle,
            model=model,
            as_of=min(cycle.as_of, ids.now()),
            stays=[runs.Stay(**dict(stay)) for stay in cycle.stays],
            unscored={each.patient_id: each.reason for each in cycle.unscored},
            every_minutes=cycle.every_minutes,
            not_due={each.patient_id for each in cycle.unscored if not each.is_due},
        )
    await context.database.writer.run(record)
    await context.monitor.refresh_runs()
    return schemas.json_response({})
