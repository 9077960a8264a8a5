"""The worklist, and reviews of its predictions."""

import re
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from aminet.errors import RefusalError
from aminet.fields import MAX_NAME, Identifier, IsoTime
from aminet.time import in_utc
from service.api import schemas
from service.api.context import (
    Name,
    PredictionId,
    Running,
    audit,
    caller_of,
    needs,
    silent_refusal,
)
from service.api.direct import Route, takes
from service.callers import Scope
from service.db import ids, logged, reviews, runs
from service.db.engine import Connection
from service.worklist.census import Census
from service.worklist.listing import Worklist, worklist

MAX_NOTE = 2000
router = APIRouter(tags=["Worklist"], route_class=Route)


_Note = Annotated[str, Field(max_length=MAX_NOTE, pattern=r"^[^\x00]*$")]


def _said(note: str) -> str:
    if not note.strip():
        raise ValueError("Say why")
    return note


class Listing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    as_of: IsoTime | None = Field(None, description="By default, now.")
    limit: int = Field(200, ge=1, le=2000)
    ward: str | None = Field(
        None,
        max_length=MAX_NAME,
        description="One of `wards`. Any flagged or unscored patient whose ward is not known is "
        "listed too.",
    )


class NewReview(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    status: reviews.Status = Field(description="What was done. A review is no outcome.")
    note: _Note | None = Field(None, description="Plain text.")


class NewRemoval(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    patient_id: Identifier
    note: Annotated[_Note, Field(description="Why."), AfterValidator(_said)]


@router.get(
    "/models/{name}/worklist",
    dependencies=[needs(Scope.WORKLIST, Scope.READ)],
    response_model=Worklist,
    responses=schemas.GUARDED | schemas.problems(404, 422),
)
async def read_worklist(
    request: Request, context: Running, name: Name, listing: Annotated[Listing, Query()]
) -> Response:
    """Each current patient's latest prediction, highest risk first."""
    manifest = (await context.registry.get(name)).manifest
    if refusal := silent_refusal(request, manifest.name):
        raise refusal
    as_of = in_utc(manifest.clock.place(listing.as_of or ids.now()).start)

    def read(connection: Connection) -> tuple[Worklist, bool]:
        census = Census(connection, manifest, as_of)
        return worklist(census, listing.limit, listing.ward or None), bool(census.cycles)

    found, has_run = await context.database.reader.run(read)
    await audit(request, "worklist", [patient["id"] for patient in found["patients"]])
    found["refusals"] = context.monitor.refusals(manifest.name, with_unread=not has_run)
    return schemas.json_response(found)


_Review = Annotated[
    NewReview, takes(NewReview, {"status": "seen", "note": "Observations repeated."})
]


@router.put(
    "/predictions/{id}/review",
    dependencies=[needs(Scope.WORKLIST)],
    response_model=reviews.SeenReview,
    responses=schemas.WITH_BODY,
)
async def review_prediction(
    request: Request, context: Running, id: PredictionId, new: _Review
) -> Response:
    """Say that a patient was seen, acted on or dismissed. It is not an outcome."""
    caller = caller_of(request)
    if re.fullmatch(ids.PATTERN, id := id.lower()):
        found = await context.database.reader.run(partial(logged.by_id, wanted=[id]))
        if found and (refusal := silent_refusal(request, found[id].model)):
            raise refusal
        record = partial(
            reviews.record, prediction_id=id, status=new.status, note=new.note, by=caller
        )
        if review := await context.database.writer.run(record):
            return schemas.json_response(review)
    raise RefusalError("prediction_not_found", "No prediction has this id.")


_EXAMPLE = {"patient_id": "PASTE", "note": "Admitted in error."}
_Removal = Annotated[NewRemoval, takes(NewRemoval, _EXAMPLE, "Paste a listed `patient_id`.")]


@router.post(
    "/models/{name}/worklist/removals",
    dependencies=[needs(Scope.WORKLIST)],
    response_model=schemas.Schema,
    responses=schemas.WITH_BODY,
)
async def take_off(request: Request, context: Running, name: Name, new: _Removal) -> Response:
    """Take off a patient whom no run can see. They come back if a run finds them again."""
    manifest = (await context.registry.get(name)).manifest
    if refusal := silent_refusal(request, manifest.name):
        raise refusal
    census = await context.database.reader.run(partial(Census, manifest=manifest, as_of=ids.now()))
    if new.patient_id not in {*census.unscored, *(point.patient_id for point in census.listed)}:
        raise RefusalError("not_found", "This patient is not on the list.")
    if not census.may_take_off(new.patient_id):
        raise RefusalError("invalid_request", "The hospital's records still show this patient.")
    record = partial(runs.take_off, model=manifest.name, by=caller_of(request), **dict(new))
    await context.database.writer.run(record)
    await context.monitor.refresh_runs()
    return schemas.json_response({})
