"""What `python -m training.run` calls, beside `/predict/batch`."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from aminet.errors import ModelError, RefusalError
from aminet.fields import MAX_TEXT, Identifier, UtcTime
from aminet.study.labels import Observed
from aminet.time import UTC_CLOCK, in_utc
from service.api import schemas
from service.api.context import Running, audit, caller_of, context_of, needs, run_refusal
from service.api.direct import Route, takes
from service.callers import Scope
from service.db import ids, runs
from service.outcomes.reports import settle

MOST_OUTCOMES, MOST_LISTED, MOST_STAYS = 1000, 10_000, 200_000
_CURSOR_TIME = "%Y%m%dT%H%M%S.%fZ"
_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT, pattern=r"^[^\x00]*$")]


async def _admitted(
    request: Request,
    _: Annotated[str | None, needs(Scope.PREDICT)],
    name: Annotated[str, Path(description=schemas.PASTE_MODEL, examples=["ward-deterioration"])],
) -> str:
    if refusal := run_refusal(request):
        raise refusal
    return (await context_of(request).registry.get(name)).manifest.name


_Model = Annotated[str, Depends(_admitted)]
router = APIRouter(
    prefix="/models/{name}/runs", tags=["Runs"], route_class=Route, responses=schemas.WITH_BODY
)


class _Sent(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    since: UtcTime | None = Field(None, description="The earliest as-of time.")
    after: str | None = Field(None, description="The last page's `next`.")
    limit: int = Field(1000, ge=1, le=MOST_LISTED)


class SentOutcome(_Sent):
    id: Identifier
    outcome: bool | None
    observed_at: UtcTime | None = None
    competing: bool | None = None


class SentOutcomes(_Sent):
    outcomes: list[SentOutcome] = Field(max_length=MOST_OUTCOMES, fail_fast=True)


class SentStay(_Sent):
    patient_id: Identifier
    encounter_id: Identifier | None = None
    open: bool
    ended_at: UtcTime | None = None


class SentUnscored(_Sent):
    patient_id: Identifier
    reason: _Text
    is_due: bool = Field(True, description="False if the study leaves the patient out.")


class SentCycle(_Sent):
    as_of: UtcTime
    problem: _Text | None = None
    every_minutes: float | None = Field(None, gt=0, le=1e7)
    stays: list[SentStay] = Field([], max_length=MOST_STAYS, fail_fast=True)
    unscored: list[SentUnscored] = Field([], max_length=MOST_STAYS, fail_fast=True)


@router.get("/predictions", response_model=schemas.RunPredictions)
async def list_run_predictions(
    request: Request, model: _Model, paging: Annotated[Paging, Query()]
) -> Response:
    """What runs have logged, with the outcomes that stand, in order of as-of time."""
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


_Outcomes = Annotated[SentOutcomes, takes(SentOutcomes, {"outcomes": []}, outcomes=SentOutcome)]


@router.post("/outcomes", response_model=schemas.RunOutcomeResults)
async def report_run_outcomes(request: Request, model: _Model, body: _Outcomes) -> Response:
    """Outcomes as the records show them. Null withdraws one, and midnight is a moment."""
    context, sent = context_of(request), body.outcomes
    given = [(o.id, Observed(o.outcome, o.observed_at, bool(o.competing))) for o in sent]
    try:
        manifest_of = await asyncio.to_thread(context.registry.store(model).manifests, model)
        record = partial(
            settle,
            model=model,
            given=given,
            manifest_of=manifest_of,
            caller=caller_of(request).name,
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


_NOTE = "It replaces the worklist's current patients, so leave it to `training.run`."
_Cycle = Annotated[SentCycle, takes(SentCycle, None, _NOTE, stays=SentStay, unscored=SentUnscored)]


@router.post("", response_model=schemas.Schema)
async def end_cycle(context: Running, model: _Model, cycle: _Cycle) -> Response:
    """Say who is current or, with a `problem`, why that is not known. The last lists then stand."""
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
