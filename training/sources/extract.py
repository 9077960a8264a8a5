"""What a study needs of a database, as files that the other readers take.

A `--table` or `--query` gives a table of patients, or one in MEDS's columns. Each key of `[events]`
is a table or a view, as `name`, `schema.table` or a pattern with `*`, or any name with a `query`.
OMOP needs `--schema`, again for a vocabulary or results in another. In PostgreSQL it is needed only
if two schemas have such a table. A column that `--drop` names is not fetched.

A version that learned from `flowsheet.csv` reads the table `flowsheet`, and the other way round.

A version stores the queries under `[events]`, so keep patients' ids out of them. It does not store
`--table`, `--query` or `--schema`.

The rows are copied in batches to temporary files, from one read-only snapshot, which then ends. On
an untested database there is no snapshot. A query must be one `SELECT`.

Only the columns that the study names are read, and of OMOP's vocabulary only the concepts that are
met. Dates, times with and without a zone, and whole numbers of any size keep their meaning. In
messages, a line is a row's number.

A cycle of `run` reads only the patients who have an open stay or a recent event, and only their
results within reach of the look-back. Recent is the last 15 days, or 8 weeks if the study is not
made during stays, or a week past the horizon if that is longer. Index each table's patient and
times. It reads more in these cases:

- If a time is text that does not begin `YYYY-MM-DD`, or files are given too, or the study repeats
  outside stays, it reads every patient.
- If the look-back has no limit, or `[index]` has `prior_days`, it reads all of its patients'
  results.

Where a stay's start and end are separate rows, a first cycle does not find a patient who has had no
event of any kind in that time.

For `run`, a wrong password, a missing table or column and a lost connection are each a fault. The
last list stays.
"""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, timedelta
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import sqlalchemy as sa

from aminet.codes import birth_or_death, canonical, matcher
from aminet.errors import TableError, no_such
from aminet.feed.statements import MERGES, NOTICES, RESULTS, survivors
from aminet.model.options import EventColumns
from aminet.text import normalise
from training.address import Address
from training.options import CohortOptions
from training.sources.atlas import COHORT_COLUMNS
from training.sources.database import (
    Condition,
    Relation,
    Snapshot,
    given_relation,
    snapshot,
    untyped,
)
from training.sources.event_tables import USUAL_COLUMNS, code_in
from training.sources.feed import NAMES
from training.sources.files import FORMATS
from training.sources.omop import ALSO_COVERED
from training.sources.omop_tables import CLINICAL, SYSTEMS_OF_OMOP, VISITS
from training.sources.source import File, Window

_OMOP_COLUMNS = re.compile(
    r"person id|.*concept id|.* date(time)?|.* of birth|value (as number|as string|source value)"
    r"|unit source value"
)
_CONCEPT = ("concept_id", "concept_name", "domain_id", "vocabulary_id", "concept_code")
_ANCESTRY = ("ancestor_concept_id", "descendant_concept_id")


class Need(NamedTuple):
    """Of one relation. The other fields let a run leave out most of its rows."""

    relation: Relation
    key: str | None  # Of [events].
    columns: Collection[str]
    subject: str
    times: Sequence[str] = ()  # A row with one in the window makes its patient wanted.
    stay: tuple[str, str] | None = None  # So does one that spans the window.
    aged_by: str | None = None  # A row that is older than the look-back is of no use,
    code: str | None = None  # unless this column has a code
    lasts: Callable[[Any], bool] = lambda _: False  # that is wanted however old it is.
    where: Condition = sa.true()


