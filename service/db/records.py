"""Reading logged predictions, and the audit trail of reads and deletions."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate, chain
from typing import Any, Literal

import orjson
import sqlalchemy as sa

from aminet.origins import WITH_CARDS, Origin
from service.db import cds, ids, outcomes, reviews
from service.db.engine import chunks, pages
from service.db.log import read_response, unpack
from service.db.tables import audit, deletions, predictions

Action = Literal["read", "list", "worklist", "run", "reproduce", "export", "erase", "purge"]
PAGE_CHARACTERS = 2**24


def page(
    connection: sa.Connection, *, limit: int, **filters: Any
) -> tuple[list[dict[str, Any]], str | None]:
    """As `find`, with the next page's cursor. It ends early where the requests are long."""
    size = sa.func.length(predictions.c.request) + sa.func.length(predictions.c.response)
    sizes = connection.scalars(_newest(sa.select(size), limit, **filters)).all()
    fitting = bisect_right(list(accumulate(sizes)), PAGE_CHARACTERS)
    limit = limit if fitting == len(sizes) else max(fitting, 1)
    found = find(connection, limit=limit + 1, **filters)
    return found[:limit], found[limit - 1]["id"] if len(found) > limit else None


def _newest(
    query: sa.Select[Any],
    limit: int,
    cursor: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    **equal: str | None,
) -> sa.Select[Any]:
    # The ids first: a patient's are not in their index's order, and rows are too wide to sort.
    columns = predictions.alias().c
    wanted = sa.select(columns.id)
    given = {name: value for name, value in equal.items() if value is not None}
    # Only the most selective filter may use its index: SQLite has no statistics to choose by.
    by_selectivity = ("id", "encounter_id", "patient_id", "version", "model")
    for rank, name in enumerate(sorted(given, key=by_selectivity.index)):
        column = columns[name].concat("") if rank else columns[name]
        wanted = wanted.where(column == given[name])
    if ends := [end for end in (cursor, until and ids.bound(until)) if end]:
        wanted = wanted.where(columns.id < min(ends))
    if since:
        wanted = wanted.where(columns.id >= ids.bound(since))
    wanted = wanted.order_by(columns.id.desc()).limit(limit)
    return query.where(predictions.c.id.in_(wanted)).order_by(predictions.c.id.desc())


def find(connection: sa.Connection, *, limit: int, **filters: Any) -> list[dict[str, Any]]:
    """Newest first: each response as it was sent, with its request and what came of it."""
    shown = predictions.c["id", "response", "request", "caller", "as_of", "origin", "outcome"]
    rows = connection.execute(_newest(sa.select(*shown), limit, **filters)).all()
    histories = outcomes.histories(connection, [row.id for row in rows])
    feedback = cds.feedback_on(connection, [row.id for row in rows if row.origin in WITH_CARDS])
    reviewed = reviews.histories(connection, [row.id for row in rows])
    return [
        read_response(row.response)
        | {
            "request": unpack(row.request),
            "as_of": row.as_of,
            "caller": row.caller,
            "origin": Origin.RUN if row.origin == Origin.INTERIM else row.origin,
            "interim": row.origin == Origin.INTERIM,
            "outcome": orjson.loads(row.outcome or "null"),
            "outcome_history": histories[row.id],
            "feedback": feedback[row.id],
        }
        | ({"reviews": reviewed[row.id]} if row.id in reviewed else {})
        for row in rows
    ]


def why_missing(connection: sa.Connection, id: str) -> Literal["erased", "purged", "unknown"]:
    """Of a well-formed id that the log lacks. `purged` means only that it is old enough."""
    erasures = sa.select(audit.c.id).where(audit.c.prediction_id == id, audit.c.action == "erase")
    if connection.scalar(erasures.limit(1)) is not None:
        return "erased"
    cutoff = connection.scalar(sa.select(sa.func.max(deletions.c.purged_before)))
    return "purged" if cutoff and id < ids.bound(cutoff) else "unknown"


def record_access(
    connection: sa.Connection,
    action: Action,
    prediction_ids: Sequence[str],
    *,
    caller: str | None,
    sub: str | None = None,
    request_id: str | None = None,
) -> None:
    """A row for each record that was seen; one row where nothing was."""
    common = {
        "at": ids.now(),
        "caller": caller,
        "sub": sub,
        "action": action,
        "request_id": request_id,
    }
    seen: Sequence[str | None] = prediction_ids or [None]
    connection.execute(audit.insert(), [common | {"prediction_id": each} for each in seen])


def audit_trail(
    engine: sa.Engine, *, prediction_ids: Sequence[str] | None, since: datetime | None
) -> Iterator[dict[str, Any]]:
    """Oldest first. Of every record, if `prediction_ids` is None."""
    query = audit.select() if since is None else audit.select().where(audit.c.at >= since)
    queries = [query]
    if prediction_ids is not None:
        queries = [query.where(audit.c.prediction_id.in_(some)) for some in chunks(prediction_ids)]
    trails = (chain.from_iterable(pages(engine, query, audit.c.id)) for query in queries)
    for row in heapq.merge(*trails, key=lambda row: row.id):
        yield {str(name): value for name, value in row._mapping.items()}
