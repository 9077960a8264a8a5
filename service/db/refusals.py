"""Counts of the last day's refusals. All workers add to them, in rows beside the reports."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta

import orjson
import sqlalchemy as sa

from service.db import ids
from service.db.engine import insert_new
from service.db.tables import monitoring

KEPT = timedelta(hours=24)
_SLOT_SECONDS = 600
# A model and its version, or None for requests that were refused before one was chosen.
ModelVersion = tuple[str, str] | None


def _key(whose: ModelVersion) -> str:
    return " ".join(("(refusals)", *(whose or ())))  # No model's name has a bracket.


def _slots(
    connection: sa.Connection, whose: ModelVersion, after: datetime, *, lock: bool = False
) -> dict[str, Counter[str]]:
    """By the second at which a slot ends, then by code."""
    query = sa.select(monitoring.c.report).where(monitoring.c.setup == _key(whose))
    slots = orjson.loads(connection.scalar(query.with_for_update() if lock else query) or "{}")
    return {end: Counter(codes) for end, codes in slots.items() if int(end) > after.timestamp()}


def since(connection: sa.Connection, whose: ModelVersion, time: datetime) -> Counter[str]:
    return sum(_slots(connection, whose, time).values(), Counter[str]())


def add(connection: sa.Connection, counts: Mapping[ModelVersion, Counter[str]]) -> None:
    now = ids.now()
    slot = str((int(now.timestamp()) // _SLOT_SECONDS + 1) * _SLOT_SECONDS)
    for whose in sorted(counts, key=_key):  # In one order, so that replicas cannot deadlock.
        key = _key(whose)
        connection.execute(insert_new(connection, monitoring).values(setup=key, claimed_at=now))
        slots = _slots(connection, whose, now - KEPT, lock=True)
        slots[slot] = Counter(slots.get(slot)) + counts[whose]
        update = monitoring.update().where(monitoring.c.setup == key)
        connection.execute(update.values(claimed_at=now, report=orjson.dumps(slots).decode()))
