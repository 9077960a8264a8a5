"""Tables with a row for each event: MEDS, or a hospital's own with their columns named."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from functools import partial

import polars as pl

from aminet import text
from aminet.codes import BIRTH, DEATH, SEX_COLUMNS, SYSTEMS, birth_or_death
from aminet.dates import unsure_date
from aminet.errors import TableError, listed, no_such
from aminet.findings.vocabulary import FEWEST_PATIENTS
from aminet.model.options import EventColumns
from aminet.time import ALWAYS, NEVER
from training.options import CohortOptions
from training.sources.cells import LINE, Chunk, DecimalMarks, as_numbers, as_text, each
from training.sources.meds import Metadata
from training.sources.source import (
    SHOWN,
    TIMELESS,
    File,
    Problems,
    Source,
    header_of,
    rows_of,
    whole,
)
from training.sources.times import TimeReader, as_dates

MEDS = ("subject_id", "time", "code")
_FIELDS = ("time", "code", "numeric_value", "text_value", "unit", "name")
USUAL_COLUMNS = (*MEDS, *_FIELDS[:-1], "description", "value")  # These need not be named.
# As claims have them: DGNS_CD_1, dx2, ICD10_3, PRCDR_CD4.
_SLOT = re.compile(
    r"(\w+ )*(dx|dgns|diag|diagnosis|icd ?(9|10)?|px|prcdr|proc|procedure|cpt|hcpcs)"
    r"( ?(cd|code))? ?\d+"
)
_SNOMED_DEATH = f"{SYSTEMS['SNOMED']}|419620001"  # As older MEDS has a death.
# A study may ask for only some deaths, as MEDS_DEATH//CARDIAC does. Since each becomes `DEATH`,
# it is then given again under a code that is never a finding.
_CAUSE, _APART = f"{DEATH}//", "aminet|"
_NOT_MEASURED = (text.MISSING | text.MISSING_NUMBER | {"nat"}) - {"", "none"}
MOST_UNREADABLE = 0.05  # Of a file's times. More are a form of date that needs naming.


def _configured(file: File, options: CohortOptions) -> EventColumns | None:
    return next((own for key, own in options.events.items() if is_named(file, key)), None)


def is_named(file: File, pattern: str) -> bool:
    """By a key of [events] in the config. A table's name is that of its file too."""
    if file.key:
        return file.key == pattern
    names = (file.name, re.sub(r"\.\w+(\.gz)?$", "", file.name))
    return any(fnmatch(f"/{name.lower()}", f"*/{pattern.lower()}") for name in names)


def is_configured(file: File, options: CohortOptions) -> bool:
    return _configured(file, options) is not None


def is_meds(file: File, options: CohortOptions) -> bool:
    try:
        header = set(header_of(file, options, MEDS))
    except TableError:
        if file.path.suffix.lower() == ".txt":  # A note beside the data.
            return False
        raise
    return header >= set(map(text.normalise, MEDS))