def extract(
    address: Address,
    options: CohortOptions,
    scratch: Path,
    window: Window | None,
    elsewhere: Collection[str],
) -> list[File]:
    """All of it, or what lies in a run's `window`. The keys of [events] `elsewhere` are files."""
    with snapshot(address, options.schemas) as database:
        copier = _Copier(database, Path(tempfile.mkdtemp(dir=scratch)))
        if not (options.table or options.query or options.schemas) and _has_feed(database):
            return _feed(copier, options, window)
        keys = [key for key, own in options.events.items() if own.query or key not in elsewhere]
        if options.table or options.query:
            relation = given_relation(database, options)
            needs, omop = [_of_events(relation, None, EventColumns(), options)], None
        else:
            omop = _Omop(copier, options) if options.schemas or not keys else None
            omop = omop if omop and omop.tables.keys() >= {"person", "concept"} else None
            if database.has(NOTICES) and not any(own.query for own in options.events.values()):
                keys = keys if any(_tables_of(database, key) for key in keys) else []
            needs = [need for key in keys for need in _configured(database, key, options)]
            needs += omop.needs() if omop else []
        if not needs and database.has(NOTICES):
            raise TableError(f"{address} is the service's own, and its feed has had no message.")
        if not needs:
            raise TableError(
                f"{address} has no OMOP tables PERSON and CONCEPT. Say where they are with "
                '--schema, or name its tables of events under [events."TABLE"] in the config.'
            )
        for relation in database.find("cohort") if options.cohorts else ():
            id, subject, start = COHORT_COLUMNS
            is_wanted = _column(relation, id).in_(options.cohorts)
            needs.append(Need(relation, None, COHORT_COLUMNS, subject, [start], where=is_wanted))
        patients = copier.patients(needs, window) if window else None
        files = [copier.copy(need, window, patients) for need in needs]
        return files + (omop.vocabulary(files) if omop else [])


def _has_feed(database: Snapshot) -> bool:
    """The hospital's own tables may lie beside those of a service that has no feed."""
    found = database.find(NOTICES) if database.has(NOTICES) else []
    return any(database.sample(table, _column(table, "kind")) for table in found)


def _feed(copier: "_Copier", options: CohortOptions, window: Window | None) -> list[File]:
    """Every message has a notice of its patient, so those say who is wanted."""
    tables = {name: copier.database.find(name)[0] for name in NAMES}
    needs = {
        name: Need(table, name, table.columns.keys() - {"digest", "day"}, "patient_id")
        for name, table in tables.items()
    }
    needs[NOTICES] = needs[NOTICES]._replace(times=["day"])
    is_studied = matcher(options.studied_codes)
    needs[RESULTS] = needs[RESULTS]._replace(aged_by="day", code="code", lasts=is_studied)
    files, patients = [copier.copy(needs.pop(MERGES), None, None)], None
    window = window and window._replace(until=date.max)  # A statement may have been sent again.
    if window and (patients := copier.patients([needs[NOTICES]], window)) is not None:
        merges = pl.read_parquet(files[0].path, glob=False).sort("last_sent", "received")
        merged = survivors(merges["patient_id", "into_id"].rows())
        patients |= {merged.get(id, id) for id in patients}
        patients |= {old for old, new in merged.items() if new in patients}
    files += [copier.copy(need, window, patients) for need in needs.values()]
    return [file._replace(name=NAMES[str(file.key)]) for file in files]


def _column(relation: Relation, name: str) -> sa.ColumnClause[Any]:
    if (column := relation.column(name)) is None:
        raise no_such("column", name, relation.columns.values(), where=relation.name)
    return column


def _tables_of(database: Snapshot, key: str) -> list[Relation]:
    """A version that learned from flowsheet.csv reads the table `flowsheet`."""
    stem = re.sub(rf"(?i)({'|'.join(map(re.escape, FORMATS))})(\.gz)?$", "", key)
    return database.find(key) or database.find(stem)


def _configured(database: Snapshot, key: str, options: CohortOptions) -> Iterator[Need]:
    about = options.events[key]
    found = [database.query(key, about.query)] if about.query else _tables_of(database, key)
    if not found:
        raise database.missing(key)
    for relation in found:
        for name in about.named:
            _column(relation, name)
        yield _of_events(relation, key, about, options)


def _of_events(
    relation: Relation, key: str | None, about: EventColumns, options: CohortOptions
) -> Need:
    columns = [*about.named, *USUAL_COLUMNS, *(about.shown.values() if options.is_live else ())]
    if about.wide or not key:
        unshown = set() if options.is_live else set(about.shown.values())
        columns += relation.columns.keys() - unshown
    time = about.time or "time"
    times = [name for name in (time, about.death, *about.times.values()) if name]
    need = Need(
        relation,
        key,
        columns,
        about.subject_id,
        [t for t in times if normalise(t) in relation.columns],
    )
    if options.stay:
        starts, ends = (
            [column for code, column in about.times.items() if matcher(codes)(code)]
            for codes in (options.stay.start, options.stay.end)
        )
        need = need._replace(stay=(starts[0], ends[0]) if starts and ends else None)
    is_studied = matcher(options.studied_codes)
    has_only_events = need.times == [time] and not (about.birth or about.always or about.shown)
    if not has_only_events or len(about.code_columns) > 1:
        return need
    if about.wide:
        is_result = not any(
            is_studied(code_in(c, about.system) or "") for c in relation.columns.values()
        )
        return need._replace(aged_by=time if is_result else None)

    def lasts(cell: Any) -> bool:
        code = code_in(str(cell).strip(), about.system) or ""
        return bool(is_studied(code) or birth_or_death(code))

    return need._replace(aged_by=time, code=about.code_columns[0], lasts=lasts)


