"""The feed's statements, and its counts of messages."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Literal, NamedTuple

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from aminet.feed.statements import Notice, Result
from aminet.feed.visits import Heard, visits_of
from aminet.time import DAY, in_utc, instant
from service.db import ids, merges, patient_ids
from service.db.engine import chunks, pages, writing
from service.db.tables import feed_counts, feed_merges, feed_messages, feed_notices, feed_results

REPEATS_KNOWN = timedelta(days=30)  # A later one is stored again, which changes nothing either.
OF_PATIENTS = (feed_results, feed_notices, feed_merges)
TAKEN = ("kept", "repeat", "unused", "erased")  # Any other outcome is a cause of rejection.
Stream = Literal["admissions", "results", "other"]


class Message(NamedTuple):
    stream: Stream
    received: int
    outcome: str = "kept"
    digest: bytes = b""
    sent: int = 0
    is_bare: bool = False
    notices: Sequence[Notice] = ()
    results: Sequence[Result] = ()
    merges: Sequence[tuple[str, str]] = ()  # An id, and the one that it is merged into.


class Count(NamedTuple):
    stream: Stream
    outcome: str
    messages: int
    last_at: datetime | None  # Of those that came over the line.


@cache
def _insert(dialect: str, table: sa.Table) -> Any:
    """A statement that is made again is stored once, with when it was first and last sent."""
    insert = (sqlite.insert if dialect == "sqlite" else postgresql.insert)(table)
    new, old = insert.excluded, table.c

    def extreme(name: str, *, latest: bool) -> sa.Case[Any]:
        is_new = new[name] > old[name] if latest else new[name] < old[name]
        return sa.case((is_new, new[name]), else_=old[name])

    if table is feed_messages:
        return insert.on_conflict_do_nothing().returning(old.digest)
    changes: dict[str, Any]
    if table is feed_counts:
        last_at = sa.func.coalesce(new.last_at, old.last_at)
        changes = {"messages": old.messages + new.messages, "last_at": last_at}
    else:
        changes = {
            n: extreme(n, latest=n != "first_sent") for n in ("first_sent", "last_sent", "day")
        }
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def _number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)


def store(connection: sa.Connection, messages: Sequence[Message], *, is_live: bool) -> Counter[str]:
    """Their outcomes. Nothing is kept of a patient who was erased."""
    dialect, counts = connection.dialect.name, Counter[tuple[str, str]]()
    named = {n.patient_id for m in messages for n in m.notices}
    named.update(old for message in messages for old, _ in message.merges)
    erased = patient_ids.among(connection, named).erased if named else set()
    rows = defaultdict[sa.Table, list[dict[str, Any]]](list)
    for message in messages:
        outcome = message.outcome
        if outcome == "kept":
            own = [each for each in _rows(message) if erased.isdisjoint(each.whose)]
            seen = {"digest": _number(message.digest), "received": message.received}
            if not own:
                outcome = "erased"
            elif not connection.execute(_insert(dialect, feed_messages), seen).first():
                outcome, own = "repeat", []
            for table, _, row in own:
                rows[table].append(row)
        counts[message.stream, outcome] += 1
    last_at = ids.now() if is_live else None
    rows[feed_counts] = [
        {"stream": stream, "outcome": outcome, "messages": count, "last_at": last_at}
        for (stream, outcome), count in sorted(counts.items())
    ]
    for table, own_rows in rows.items():
        connection.execute(_insert(dialect, table), own_rows)
    if feed_merges in rows:
        merges.follow(
            connection, {row[n] for row in rows[feed_merges] for n in ("patient_id", "into_id")}
        )
    return sum((Counter({outcome: n}) for (_, outcome), n in counts.items()), Counter())


class _Row(NamedTuple):
    table: sa.Table
    whose: Sequence[str]
    fields: dict[str, Any]


def _rows(message: Message) -> Iterator[_Row]:
    sent = message.sent
    when = {"first_sent": sent, "last_sent": sent, "day": in_utc(sent).date()}
    when |= {"received": message.received, "is_bare": message.is_bare}

    def row(table: sa.Table, fields: Mapping[str, Any], *others: str) -> _Row:
        digest = hashlib.sha256(orjson.dumps([fields, message.is_bare])).digest()
        return _Row(
            table, (fields["patient_id"], *others), {**fields, **when, "digest": _number(digest)}
        )

    for notice in message.notices:
        says = orjson.dumps(notice.says, default=tuple).decode()
        yield row(feed_notices, notice._asdict() | {"says": says})
    for result in message.results:
        yield row(feed_results, result._asdict())
    for old, new in message.merges:
        yield row(feed_merges, {"patient_id": old, "into_id": new}, new)


def counts(connection: sa.Connection) -> list[Count]:
    query = sa.select(*feed_counts.c[*Count._fields]).order_by("stream", "outcome")
    return list(map(Count._make, connection.execute(query)))


def forget_patient(connection: sa.Connection, patient_id: str) -> int:
    """How many statements there were."""
    gone = (connection.execute(t.delete().filter_by(patient_id=patient_id)) for t in OF_PATIENTS)
    return sum(each.rowcount for each in gone)


def keep_only(engine: sa.Engine, days: float) -> int:
    """Counted back from the newest message, so that an old file can be loaded and read."""
    now, sent = instant(ids.now()), feed_notices.c.last_sent
    with engine.connect() as connection:
        newest = connection.scalar(sa.select(sa.func.max(sent)).where(sent <= now + DAY)) or now
    length = round(days * DAY)
    return forget(engine, min(newest, now) - length, now - length, spares_inpatients=True)


def forget(engine: sa.Engine, sent: int, received: int, *, spares_inpatients: bool = False) -> int:
    """What was last `sent`, or first `received` and not sent since, before these instants. A visit
    goes whole, since part of one could look like a stay that never ended. Returns how many
    statements went."""

    def is_old(table: sa.Table) -> sa.ColumnElement[bool]:
        is_stale = (table.c.received < received) & (table.c.last_sent < received)
        return (table.c.last_sent < sent) | is_stale

    total, notices = 0, feed_notices.c
    for table in (feed_results, feed_notices):
        old = sa.select(table.c.patient_id).distinct().where(is_old(table))
        for page in pages(engine, old, table.c.patient_id):
            for some in chunks([row.patient_id for row in page], 100):
                with writing(engine) as connection:
                    spared = _inpatients(connection, some) if spares_inpatients else set()
                    these = table.c.patient_id.in_(set(some) - spared)
                    gone = table.delete().where(these, is_old(table))
                    if table is feed_notices:
                        recent = sa.select(notices.patient_id, notices.visit).where(
                            these, ~is_old(table)
                        )
                        whose = sa.tuple_(notices.patient_id, notices.visit)
                        gone = gone.where(whose.not_in(recent.correlate(None)))
                    total += connection.execute(gone).rowcount
    with writing(engine) as connection:
        known = max(received, instant(ids.now() - REPEATS_KNOWN))
        connection.execute(feed_messages.delete().where(feed_messages.c.received < known))
        merge = feed_merges.c
        is_needed = sa.exists().where(notices.patient_id.in_([merge.patient_id, merge.into_id]))
        total += connection.execute(
            feed_merges.delete().where(is_old(feed_merges), ~is_needed)
        ).rowcount
    return total


def _inpatients(connection: sa.Connection, some: Sequence[str]) -> set[str]:
    groups, own = merges.groups(connection, some), feed_notices.c
    query = sa.select(*own["patient_id", "first_sent", "visit", "kind", "says"])
    query = query.where(own.patient_id.in_(groups)).order_by(own.first_sent, own.received)
    heard = defaultdict[str, list[Heard]](list)
    for patient_id, sent, visit, kind, says in connection.execute(query):
        heard[groups[patient_id]].append(Heard.stored(sent, visit, kind, says))
    in_bed = {id for id, notices in heard.items() if any(v.is_in_bed for v in visits_of(notices))}
    return {id for id in some if groups[id] in in_bed}
