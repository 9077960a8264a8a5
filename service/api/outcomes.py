"""Reporting what came of a prediction."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from aminet.errors import ModelError, RefusalError
from aminet.fields import Identifier, IsoTime
from aminet.study.labels import Horizon, Observed
from service.api import schemas
from service.api.context import (
    PredictionId,
    Running,
    caller_of,
    context_of,
    needs,
)
from service.api.direct import Route, takes
from service.api.problems import parsed, problem
from service.callers import Scope
from service.db.logged import Logged
from service.outcomes import reports
from service.serving.registry import Registry

router = APIRouter(
    tags=["Log"],
    route_class=Route,
    dependencies=[needs(Scope.OUTCOMES)],
    responses=schemas.WITH_BODY,
)
_MOST_FIELDS = 10


class OutcomeReport(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    outcome: bool | Identifier = Field(description="True or false, or the name of a class.")
    observed_at: IsoTime | None = Field(None, description="Of the event, or of the last contact.")
    competing: bool | None = Field(
        None, description="With false: something ruled the event out then, such as death."
    )

    @property
    def observed(self) -> Observed:
        return Observed(self.outcome, self.observed_at, bool(self.competing))


class BatchItem(OutcomeReport):
    id: Identifier = Field(
        validation_alias=AliasChoices("id", "prediction_id"), description="The prediction's."
    )


class OutcomeBatch(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    outcomes: list[Any] = Field(description="Each has a prediction's `id` and a report's fields.")


_Report = Annotated[OutcomeReport, takes(OutcomeReport, {"outcome": True})]
_EXAMPLE = {"outcomes": [{"id": "PASTE-AN-ID", "outcome": True}]}
_Batch = Annotated[
    OutcomeBatch, takes(OutcomeBatch, _EXAMPLE, schemas.PASTE_ID, outcomes=BatchItem)
]


@router.put("/predictions/{id}/outcome", response_model=schemas.WeighedOutcome)
async def report_outcome(request: Request, id: PredictionId, report: _Report) -> Response:
    """Say what was observed. A later report corrects an earlier one, and both are kept."""
    return await _record_one(request, id, report.observed)


@router.delete("/predictions/{id}/outcome", response_model=schemas.WeighedOutcome)
async def withdraw_outcome(request: Request, id: PredictionId) -> Response:
    """Say that the outcome is not known after all. Its history is kept."""
    return await _record_one(request, id, Observed(None))


@router.post("/outcomes/batch", response_model=schemas.OutcomeResults)
async def report_outcomes(request: Request, context: Running, batch: _Batch) -> Response:
    """Report many. Results keep their order, with a problem in place of each bad item."""
    if len(batch.outcomes) > (most := context.settings.max_batch):
        raise RefusalError("batch_too_large", f"A batch holds at most {most:,} outcomes.")
    answers = await _record(request, list(map(_report, batch.outcomes)))
    results = [
        problem(answer) if isinstance(answer, RefusalError) else answer for answer in answers
    ]
    return schemas.json_response({"results": results})


def _report(item: Any) -> reports.Report | RefusalError:
    # Counted first: pydantic would build an error for each stray key of each item.
    if isinstance(item, dict) and len(item) > _MOST_FIELDS:
        return RefusalError("invalid_request", f"The item has over {_MOST_FIELDS} fields.")
    try:
        report = parsed(BatchItem, item)
    except RefusalError as refusal:
        return refusal
    return report.id, report.observed


async def _record_one(request: Request, id: str, observed: Observed) -> Response:
    (answer,) = await _record(request, [(id, observed)])
    if isinstance(answer, RefusalError):
        raise answer
    return schemas.json_response(answer)


async def _record(
    request: Request, given: list[reports.Report | RefusalError]
) -> list[reports.Answer]:
    context = context_of(request)
    report = partial(
        reports.report,
        reports=given,
        stored_horizon=partial(_stored_horizon, context.registry),
        caller=caller_of(request).name,
    )
    return await context.database.writer.run(report)


def _stored_horizon(registry: Registry, row: Logged) -> Horizon:
    try:
        return registry.store(row.model).manifests(row.model)(row.version).horizon
    except (KeyError, ModelError, OSError):  # The model is gone, and its outcome is still kept.
        return Horizon(None)