class EventTables(Source):
    def __init__(
        self,
        files: Sequence[File],
        metadata: Metadata,
        options: CohortOptions,
        problems: Problems,
        times: TimeReader,
    ) -> None:
        self.files, self.splits = files, metadata.splits
        self._metadata, self._options, self._problems = metadata, options, problems
        self._times = times
        self._unused: Counter[str] = Counter()  # Filled cells, by column.
        self._with_unused: dict[File, None] = {}
        self._synonyms: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()  # By code, if any has a parent.
        wanted = (code for codes in options.code_lists.values() for code in codes)
        self._needs_causes = any(code.startswith(_CAUSE) for code in wanted)

    def covered(self, codes: Sequence[str]) -> list[str]:
        own = [_APART + code if code.startswith(_CAUSE) else code for code in codes]
        own += [DEATH for code in codes if code == _SNOMED_DEATH]
        return own + self._metadata.children(codes)

    def synonyms(self, code: str) -> list[str]:
        """Known once the events have been read."""
        return self._synonyms.get(code, [])

    def events(self) -> Iterator[pl.DataFrame]:
        filled = set()
        for file in self.files:
            own = _configured(file, self._options)
            for part in (
                self._of_flowsheet(file, own) if own and own.wide else self._of_rows(file, own)
            ):
                filled.update([file.name] if len(part) else [])
                yield part
        for key, own in self._options.events.items():
            names = [file.name for file in self.files if is_named(file, key)]
            if names and own.has_results and filled.isdisjoint(names) and not self._options.is_live:
                raise TableError(
                    f"{names[0]} is empty, so no patient would have its results. If that is as it "
                    "should be, give the other [events] in a --config."
                )
        if self._unused:
            self._problems.remarks.append(_unused_note(self._unused, list(self._with_unused)))
        self._synonyms, shared = self._metadata.synonyms(self._counts)
        if shared:
            self._problems.remarks.append(
                f"{len(shared):,} parent codes belong to several codes, so a FHIR record that has "
                f"one reaches no finding: {listed(shared)}. Join such codes in [aliases]."
            )

    def check_used(self, patients: Mapping[str, int], used: Collection[str]) -> None:
        """The files under one key of [events] stand together, as each may be of one year."""
        groups = [
            [file.name for file in self.files if is_named(file, key)]
            for key, own in self._options.events.items()
            if own.wide or own.code
        ]
        loose = (file.name for file in self.files if not is_configured(file, self._options))
        groups += [[name] for name in loose if patients.get(name, 0) >= FEWEST_PATIENTS]
        for names in groups:
            if names and not any(name in used for name in names):
                has_patients = any(name in patients for name in names)
                cause = "its dates and their format" if has_patients else "its patients' ids"
                raise TableError(
                    f"{names[0]}: none of its events is in any prediction's look-back. Check "
                    f"{cause}, or leave the file out."
                )

    def _of_rows(self, file: File, own: EventColumns | None) -> Iterator[pl.DataFrame]:
        about, expected = own or EventColumns(), own.named if own else [*MEDS]
        chunks = partial(rows_of, file, self._options, expected, as_typed=True)
        named = dict(about) | {"code": about.code_columns[0]}
        columns = {key: text.normalise(named[key] or key) for key in ("subject_id", *_FIELDS)}
        columns["name"] = text.normalise(about.name or "description")
        taken = {LINE, *map(text.normalise, expected), *about.shown.values()}

        def cells(chunk: Chunk, key: str) -> pl.Series:
            if columns[key] not in chunk.frame:
                return pl.Series(dtype=pl.String).clear(len(chunk.frame))
            return as_text(chunk.frame[columns[key]]).str.strip_chars().replace("", None)

        def written(chunk: Chunk) -> pl.DataFrame:
            """As `DecimalMarks` takes them: each test has its own."""
            values = {"name": cells(chunk, "code"), "text": cells(chunk, "numeric_value")}
            return pl.DataFrame(values).with_columns(
                typed=columns["numeric_value"] in chunk.numbers
            )

        marks = DecimalMarks(self._options.decimal, lambda: map(written, chunks()))
        for chunk in chunks():
            _check_columns(file, chunk, expected)
            frame, rows = chunk.frame, self._who(file, chunk, about)
            if columns["numeric_value"] not in frame and "value" in set(frame.columns) - taken:
                columns["numeric_value"] = "value"
            for name in sorted(set(frame.columns) - taken - set(columns.values())):
                if count := (as_text(frame[name]) != "").sum():
                    self._unused[name] += int(count)
                    self._with_unused[file] = None
            yield from self._of_patients(chunk, rows, about)
            if columns["code"] not in frame:
                if about.birth or about.death or about.always or about.times or about.shown:
                    continue
                raise TableError(f"{file.name}: name its column of codes, as `code` in the config.")
            if columns["time"] not in frame and own:
                raise TableError(f"{file.name}: name its column of times, as `time` in the config.")
            none = pl.Series(dtype=pl.String).clear(len(frame))
            values = frame.get_column(columns["numeric_value"], default=none)
            words = cells(chunk, "text_value")
            if not values.dtype.is_numeric():
                values = marks.resolve(written(chunk), semicolons=chunk.semicolons)["text"]
                words = words.fill_null(values)
            numbers = as_numbers(values)
            times = frame.get_column(columns["time"], default=none)
            if len(about.code_columns) > 1:
                rows = self._timed(rows.with_row_index("row"), times, about, "rows")
                yield from self._coded(
                    _in_slots(chunk, about.code_columns, about).join(rows, "row")
                )
                continue
            code = each(cells(chunk, "code"), partial(code_in, system=about.system))
            events = rows.with_columns(
                code=code,
                number=numbers,
                text=pl.when(numbers.is_null()).then(words),
                unit=_or_by_code(cells(chunk, "unit"), code, self._metadata.units),
                name=_or_by_code(cells(chunk, "name"), code, self._metadata.names),
            )
            # Only in MEDS does an empty time say that something is always true.
            is_meds = (columns["time"], columns["code"]) == ("time", "code")
            yield from self._coded(self._timed(events, times, about, None if is_meds else "events"))

    def _coded(self, events: pl.DataFrame) -> Iterator[pl.DataFrame]:
        events = self._problems.without(events, pl.col("code").is_null(), "events have no code")
        if self._metadata.parents:
            self._counts.update(dict(events["code"].value_counts().iter_rows()))
        yield events
        if self._needs_causes:
            deaths = events.filter(pl.col("code").str.starts_with(_CAUSE))
            yield deaths.with_columns(code=_APART + pl.col("code"))

    def _of_flowsheet(self, file: File, about: EventColumns) -> Iterator[pl.DataFrame]:
        expected = [*about.named, about.time or "time"]
        chunks = partial(rows_of, file, self._options, expected, as_typed=True)

        def slots(chunk: Chunk) -> list[str]:
            return list(filter(_SLOT.fullmatch, chunk.frame.columns))

        def filled(chunk: Chunk, *, typed: bool = False) -> pl.DataFrame:
            """A row for each filled cell of the columns of numbers, or of the others."""
            others = (LINE, *map(text.normalise, expected), *about.shown.values())
            frame = chunk.frame.drop(*others, *slots(chunk), strict=False)
            own = [column for column in frame if column.dtype.is_numeric() == typed]
            own = [
                as_numbers(c) if typed else as_text(c).str.strip_chars().replace("", None)
                for c in own
            ]
            cells = pl.DataFrame(own or {"": pl.Series(dtype=pl.Float64 if typed else pl.String)})
            cells = cells.with_row_index("\0row").unpivot(index="\0row").drop_nulls()
            return cells.select(
                row="\0row",
                name=pl.col("variable").replace(chunk.spellings),
                **{"number" if typed else "text": "value"},
                typed=pl.col("variable").is_in(list(chunk.numbers)),
            )

        marks = DecimalMarks(self._options.decimal, lambda: map(filled, chunks()))
        for chunk in chunks():
            _check_columns(file, chunk, expected)
            rows = self._who(file, chunk, about)
            yield from self._of_patients(chunk, rows, about)
            rows = rows.with_row_index("row")
            rows = self._timed(rows, chunk.frame[text.normalise(expected[-1])], about, "rows")
            if slots(chunk):
                yield _in_slots(chunk, slots(chunk), about).join(rows, "row")
            cells = marks.resolve(filled(chunk), semicolons=chunk.semicolons)
            numbers = as_numbers(cells["text"])
            cells = cells.with_columns(number=numbers, text=pl.when(numbers.is_null()).then("text"))
            # A word for "not measured" is an empty cell, and must not make the code present.
            is_blank = each(cells["text"], lambda c: text.normalise(c) in _NOT_MEASURED, pl.Boolean)
            cells = pl.concat([cells.remove(is_blank), filled(chunk, typed=True)], how="diagonal")
            code = pl.lit(f"{about.system}|" if about.system else "") + pl.col("name")
            yield cells.select("row", "number", "text", code=code).join(rows, on="row")

    def _of_patients(
        self, chunk: Chunk, rows: pl.DataFrame, about: EventColumns
    ) -> Iterator[pl.DataFrame]:
        """The events that have a column of their own: a time, or something that holds."""
        frame, timed = chunk.frame, []
        for code, name in ({BIRTH: about.birth, DEATH: about.death} | about.times).items():
            if name:
                dated = self._timed(
                    rows.with_columns(code=pl.lit(code)), frame[text.normalise(name)], about
                )
                yield (dated := dated.filter(pl.col("time") != ALWAYS))
                timed += [dated] * (code in about.times and code != BIRTH)
        rows = rows.with_columns(**TIMELESS, lasts=bool(timed))
        if timed:
            earliest = pl.concat(timed).sort("time").unique("line", keep="first")
            rows = rows.update(earliest["line", "start", "time"], on="line")
        if self._options.is_live and about.shown:
            yield from self._shown(chunk, rows, about)
        for name in about.always:
            stated = rows.with_columns(text=as_text(frame[text.normalise(name)]).str.strip_chars())
            stated = stated.filter(pl.col("text") != "")
            if text.normalise(name) in SEX_COLUMNS:
                yield stated.with_columns(code="GENDER//" + pl.col("text"), text=None)
            else:
                yield stated.with_columns(code=pl.lit(name))

    def _shown(
        self, chunk: Chunk, rows: pl.DataFrame, about: EventColumns
    ) -> Iterator[pl.DataFrame]:
        if about.time:
            times = self._read(rows, chunk.frame[text.normalise(about.time)], about)
            rows = rows.with_columns(times["time"].fill_null(ALWAYS))
        for field, column in about.shown.items():
            if column in chunk.frame:
                cells = as_text(chunk.frame[column]).str.strip_chars().replace("", None)
                said = rows.with_columns(code=pl.lit(SHOWN + field), text=cells)
                # A stay with no bed must not show the bed of the one before.
                yield said if about.times and field != "name" else said.drop_nulls("text")

    def _who(self, file: File, chunk: Chunk, about: EventColumns) -> pl.DataFrame:
        """What all of a row's events share."""
        ids = chunk.frame.get_column(text.normalise(about.subject_id), default=None)
        subject = pl.lit(None, pl.String) if ids is None else pl.lit(as_text(ids))
        rows = chunk.frame.select(
            subject=subject if ids is None or ids.dtype.is_integer() else whole(subject),
            source=pl.lit(file.name),
            line=LINE,
        )
        if not about.recorded:
            return rows
        known = self._read(rows, chunk.frame[text.normalise(about.recorded)], about)
        # What may have been written down at any later time must not count from its own.
        unread = pl.when(~pl.col("is_blank")).then(NEVER)
        is_daily = known["day_end"].count() == known["time"].count()
        return rows.hstack(known.select(known=pl.coalesce(as_dates(is_daily)["time"], unread)))

    def _read(self, rows: pl.DataFrame, cells: pl.Series, about: EventColumns) -> pl.DataFrame:
        codes, source = rows.get_column("code", default=None), rows["source"][0]
        births = (
            [] if codes is None else [c for c in codes.unique() if c and birth_or_death(c) == BIRTH]
        )
        times = self._times.read(
            cells,
            source,
            about.date_format or self._options.date_format,
            timezone=about.timezone,
            unit=about.time_unit,
            is_birth=codes.is_in(births).fill_null(False) if codes is not None and births else None,
        )
        faulty = (times["time"].is_null() & ~times["is_blank"]).arg_true()
        if len(faulty) > max(1, MOST_UNREADABLE * len(rows)) or len(faulty) == len(rows):
            place = f"{source}, line {rows['line'][faulty[0]]}"
            raise unsure_date(place, as_text(cells)[faulty[0]], cells.name)
        return times

    def _timed(
        self, rows: pl.DataFrame, cells: pl.Series, about: EventColumns, what: str | None = None
    ) -> pl.DataFrame:
        """A blank time is `ALWAYS`, unless `what` names the rows that are then left out."""
        rows = rows.hstack(self._read(rows, cells, about))
        if what:
            rows = self._problems.without(rows, pl.col("is_blank"), f"{what} have no time")
        rows = rows.with_columns(
            pl.when("is_blank").then(ALWAYS).otherwise(name).alias(name) for name in TIMELESS
        )
        is_unread = pl.col("time").is_null()
        return self._problems.without(rows, is_unread, "events have an unreadable time")


