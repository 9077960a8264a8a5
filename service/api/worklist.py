"""The worklist, and reviews of its predictions."""

import re
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from aminet.errors import RefusalError
from aminet.fields import IsoTime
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
from service.db import ids, logged, reviews
from service.worklist import Worklist, worklist

MAX_NOTE = 2000
router = APIRouter(tags=["Worklist"], route_class=Route)


class Listing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    as_of: IsoTime | None = Field(None, description="By default, now.")
    limit: int = Field(200, ge=1, le=2000)


class NewReview(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    status: reviews.Status
    note: Annotated[str, Field(max_length=MAX_NOTE, pattern=r"^[^\x00]*$")] | None = None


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
    read = partial(worklist, manifest=manifest, as_of=as_of, limit=listing.limit)
    found = await context.database.reader.run(read)
    await audit(request, "worklist", [patient["id"] for patient in found["patients"]])
    alarms = context.monitor.traffic(manifest.name).alarms
    found["refusals"] = [a.message for a in alarms if a.check in ("refusals", "unassigned")]
    return schemas.json_response(found)


_Review = Annotated[
    NewReview, takes(NewReview, {"status": "seen", "note": "Observations repeated."})
]


@router.put(
    "/predictions/{id}/review",
    dependencies=[needs(Scope.WORKLIST)],
    response_model=reviews.Review,
    responses=schemas.WITH_BODY,
)
async def review_prediction(
    request: Request, context: Running, id: PredictionId, new: _Review
) -> Response:
    """Say that a patient was seen, acted on or dismissed. It is not an outcome."""
    caller = caller_of(request).name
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