class _Copier:
    def __init__(self, database: Snapshot, folder: Path) -> None:
        self.database, self._folder = database, folder

    def patients(self, needs: Sequence[Need], window: Window) -> set[str] | None:
        """Those with anything in the window. None if some time cannot be compared in SQL."""
        if not window.is_by_patient:
            return None
        found = set(window.patients)
        for need in needs:
            spans = [self._between(need, time, window.since, window.until) for time in need.times]
            if need.stay:
                start, end = need.stay
                goes_on = self._between(need, end, window.until, date.max)
                begun = self._between(need, start, date(1000, 1, 2), window.until)
                is_open = self._is_blank(need, end)
                spans.append(
                    None if goes_on is None or begun is None else begun & (goes_on | is_open)
                )
            known = [span for span in spans if span is not None]
            if len(known) < len(spans):
                return None
            for span in known:  # Apart, so that each can use its own index.
                subject = _column(need.relation, need.subject)
                found.update(
                    map(_id, self.database.distinct(need.relation, subject, span & need.where))
                )
        return found

    def copy(self, need: Need, window: Window | None, patients: set[str] | None) -> File:
        wanted = [need.where]
        if patients is not None:
            subject = _column(need.relation, need.subject)
            is_number = isinstance(self.database.sample(need.relation, subject), Number)
            ids = [int(id) for id in patients if _is_digits(id)] if is_number else patients
            wanted = [need.where & some for some in self.database.among(subject, ids)]
        recent = None
        if window and window.look_back_start and need.aged_by:
            recent = self._between(need, need.aged_by, window.look_back_start, window.until)
        if recent is not None and need.aged_by:
            wanted = [
                part for own in wanted for part in self._unaged(need, need.aged_by, own, recent)
            ]
        return self.write(need.relation, need.columns, wanted)._replace(key=need.key)

    def write(
        self, relation: Relation, columns: Collection[str], wanted: Sequence[Condition]
    ) -> File:
        path = Path(
            tempfile.mkdtemp(dir=self._folder), re.sub(r"\W", "_", relation.name) + ".parquet"
        )
        self.database.copy(relation, path, columns, wanted)
        return File(path, f"{self.database.name}/{relation.name}")

    def _unaged(
        self, need: Need, time: str, whose: Condition, recent: Condition
    ) -> Iterator[Condition]:
        """The recent rows, and those that hold at any time."""
        yield whose & recent
        if need.code:
            code, is_blank = _column(need.relation, need.code), self._is_blank(need, time)
            yield whose & is_blank
            older = whose & ~recent & ~is_blank
            lasting = filter(need.lasts, self.database.distinct(need.relation, code, older))
            yield from (older & some for some in self.database.among(code, lasting))

    def _between(self, need: Need, name: str, first: date, last: date) -> Condition | None:
        """With a day to spare at each end, for any zone. None for text that is not in order."""
        column = _column(need.relation, name)
        sample = self.database.sample(need.relation, column)
        ends: list[Any] = [first - timedelta(1), min(last, date(9999, 1, 1)) + timedelta(2)]
        if sample is None:
            return sa.false()
        if isinstance(sample, str) and re.match(r"[12]\d{3}-\d\d-\d\d", sample):
            ends = list(map(str, ends))
        elif not isinstance(sample, date):
            return None
        return (column >= untyped(ends[0])) & (column < untyped(ends[1]))

    def _is_blank(self, need: Need, name: str) -> Condition:
        column = _column(need.relation, name)
        is_text = isinstance(self.database.sample(need.relation, column), str)
        return column.is_(None) | (column == untyped("")) if is_text else column.is_(None)


