"""The logged predictions that outcomes, monitoring and exports read, without their documents."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

import orjson
import sqlalchemy as sa

from aminet.origins import OF_RUNS, Origin, unreal_origins
from aminet.study.labels import Observed
from service.db import ids
from service.db.engine import chunks, rows_at_once
from service.db.log import unpack
from service.db.outcomes import COMPETING, from_stored, latest_of
from service.db.tables import outcomes, predictions, reviews, run_predictions, run_stays

Whose = Literal["patient_id", "encounter_id"]

PAGE = 200
SHORT_DOCUMENT = 2**15  # In characters. A request with a whole record's events has millions.
_C = predictions.c
_OTHER = outcomes.alias()
_LATEST = sa.select(sa.func.max(_OTHER.c.id)).where(_OTHER.c.prediction_id == _C.id)
_WITH_REPORT = predictions.outerjoin(outcomes, outcomes.c.id == _LATEST.scalar_subquery())


class Logged(NamedTuple):
    id: str
    as_of: datetime
    version: str
    patient_id: str | None
    encounter_id: str | None
    origin: str
    probability: float
    probabilities: dict[str, float] | None
    observed: Observed  # The latest report, as it was given.
    model: str = ""


def _read(
    connection: sa.Connection, where: Iterable[sa.ColumnElement[bool]], most: int | None = None
) -> list[Logged]:
    """Newest first."""
    own = _C[*Logged._fields[:-2], "model"]
    query = sa.select(*own, *outcomes.c["outcome", "observed_at"])
    query = query.select_from(_WITH_REPORT).where(*where)
    found = rows_at_once(connection, query.order_by(_C.id.desc()).limit(most) if most else query)
    rows = []
    for id, as_of, *rest, shares, model, outcome, at in sorted(found, reverse=True):
        observed = from_stored(outcome, at and _read_time(at))
        shares = shares and orjson.loads(shares)
        rows.append(Logged._make((id, _read_time(as_of), *rest, shares, observed, model)))
    return rows


def _read_time(text: str) -> datetime:
    return datetime.fromisoformat(text).replace(tzinfo=UTC)  # As every session is.


def _of_model(name: str) -> sa.ColumnElement[bool]:
    # Not the bare column, or SQLite might choose the model's index over a more selective one.
    return _C.model.concat("") == name


def having(connection: sa.Connection, model: str, column: str, keys: Iterable[str]) -> list[Logged]:
    wanted = _C[column].in_([key for key in keys if "\0" not in key])
    return _read(connection, (wanted, _of_model(model)))


def by_id(connection: sa.Connection, wanted: Sequence[str]) -> dict[str, Logged]:
    return {row.id: row for row in _read(connection, [_C.id.in_(wanted)])}


def with_outcomes(connection: sa.Connection, model: str) -> Iterator[Logged]:
    known = _C.model == model, _C.outcome.is_not(None)
    for version in connection.scalars(sa.select(_C.version).where(*known).distinct()).all():
        before = "g"  # After every id.
        while page := _read(connection, (*known, _C.version == version, _C.id < before), 10_000):
            yield from page
            before = page[-1].id


def without_outcomes(
    connection: sa.Connection, model: str, origins_left_out: Collection[str], as_of_by: datetime
) -> int:
    left_out = [Origin.INTERIM, *origins_left_out]
    due = _C.model == model, _C.origin.not_in(left_out), _C.as_of <= as_of_by
    return connection.scalar(sa.select(sa.func.count()).where(*due, _C.outcome.is_(None))) or 0


def documents(
    connection: sa.Connection, column: Literal["request", "response"], wanted: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    """By prediction id, in no set order. A page of short ones is in memory, and one long one."""
    if_short = sa.case((sa.func.length(_C[column]) <= SHORT_DOCUMENT, _C[column]))
    query = sa.select(_C.id, if_short.label(column))
    for some in chunks(wanted, PAGE):
        for each, short in rows_at_once(connection, query.where(_C.id.in_(some))):
            if text := short or connection.scalar(sa.select(_C[column]).where(_C.id == each)):
                yield each, unpack(text)


@dataclass(frozen=True)
class VersionLog:
    """One version's predictions. However long the log is, only a bounded number of rows is read."""

    connection: sa.Connection
    model: str
    version: str
    origins_left_out: Collection[str]

    @property
    def regular(self) -> Self:
        """Without the interim predictions, which come when a patient is being looked at."""
        return replace(self, origins_left_out=[Origin.INTERIM, *self.origins_left_out])

    def count(self, since: datetime, as_of_by: datetime, *, labelled: bool) -> tuple[int, int]:
        """How many were made since then, and how many of them are dated by `as_of_by`."""
        counts = sa.select(sa.func.count(), sa.func.count().filter(_C.as_of <= as_of_by))
        made, dated = self.connection.execute(counts.where(*self._where(since, labelled))).one()
        return made, dated

    def latest(
        self, since: datetime, most: int, labelled_by: datetime | None = None
    ) -> list[Logged]:
        """With `labelled_by`, only those that have an outcome and are dated by then."""
        dated = [_C.as_of <= labelled_by] if labelled_by else []
        return _read(self.connection, self._where(since, bool(dated)) + dated, most)

    def latest_ids(self, since: datetime, most: int) -> list[str]:
        """In no set order. They come from an index, so that no row is read."""
        query = sa.select(_C.id).where(*self._where(since, False)).order_by(_C.id.desc())
        return [each for (each,) in rows_at_once(self.connection, query.limit(most))]

    def named(self, column: Whose, since: datetime) -> list[str]:
        """The distinct ids of patients or encounters since then, of every model: its index holds
        no more than that, and the rows are too wide to scan."""
        given = _C[column].is_not(None), _C.id.concat("") >= ids.bound(since)
        query = sa.select(_C[column]).where(*given).group_by(_C[column])
        return [each for (each,) in rows_at_once(self.connection, query)]

    def all_of(self, column: Whose, keys: Sequence[str], since: datetime) -> list[Logged]:
        """Every prediction since then of these patients or encounters."""
        ours = _of_model(self.model), _C.version.concat("") == self.version
        wanted = _C[column].in_(keys), _C.id >= ids.bound(since)
        return _read(self.connection, (*ours, *wanted, _C.origin.not_in(self.origins_left_out)))

    def reviewed(self, since: datetime) -> set[str]:
        """The ids of the predictions since then, of every model, that have a review."""
        query = sa.select(reviews.c.prediction_id).distinct()
        query = query.where(reviews.c.prediction_id >= ids.bound(since))
        return {each for (each,) in rows_at_once(self.connection, query)}

    def last_of_model(self) -> datetime | None:
        """When any version last scored a patient."""
        ours = _C.model == self.model, _C.origin.not_in(self.origins_left_out)
        last = sa.select(_C.created_at).where(*ours).order_by(_C.id.desc()).limit(1)
        time: datetime | None = self.connection.scalar(last)
        return time

    def _where(self, since: datetime, labelled: bool) -> list[sa.ColumnElement[bool]]:
        ours = (_C.model == self.model) & _C.outcome.is_not(None)
        return [
            ours if labelled else _of_model(self.model),
            _C.version == self.version,
            _C.id >= ids.bound(since),
            _C.origin.not_in(self.origins_left_out),
        ]


