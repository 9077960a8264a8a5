"""Reading the prediction log. Nothing is shown until the audit trail has recorded it.

`GET /predictions/{id}` gives the response as it was sent. It adds `request`, `as_of`, `caller`,
`origin`, `outcome`, `outcome_history`, any `reviews` and a CDS card's `feedback`. If the prediction
was logged by a release that lacked a field, such as `horizon_days` or `risks`, that field is null.
`/?prediction=ID` opens it on the page.

For the next page, send `next_cursor` as `cursor`. A page ends early at 16 million characters, so a
short page may not be the last: go on until `next_cursor` is null.
"""

import re
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from aminet.errors import RefusalError
from aminet.fields import Identifier, UtcTime
from service.api import schemas
from service.api.context import PredictionId, Running, audit, needs
from service.callers import Scope
from service.db import ids, records

router = APIRouter(
    tags=["Log"],
    dependencies=[needs(Scope.READ)],
    responses=schemas.GUARDED | schemas.problems(422),
)
_MISSING = {
    "unknown": "No prediction has this id. Check that it is whole, and is from this service.",
    "erased": "This prediction was erased from the log, with the rest of its patient's records.",
    "purged": "No prediction has this id. Those of its age have been purged from the log.",
}


class Filters(BaseModel):
    # A misspelt filter that was ignored would show other patients' records.
    model_config = ConfigDict(extra="forbid")

    model: Identifier | None = None
    version: Identifier | None = None
    patient_id: Identifier | None = None
    encounter_id: Identifier | None = None
    since: UtcTime | None = Field(None, description="Made at or after this time.")
    until: UtcTime | None = Field(None, description="Made before this time.")
    limit: int = Field(50, ge=1, le=500)
    cursor: str | None = Field(None, pattern=ids.PATTERN, description="The last `next_cursor`.")


@router.get("/predictions", response_model=schemas.PredictionPage)
async def list_predictions(
    request: Request, context: Running, filters: Annotated[Filters, Query()]
) -> Response:
    """Logged predictions, newest first."""
    page, next_cursor = await context.database.reader.run(partial(records.page, **dict(filters)))
    await audit(request, "list", [each["id"] for each in page])
    return schemas.json_response({"predictions": page, "next_cursor": next_cursor})


@router.get(
    "/predictions/{id}", response_model=schemas.LoggedPrediction, responses=schemas.problems(404)
)
async def read_prediction(request: Request, context: Running, id: PredictionId) -> Response:
    """The response as it was sent, with its request and outcome."""
    id, read = id.lower(), context.database.reader.run
    if not re.fullmatch(ids.PATTERN, id):
        raise RefusalError("prediction_not_found", _MISSING["unknown"])
    if not (found := await read(partial(records.find, limit=1, id=id))):
        why = await read(partial(records.why_missing, id=id))
        raise RefusalError("prediction_not_found", _MISSING[why])
    await audit(request, "read", [found[0]["id"]])
    return schemas.json_response(found[0])
