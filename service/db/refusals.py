"""Counts of the last day's refusals. All workers add to them, in rows beside the reports."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

import orjson
import sqlalchemy as sa

from service.db import ids
from service.db.engine import insert_new
from service.db.tables import monitoring

KEPT = timedelta(hours=24)
UNASSIGNED = ""  # In place of a model's name, where a request's model is not known.
_SLOT_SECONDS = 600
PREFIX = "(refusals)"  # No model's name has a bracket.
_C = monitoring.c


class Refused(NamedTuple):
    model: str
    slot_end: int  # In seconds since the epoch.
    cause: str


def slot_end(time: datetime) -> int:
    return (int(time.timestamp()) // _SLOT_SECONDS + 1) * _SLOT_SECONDS


def read(connection: sa.Connection) -> Counter[Refused]:
    """Every model's. Some may be older than `KEPT`."""
    counts = Counter[Refused]()
    query = sa.select(_C.setup, _C.report).where(_C.setup.startswith(PREFIX))
    for key, text in connection.execute(query):
        model = [*key.split(), UNASSIGNED][1]  # Earlier releases put a version after it.
        for end, causes in orjson.loads(text or "{}").items():
            counts.update({Refused(model, int(end), c): count for c, count in causes.items()})
    return counts


def add(connection: sa.Connection, counts: Counter[Refused]) -> None:
    now = ids.now()
    oldest = (now - KEPT).timestamp()
    for model in sorted({each.model for each in counts}):  # So that replicas cannot deadlock.
        key = f"{PREFIX} {model}".strip()
        connection.execute(insert_new(connection, monitoring).values(setup=key, claimed_at=now))
        text = connection.scalar(sa.select(_C.report).where(_C.setup == key).with_for_update())
        slots = defaultdict[str, Counter[str]](Counter)
        for end, causes in orjson.loads(text or "{}").items():
            if int(end) > oldest:
                slots[end].update(causes)
        for each, count in counts.items():
            if each.model == model:
                slots[str(each.slot_end)][each.cause] += count
        update = monitoring.update().where(_C.setup == key)
        connection.execute(update.values(claimed_at=now, report=orjson.dumps(slots).decode()))
