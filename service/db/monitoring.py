"""What the workers share for monitoring: counts of refusals, and reports."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from service.db import ids
from service.db.engine import chunks, insert_new, rows_at_once
from service.db.tables import monitoring, predictions, shadow_scores

# Counts of the last day's refusals. All workers add to them, in rows beside the reports.

KEPT = timedelta(hours=24)
UNASSIGNED = ""  # In place of a model's name, where a request's model is not known.
IN_A_ROW = 10  # So many refused requests, with none scored between, are a broken feed.
_SLOT_SECONDS = 600
PREFIX = "(refusals)"  # No model's name has a bracket.
_C = monitoring.c


class Refused(NamedTuple):
    """A count's key. A refused request is counted in its slot and, if it is among the model's
    `IN_A_ROW` latest, again at its very moment."""

    model: str
    slot_end: float  # In seconds since the epoch.
    cause: str
    is_moment: bool = False


def latest(counts: Counter[Refused], model: str) -> Counter[Refused]:
    """The fewest of the model's latest moments that hold `IN_A_ROW` refusals, or else all."""
    found = Counter[Refused]()
    for key in sorted((k for k in counts if k.is_moment and k.model == model), reverse=True):
        if found.total() < IN_A_ROW:
            found[key] = counts[key]
    return found


def _counts_in(model: str, text: str | None) -> Counter[Refused]:
    slots = orjson.loads(text or "{}").items()
    return Counter(
        {Refused(model, float(end), c, "." in end): n for end, own in slots for c, n in own.items()}
    )


def slot_end(time: datetime) -> int:
    return (int(time.timestamp()) // _SLOT_SECONDS + 1) * _SLOT_SECONDS


def read(connection: sa.Connection) -> Counter[Refused]:
    """Every model's. Some may be older than `KEPT`."""
    counts = Counter[Refused]()
    query = sa.select(_C.setup, _C.report).where(_C.setup.startswith(PREFIX))
    for key, text in connection.execute(query):
        model = [*key.split(), UNASSIGNED][1]  # Earlier releases put a version after it.
        counts += _counts_in(model, text)
    return counts


def add(connection: sa.Connection, counts: Counter[Refused]) -> None:
    now = ids.now()
    oldest = (now - KEPT).timestamp()
    for model in sorted({count.model for count in counts}):  # So that replicas cannot deadlock.
        key = f"{PREFIX} {model}".strip()
        connection.execute(insert_new(connection, monitoring).values(setup=key, claimed_at=now))
        text = connection.scalar(sa.select(_C.report).where(_C.setup == key).with_for_update())
        slots = defaultdict[str, Counter[str]](Counter)
        own = _counts_in(model, text) + Counter(
            {k: n for k, n in counts.items() if k.model == model}
        )
        moments = latest(own, model)
        for each, count in own.items():
            if each.slot_end > oldest and (not each.is_moment or each in moments):
                slots[f"{each.slot_end:.{6 * each.is_moment}f}"][each.cause] += count
        update = monitoring.update().where(_C.setup == key)
        connection.execute(update.values(claimed_at=now, report=orjson.dumps(slots).decode()))


# A shadow's probability, or None if it refused the request; and its probabilities by class.
ShadowScore = tuple[float | None, dict[str, float] | None]


def newer(connection: sa.Connection, setup: str, than: datetime | None) -> str | None:
    query = sa.select(_C.report).where(_C.setup == setup)
    return connection.execute(query.where(_C.computed_at > than) if than else query).scalar()


def claim(connection: sa.Connection, setup: str, seconds: float) -> bool:
    """True for one caller in so many seconds."""
    now = ids.now()
    first = insert_new(connection, monitoring).values(setup=setup, claimed_at=now)
    if connection.execute(first.returning(_C.setup)).first():
        return True
    due = _C.setup == setup, _C.claimed_at <= now - timedelta(seconds=seconds)
    return bool(connection.execute(monitoring.update().where(*due).values(claimed_at=now)).rowcount)


def save(connection: sa.Connection, setup: str, computed_at: datetime, report: str) -> None:
    update = monitoring.update().where(_C.setup == setup)
    connection.execute(update.values(computed_at=computed_at, report=report))
    connection.execute(monitoring.delete().where(_C.claimed_at < computed_at - KEPT))


def save_shadow_scores(
    connection: sa.Connection, version: str, scores: Mapping[str, ShadowScore]
) -> None:
    # A patient may have been erased since these were computed.
    rows = []
    for each in connection.scalars(sa.select(predictions.c.id).where(predictions.c.id.in_(scores))):
        probability, by_class = scores[each]
        text = orjson.dumps(by_class).decode() if by_class else None
        rows.append({"prediction_id": each, "probability": probability, "probabilities": text})
    if rows:
        connection.execute(insert_new(connection, shadow_scores).values(version=version), rows)


def shadow_scores_of(
    connection: sa.Connection, version: str, wanted: Sequence[str]
) -> dict[str, ShadowScore]:
    columns, found = shadow_scores.c, {}
    query = sa.select(*columns["prediction_id", "probability", "probabilities"])
    for some in chunks(wanted):
        these = columns.prediction_id.in_(some), columns.version == version
        for each, probability, by_class in rows_at_once(connection, query.where(*these)):
            found[each] = probability, by_class and orjson.loads(by_class)
    return found
