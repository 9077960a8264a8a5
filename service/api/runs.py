"""What `python -m training.run` calls, beside `/predict/batch`.

These routes need the scopes `predict` and `outcomes`. In all of them, midnight is a moment and not
a whole day.

With `"origin": "run"`, a batch logs one prediction for each model, `patient_id`, `encounter_id` and
`as_of`. One that is dated in the future is refused. Under `during_stay`, a discharge is stored as
`competing`. A cycle's lists change nothing if they are older than the last.

A prediction is refused with `erased` if its patient was erased, and with `purged` if it is older
than the last purge's cutoff.

A run sends findings, and as events only the results that could not be used. Its requests and
responses are stored compressed, so read them through the API and not by SQL. `attention` and
`contribution` are rounded to six decimals, but the risk is not.
"""

import asyncio
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from aminet.errors import ModelError, RefusalError
from aminet.fields import MAX_TEXT, Identifier, Name, UtcTime
from aminet.model.manifest import NAME_PATTERN
from aminet.study.labels import Observed
from aminet.time import UTC_CLOCK, in_utc
from service.api import schemas
from service.api.context import Running, audit, caller_of, context_of, needs, run_refusal
from service.api.direct import Route, takes
from service.callers import Scope
from service.db import alerts, ids, runs
from service.db.engine import Connection
from service.outcomes.reports import settle
from service.worklist.alerts import DueAlert, due_alerts
from service.worklist.census import Census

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


_RunName = Annotated[str, Field(pattern=f"^$|{NAME_PATTERN}", description="As --run-name.")]