# Patients' predictions in order of their as-of times. Each query reads a period or a patient from
# an index, and so takes no longer as the log grows.


# Patients' predictions in order of their as-of times. Each query reads a period or a patient from
# an index, and so takes no longer as the log grows.
class Point(NamedTuple):
    id: str
    patient_id: str
    encounter_id: str | None
    origin: str
    as_of: datetime
    probability: float
    version: str

    @property
    def is_runs(self) -> bool:
        return self.origin in OF_RUNS


class Ending(NamedTuple):
    """A report of the event, or of something that ruled it out."""

    prediction_id: str
    patient_id: str
    observed: Observed
    reported_at: datetime


@dataclass(frozen=True)
class Timelines:
    """One model's predictions of real patients, at or before `until`."""

    connection: sa.Connection
    model: str
    until: datetime

    def latest(self, after: datetime) -> list[Point]:
        """Of each patient who has one after that time, or whom a run names: the last by a run,
        and the last since then by a caller."""
        # Not the bare column, or SQLite might walk the index of all patients, to save a sort.
        recent = sa.select(_C.patient_id.concat("").label("patient_id"))
        patients = sa.union(
            recent.where(*self._real(_C), _C.as_of > after),
            sa.select(run_stays.c.patient_id).filter_by(model=self.model),
        ).subquery()
        own, points = predictions.alias().c, list[Point]()
        for whose in (self._by_runs(own), [own.origin.not_in(OF_RUNS), own.as_of > after]):
            last = (
                sa.select(own.id)
                .where(*self._real(own), *whose, own.patient_id == patients.c.patient_id)
                .order_by(own.as_of.desc(), own.id.desc())
                .limit(1)
            )
            wanted = sa.select(last.scalar_subquery()).select_from(patients)
            query = sa.select(*_C[*Point._fields]).where(_C.id.in_(wanted))
            points += map(Point._make, self.connection.execute(query))
        return points

    def trends(self, latest: Sequence[Point], most: int) -> dict[str, list[Point]]:
        """Each patient's last few, oldest first. A caller's are no part of a run's."""
        query = (
            sa.select(*_C[*Point._fields])
            .where(*self._real(_C), _C.patient_id == sa.bindparam("patient"))
            .order_by(_C.as_of.desc(), _C.id.desc())
            .limit(most)
        )
        queries = {
            True: query.where(*self._by_runs(_C)),
            False: query.where(_C.origin.not_in(OF_RUNS)),
        }
        trends = {}
        for point in latest:
            rows = self.connection.execute(queries[point.is_runs], {"patient": point.patient_id})
            trends[point.patient_id] = list(map(Point._make, rows))[::-1]
        return trends

    def _by_runs(self, columns: Any) -> list[sa.ColumnElement[bool]]:
        is_blind = sa.exists().where(
            run_predictions.c.prediction_id == columns.id, run_predictions.c.is_blind
        )
        return [columns.origin.concat("").in_(OF_RUNS), ~is_blind]

    def endings(self, after: datetime) -> list[Ending]:
        """The reports that stand on the predictions after that time."""
        query = (
            sa.select(_C.id, _C.patient_id, *outcomes.c["outcome", "observed_at", "reported_at"])
            .join_from(predictions, outcomes, latest_of(_C.id))
            .where(*self._real(_C), _C.as_of > after, outcomes.c.outcome.in_(["true", COMPETING]))
        )
        return [
            Ending(id, patient_id, from_stored(outcome, at), reported_at)
            for id, patient_id, outcome, at, reported_at in self.connection.execute(query)
        ]

    def _real(self, columns: Any) -> list[sa.ColumnElement[bool]]:
        return [
            columns.model == self.model,
            columns.patient_id.is_not(None),
            columns.as_of <= self.until,
            *(columns.origin != origin.value for origin in unreal_origins()),
        ]
