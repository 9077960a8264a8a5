"""Reporting what came of a prediction."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from aminet.errors import ModelError, RefusalError
from aminet.fields import Identifier, IsoTime
from aminet.study.labels import Horizon, Observed
from service.api import schemas
from service.api.context import admit, context_of
from service.api.direct import DirectRoute, documented, parameter
from service.api.problems import parsed, problem
from service.callers import Scope
from service.db.logged import Logged
from service.outcomes import reports
from service.serving.registry import Registry

router = APIRouter(tags=["Log"], route_class=DirectRoute)
_MOST_FIELDS = 10
_ID = [parameter("id", "path", None, schemas.PASTE_ID)]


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

    outcomes: list[Any]


_BATCH = OutcomeBatch.model_json_schema() | {
    "properties": {"outcomes": {"type": "array", "items": BatchItem.model_json_schema()}}
}


@router.put(
    "/predictions/{id}/outcome",
    response_model=schemas.WeighedOutcome,
    **documented(OutcomeReport.model_json_schema(), {"outcome": True}, parameters=_ID),
)
async def report_outcome(request: Request) -> Response:
    """Say what was observed. A later report corrects an earlier one, and both are kept."""
    await admit(context := context_of(request), request.scope, Scope.OUTCOMES)
    async with context.bodies.parsed(request) as body:
        report = parsed(OutcomeReport, body)
    return await _record_one(request, report.observed)


@router.delete(
    "/predictions/{id}/outcome",
    response_model=schemas.WeighedOutcome,
    **documented(None, parameters=_ID),
)
async def withdraw_outcome(request: Request) -> Response:
    """Say that the outcome is not known after all. Its history is kept."""
    await admit(context_of(request), request.scope, Scope.OUTCOMES)
    return await _record_one(request, Observed(None))


@router.post(
    "/outcomes/batch",
    response_model=schemas.OutcomeResults,
    **documented(
        _BATCH, {"outcomes": [{"id": "PASTE-AN-ID", "outcome": True}]}, note=schemas.PASTE_ID
    ),
)
async def report_outcomes(request: Request) -> Response:
    """Report many. Results keep their order, with a problem in place of each bad item."""
    await admit(context := context_of(request), request.scope, Scope.OUTCOMES)
    async with context.bodies.parsed(request) as body:
        items = parsed(OutcomeBatch, body).outcomes
        if len(items) > (most := context.settings.max_batch):
            raise RefusalError("batch_too_large", f"A batch holds at most {most:,} outcomes.")
        given = [_report(item) for item in items]
    answers = await _record(request, given)
    results = [problem(each) if isinstance(each, RefusalError) else each for each in answers]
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


async def _record_one(request: Request, observed: Observed) -> Response:
    (answer,) = await _record(request, [(request.path_params["id"], observed)])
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
        caller=request.scope["caller"],
    )
    return await context.database.writer.run(report)


def _stored_horizon(registry: Registry, row: Logged) -> Horizon:
    try:
        return registry.store(row.model).manifests(row.model)(row.version).horizon
    except (KeyError, ModelError, OSError):  # The model is gone, and its outcome is still kept.
        return Horizon(None)
