"""What was observed after a prediction. A correction adds a row, and never changes one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import orjson
import sqlalchemy as sa

from aminet.study.labels import Observed
from aminet.text import normalise
from service.db import ids
from service.db.engine import chunks
from service.db.tables import outcomes, predictions
from service.db.times import logged_observed, stored_observed

# In `outcomes`, where a plain false would be stored.
COMPETING = '{"competing":true}'


def from_stored(text: str | None, at: datetime | None) -> Observed:
    outcome = False if text == COMPETING else orjson.loads(text or "null")
    return Observed(outcome, at and logged_observed(at), text == COMPETING)


def latest_of(prediction_id: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """Joins a prediction to the row of `outcomes` that stands."""
    other = outcomes.alias().c
    last = sa.select(sa.func.max(other.id)).where(other.prediction_id == prediction_id)
    return outcomes.c.id == last.scalar_subquery()


def class_named(name: str, classes: Iterable[str]) -> str | None:
    """As the version that made a prediction spells it."""
    return next((each for each in classes if normalise(each) == normalise(name)), None)


def lock(connection: sa.Connection, prediction_ids: Iterable[str]) -> list[str]:
    """Those that exist. They are locked in order, so that two writers cannot deadlock."""
    query, present = sa.select(predictions.c.id).order_by("id").with_for_update(), list[str]()
    for some in chunks(sorted(prediction_ids)):
        present += connection.scalars(query.where(predictions.c.id.in_(some)))
    return present


def record(connection: sa.Connection, news: Mapping[str, Observed], *, caller: str | None) -> None:
    """Repeating the latest report changes nothing, so a retry or a second import is safe."""
    present = lock(connection, news)
    last = {
        r.prediction_id: from_stored(r.outcome, r.observed_at) for r in _rows(connection, present)
    }
    rows, latest = [], []
    for each in present:
        if (new := news[each]) != last.get(each, Observed(None)):
            outcome = None if new.outcome is None else orjson.dumps(new.outcome).decode()
            latest.append({"prediction_id": each, "outcome": outcome})
            stored = COMPETING if new.competing else outcome
            at = new.at and stored_observed(new.at)
            rows.append({"prediction_id": each, "outcome": stored, "observed_at": at})
    if rows:
        connection.execute(outcomes.insert().values(reported_at=ids.now(), caller=caller), rows)
        connection.execute(predictions.update().filter_by(id=sa.bindparam("prediction_id")), latest)


def histories(
    connection: sa.Connection, prediction_ids: Sequence[str]
) -> defaultdict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for row in _rows(connection, prediction_ids):
        observed = from_stored(row.outcome, row.observed_at)
        found[row.prediction_id].append(
            {
                "outcome": observed.outcome,
                "observed_at": row.observed_at,
                **({"competing": True} if observed.competing else {}),
                "reported_at": row.reported_at,
                "caller": row.caller,
            }
        )
    return found


def _rows(connection: sa.Connection, prediction_ids: Sequence[str]) -> Iterable[sa.Row[Any]]:
    query = outcomes.select().where(outcomes.c.prediction_id.in_(prediction_ids))
    return connection.execute(query.order_by(outcomes.c.id))