def _id(cell: Any) -> str:
    return re.sub(r"^(-?\d+)\.0*$", r"\1", str(cell))


def _is_digits(id: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", id))


class _Omop:
    """Its vocabulary has millions of concepts, of which only those that are met are read."""

    def __init__(self, copier: _Copier, options: CohortOptions) -> None:
        self._copier, self._database, self._options = copier, copier.database, options
        names = (*CLINICAL, "person", "death", "observation_period", "concept", "concept_ancestor")
        self.tables = {name: found[0] for name in names if (found := self._database.find(name))}
        self._studied: set[int] = set()
        self._ancestry: list[File] = []

    def needs(self) -> list[Need]:
        covered, needs = self._covered(), []
        for name, relation in self.tables.items():
            if name.startswith("concept"):
                continue
            prefix, time = CLINICAL.get(name, (None, name if name == "death" else None))
            columns = list(filter(_OMOP_COLUMNS.fullmatch, relation.columns))
            need = Need(relation, None, columns, "person_id", [f"{time}_date"] if time else [])
            if prefix == "visit":
                has_ends = relation.column("visit_end_date") is not None
                need = need._replace(times=[*need.times, *["visit_end_date"] * has_ends])
                need = need._replace(
                    stay=("visit_start_date", "visit_end_date") if has_ends else None
                )
            elif prefix and prefix != "observation":  # A history may be studied by its value.
                code = f"{prefix}_concept_id"
                need = need._replace(
                    aged_by=f"{time}_date", code=code, lasts=lambda c: _id(c) in covered
                )
            needs.append(need)
        return needs

    def _covered(self) -> set[str]:
        """The ids of the study's concepts, and of their descendants."""
        concept, visits = self.tables["concept"], {code: id for id, code in VISITS.items()}
        id, vocabulary, code = (_column(concept, _CONCEPT[n]) for n in (0, 3, 4))
        for written in map(canonical, self._options.studied_codes):
            system, _, own = written.partition("|")
            names = [name for name, uri in SYSTEMS_OF_OMOP.items() if uri == system]
            column = sa.cast(id, sa.CHAR(20)) if system == "omop" else code
            # A spreadsheet may have dropped the zero of a vaccine's code.
            is_own: Condition = column.in_(untyped([own, own.removeprefix("0")]))
            if own.endswith("*"):
                is_own = column.startswith(own[:-1], autoescape=True)
            if system == "omop" and own.isdigit():
                self._studied.add(int(own))
            elif names or system == "omop":
                is_own &= vocabulary.in_(untyped(names)) if names else sa.true()
                self._studied.update(map(int, self._database.distinct(concept, id, is_own)))
            self._studied.update(map(int, filter(None, [visits.get(written)])))
        self._studied.update(int(b) for a, b in ALSO_COVERED.items() if int(a) in self._studied)
        covered = set(map(str, self._studied))
        if ancestry := self.tables.get("concept_ancestor"):
            ancestor = _column(ancestry, _ANCESTRY[0])
            # Any one concept's rows show that the table is not empty.
            wanted = self._as_in(
                ancestry, ancestor, {*self._studied, self._database.sample(ancestry, ancestor)}
            )
            self._ancestry = [self._copier.write(ancestry, _ANCESTRY, wanted)]
            covered.update(_ids(self._ancestry))
        return covered

    def vocabulary(self, files: Sequence[File]) -> list[File]:
        concept = self.tables["concept"]
        id = _column(concept, "concept_id")
        met = {*_ids(files), *self._studied, self._database.sample(concept, id)}
        return [
            self._copier.write(concept, _CONCEPT, self._as_in(concept, id, met)),
            *self._ancestry,
        ]

    def _as_in(
        self, relation: Relation, column: sa.ColumnClause[Any], ids: set[Any]
    ) -> list[Condition]:
        kind = str if isinstance(self._database.sample(relation, column), str) else int
        return list(self._database.among(column, map(kind, filter(_is_digits, map(_id, ids)))))


def _ids(files: Sequence[File]) -> Iterator[str]:
    """Every concept's id in them."""
    scans = (pl.scan_parquet(file.path, glob=False) for file in files)
    ids = pl.selectors.matches("(?i)concept_id$").cast(pl.String).unique().implode()
    columns = chain.from_iterable(scan.select(ids).collect() for scan in scans)
    return (_id(id) for column in columns for id in column.explode())