class _Sent(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    since: UtcTime | None = Field(None, description="The earliest as-of time.")
    open_stays: bool = Field(False, description="Only those of the stays that are open.")
    after: str | None = Field(None, description="The last page's `next`.")
    limit: int = Field(1000, ge=1, le=MOST_LISTED)


class SentOutcome(_Sent):
    id: Identifier
    outcome: bool | None
    observed_at: UtcTime | None = None
    competing: bool | None = None


class SentOutcomes(_Sent):
    outcomes: list[SentOutcome] = Field(
        max_length=MOST_OUTCOMES, fail_fast=True, description="To record or withdraw."
    )


class SentStay(_Sent):
    patient_id: Identifier
    encounter_id: Identifier | None = None
    open: bool = Field(description="Whether the patient is still in.")
    ended_at: UtcTime | None = Field(None, description="When it ended.")
    started_at: UtcTime | None = Field(None, description="When it began.")
    ended_by: runs.EndedBy | None = Field(None, description="What ended it.")
    is_missing: bool = Field(False, description="From the export, which is no discharge.")


class SentUnscored(_Sent):
    patient_id: Identifier
    reason: _Text = Field(description="Why they have no risk.")
    is_due: bool = Field(True, description="False if the study leaves the patient out.")


class SentPatient(_Sent):
    patient_id: Identifier
    name: Name | None = Field(None, description="For the worklist.")
    ward: Name | None = None
    bed: Name | None = None
    is_current: bool = Field(True, description="False once they have left.")


class _OfRun(_Sent):
    run_name: _RunName = ""


class SentCycle(_OfRun):
    as_of: UtcTime
    problem: _Text | None = Field(None, description="The cycle failed, so the last lists stand.")
    fault: _Text | None = Field(None, description="The lists are of an export that has this fault.")
    every_minutes: float | None = Field(None, gt=0, le=1e7, description="As --every.")
    records_until: dict[Name, UtcTime] = Field(
        {}, max_length=1000, description="Each source's newest event."
    )
    stays: list[SentStay] = Field(
        [], max_length=MOST_STAYS, fail_fast=True, description="Those that the worklist goes by."
    )
    unscored: list[SentUnscored] = Field(
        [], max_length=MOST_STAYS, fail_fast=True, description="Current patients with no risk."
    )
    patients: list[SentPatient] = Field(
        [], max_length=MOST_STAYS, fail_fast=True, description="Names and beds."
    )
    dry_run: bool = Field(False, description="Only check the body.")


class LastCycle(BaseModel):
    as_of: datetime | None
    began_at: datetime | None = Field(description="The as-of time of the run's first cycle.")
    complete_until: datetime | None = Field(description="That of its last good one.")
    stays: list[SentStay] = Field(description="As that cycle sent them.")


@router.get("/predictions", response_model=schemas.RunPredictions)
async def list_run_predictions(
    request: Request, model: _Model, paging: Annotated[Paging, Query()]
) -> Response:
    """What runs have logged, with the outcomes that stand, in order of as-of time."""
    after = _read_cursor(paging.after) if paging.after else None
    wanted: dict[str, Any] = {
        "since": paging.since,
        "limit": paging.limit,
        "open_stays": paging.open_stays,
    }
    read = partial(runs.page, model=model, after=after, **wanted)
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
            "interim": each.interim,
            "basis": each.basis,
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


_Outcomes = Annotated[SentOutcomes, takes(SentOutcomes, {"outcomes": []})]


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


@router.get("", response_model=LastCycle)
async def read_last_cycle(request: Request, model: _Model, run_name: _RunName = "") -> Response:
    """Where a run left off, and whom it had."""

    def read(connection: Connection) -> dict[str, Any]:
        last = runs.cycles(connection, model=model)[model].get(run_name, runs.Cycle())._asdict()
        stays = (stay._asdict() for stay in runs.lists(connection, model, run=run_name).stays)
        shown = [{name: stay[name] for name in SentStay.model_fields} for stay in stays]
        return {name: last.get(name, shown) for name in LastCycle.model_fields}

    found = await context_of(request).database.reader.run(read)
    await audit(request, "run", [])
    return schemas.json_response(found)


_NOTE = (
    "Without `dry_run` it replaces the worklist's current patients, so leave it to `training.run`."
)
_EXAMPLE = {"as_of": "2026-01-01T08:00:00Z", "dry_run": True}
_Cycle = Annotated[SentCycle, takes(SentCycle, _EXAMPLE, _NOTE)]


@router.post("", response_model=schemas.Schema)
async def end_cycle(context: Running, model: _Model, cycle: _Cycle) -> Response:
    """Say who is current or, with a `problem`, why that is not known."""

    def record(connection: Connection) -> None:
        if cycle.problem:
            runs.update(connection, model, cycle.run_name, problem=cycle.problem)
            return
        lists = runs.Lists(
            [runs.Stay(**dict(stay)) for stay in cycle.stays],
            [runs.Unscored(**dict(patient)) for patient in cycle.unscored],
            [runs.Shown(**dict(patient)) for patient in cycle.patients],
        )
        told = cycle.model_dump(include={"fault", "every_minutes", "records_until"})
        as_of = min(cycle.as_of, ids.now())
        runs.record_cycle(connection, model, cycle.run_name, as_of, lists, **told)

    if not cycle.dry_run:
        await context.database.writer.run(record)
        await context.monitor.refresh_runs()
    return schemas.json_response({})


class ForReceiver(_OfRun):
    receiver: str = Field(pattern=r"^[0-9a-f]{64}$", description="The SHA-256 of its URL.")


class AlertsWanted(ForReceiver):
    as_of: UtcTime


class DueAlerts(TypedDict):
    listed_at: datetime
    alerts: Annotated[list[DueAlert], Field(description="Those that the receiver has not had.")]


class AlertClaimed(ForReceiver):
    id: Identifier
    listed_at: UtcTime


class AlertReleased(ForReceiver):
    id: Identifier
    sent: bool = Field(description="False if it failed, so that it is due again.")


class AlertsStatus(_OfRun):
    problem: _Text | None = Field(None, description="Why alerts cannot be sent, or null.")


# No run has this name, and no prediction this id.
_NOBODY = {"run_name": "example", "receiver": "0" * 64}
_Wanted = Annotated[AlertsWanted, takes(AlertsWanted, _NOBODY | {"as_of": _EXAMPLE["as_of"]})]
_Claimed = Annotated[
    AlertClaimed, takes(AlertClaimed, _NOBODY | {"id": "none", "listed_at": _EXAMPLE["as_of"]})
]
_Released = Annotated[AlertReleased, takes(AlertReleased, _NOBODY | {"id": "none", "sent": False})]
_Status = Annotated[AlertsStatus, takes(AlertsStatus, {"run_name": "example"})]


@router.post("/alerts/due", response_model=DueAlerts)
async def list_due_alerts(context: Running, model: _Model, wanted: _Wanted) -> Response:
    """Those that a receiver has not had. There are none in a silent trial."""
    manifest, listed_at = (await context.registry.get(model)).manifest, ids.now()

    def read(connection: Connection) -> list[DueAlert]:
        census = Census(connection, manifest, wanted.as_of)
        return list(due_alerts(census, wanted.run_name, wanted.receiver))

    due = [] if context.registry.silent.get(model) else await context.database.reader.run(read)
    return schemas.json_response({"listed_at": listed_at, "alerts": due})


@router.post("/alerts/claim")
async def claim_alert(context: Running, model: _Model, alert: _Claimed) -> alerts.Claim:
    """Take an alert to send, for 30 seconds, unless another run is sending or has sent it."""
    which = model, alert.receiver, alert.id, alert.listed_at
    return await context.database.writer.run(lambda connection: alerts.claim(connection, *which))


@router.post("/alerts/release", response_model=schemas.Schema)
async def release_alert(context: Running, _: _Model, alert: _Released) -> Response:
    """Say whether a claimed alert was sent."""
    release = partial(
        alerts.release, receiver=alert.receiver, prediction_id=alert.id, sent=alert.sent
    )
    await context.database.writer.run(release)
    return schemas.json_response({})


@router.post("/alerts/status", response_model=schemas.Schema)
async def report_alerts(context: Running, model: _Model, status: _Status) -> Response:
    """Say why a run's alerts cannot be sent, or that they can."""

    def record(connection: Connection) -> None:
        if status.run_name in runs.cycles(connection, model=model)[model]:
            runs.update(connection, model, status.run_name, alerts_problem=status.problem)

    await context.database.writer.run(record)
    await context.monitor.refresh_runs()
    return schemas.json_response({})
