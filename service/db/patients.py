"""Which predictions are a patient's, when the id may have come inside `values` or `events`."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa

from service.db.engine import pages
from service.db.logged import documents
from service.db.tables import predictions
from service.parsing.text import fold

# A shorter id is often also an age, a ward or a code.
DISTINCT_LENGTH = 5
_ID_COLUMN = re.compile(r"(patient|subject|person)\W?(id|no|nbr|number)?|mrn|pid")


class Found(NamedTuple):
    prediction_ids: list[str]
    doubtful: Counter[str]  # Other predictions that hold the same text, by the name it is under.


def predictions_of(
    engine: sa.Engine,
    patient_id: str,
    columns: Collection[str],
    id_column_of: Callable[[str, str], str | None],
) -> Found:
    """`columns` are known to hold patient ids. So is the one that a version was trained by."""
    c, found, stated = predictions.c, Found([], Counter()), set(map(fold, columns))
    for page in pages(engine, sa.select(c.id).filter_by(patient_id=patient_id), c.id):
        found.prediction_ids.extend(row.id for row in page)
    if not patient_id.strip():
        return found
    # Letters with digits, such as A-1042, are no measurement and no common word.
    is_distinct = len(patient_id) >= DISTINCT_LENGTH and all(
        any(map(test, patient_id)) for test in (str.isalpha, str.isdigit)
    )
    query = sa.select(*c["id", "model", "version", "patient_id"]).where(
        c.request.contains(orjson.dumps(patient_id).decode()[1:-1], autoescape=True),
        c.patient_id.is_distinct_from(patient_id),
    )
    for row in (row for page in pages(engine, query, c.id) for row in page):
        request = _document(engine, "request", row.id)
        named = [*(request.get("values") or {}).items()]
        named += ((event["code"], event.get("value")) for event in request.get("events") or ())
        names = {fold(name) for name, value in named if _is(value, patient_id)}
        if not names:
            continue
        trained = fold(id_column_of(row.model, row.version) or "")
        in_id_column = trained in names or any(map(_ID_COLUMN.fullmatch, names))
        # Deleting cannot be undone, so no one sign is enough.
        if names & stated or in_id_column + is_distinct + (row.patient_id is None) >= 2:
            found.prediction_ids.append(row.id)
        else:
            response = _document(engine, "response", row.id)
            if request.get("events"):  # A scored event's finding has another name than its code.
                unscored = {fold(each["name"]) for each in response.get("unknown", ())}
                names &= unscored | set(map(fold, request.get("values") or ()))
            scored = {fold(each["name"]) for each in response.get("findings", ())}
            found.doubtful.update(names - scored)
    return found


def _document(engine: sa.Engine, column: Literal["request", "response"], id: str) -> Any:
    """Empty if it was deleted meanwhile."""
    with engine.connect() as connection:
        return dict(documents(connection, column, [id])).get(id, {})


def _is(value: object, patient_id: str) -> bool:
    """A data frame sends the id 7001 as 7001.0."""
    return str(value).strip() in (patient_id, f"{patient_id}.0")