def code_in(cell: str, system: str | None) -> str | None:
    code = re.sub(r"^(-?\d+)\.0$", r"\1", cell)
    return (f"{system}|{code}" if system else code) if code else None


def _in_slots(chunk: Chunk, columns: Sequence[str], about: EventColumns) -> pl.DataFrame:
    """The `row` and the `code` of each filled cell, whichever of these columns holds it."""
    cells = pl.DataFrame(as_text(chunk.frame[text.normalise(name)]) for name in columns)
    cells = cells.with_row_index("\0row").unpivot(index="\0row")

    def code(cell: str) -> str | None:
        is_blank = text.normalise(cell) in text.MISSING | _NOT_MEASURED
        return None if is_blank else code_in(cell.strip(), about.system)

    return cells.select(row="\0row", code=each(cells["value"], code)).drop_nulls()


def _or_by_code(cells: pl.Series, codes: pl.Series, known: Mapping[str, str]) -> pl.Series:
    return cells.fill_null(each(codes, known.get)) if known else cells


def _check_columns(file: File, chunk: Chunk, expected: Sequence[str]) -> None:
    for name in expected if chunk.has_header else ():
        if text.normalise(name) not in chunk.frame:
            raise no_such("column", name, chunk.frame.drop(LINE).columns, where=file.name)


def _unused_note(cells: Counter[str], files: Sequence[File]) -> str:
    first = files[0]
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    pattern = f"*{first.path.suffix}" if more else first.path.name
    columns = ", ".join(f"{name!r} ({count:,} cells)" for name, count in cells.most_common())
    return (
        f"{first.name}{more}: columns that were not used: {columns}. To use one, name it as "
        f'numeric_value, text_value, unit, name or always under [events."{pattern}"] in the config.'
    )
