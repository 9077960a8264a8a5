"""Tables with a row for each event: MEDS, or a hospital's own with their columns named."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial

import polars as pl

from aminet import text
from aminet.errors import TableError, listed, no_such
from aminet.events import ALWAYS, BIRTH, DEATH, SYSTEMS, birth_or_death, mid_span
from aminet.model.options import EventColumns
from aminet.time import unsure_date
from training.options import CohortOptions
from training.sources.cells import LINE, Chunk, DecimalMarks, each
from training.sources.meds import Metadata
from training.sources.source import File, Form, Problems, event_times, header_of, rows_of, whole

MEDS = ("subject_id", "time", "code")
_FIELDS = ("time", "code", "numeric_value", "text_value", "unit", "name")
_SNOMED_DEATH = f"{SYSTEMS['SNOMED']}|419620001"  # As older MEDS has a death.
# A study may ask for only some deaths, as MEDS_DEATH//CARDIAC does. Since each becomes `DEATH`,
# it is then given again under a code that is never a finding.
_CAUSE, _APART = f"{DEATH}//", "aminet|"
_BLANK = text.MISSING | text.MISSING_NUMBER | {"nat"}
MOST_UNREADABLE = 0.05  # Of a file's times. More are a form of date that needs naming.


def _configured(file: File, options: CohortOptions) -> EventColumns | None:
    return next((own for key, own in options.events.items() if is_named(file, key)), None)


def is_named(file: File, pattern: str) -> bool:
    """By a key of [events] in the config."""
    return fnmatch(f"/{file.name.lower()}", f"*/{pattern.lower()}")


def is_configured(file: File, options: CohortOptions) -> bool:
    return _configured(file, options) is not None


def is_meds(file: File, options: CohortOptions) -> bool:
    try:
        header = set(header_of(file, options, MEDS))
    except TableError:
        if file.path.suffix.lower() == ".txt":  # A note beside the data.
            return False
        raise
    return header >= set(map(text.fold, MEDS))


class EventTables(Form):
    def __init__(
        self, files: Sequence[File], metadata: Metadata, options: CohortOptions, problems: Problems
    ) -> None:
        self.files, self.splits = files, metadata.splits
        self._metadata, self._options, self._problems = metadata, options, problems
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
        unused: Counter[str] = Counter()
        with_unused: dict[File, None] = {}
        for file in self.files:
            own = _configured(file, self._options)
            if own and own.wide:
                yield from self._of_flowsheet(file, own)
                continue
            named, expected = dict(own or EventColumns()), own.named if own else [*MEDS]
            chunks = partial(rows_of, file, self._options, expected)
            columns = {key: text.fold(named[key] or key) for key in ("subject_id", *_FIELDS)}
            if not named["name"]:
                columns["name"] = "description"
            taken = {LINE, *map(text.fold, expected)}
            holds_days = _holds_days(file, columns["time"])
            marks = DecimalMarks(
                self._options.decimal,
                lambda: (_values(chunk, columns) for chunk in chunks()),  # noqa: B023
            )
            for chunk in chunks():
                _check_columns(file, chunk, expected)
                frame = chunk.frame
                if columns["numeric_value"] not in frame and "value" in set(frame.columns) - taken:
                    columns["numeric_value"] = "value"
                for name in sorted(set(frame.columns) - taken - set(columns.values())):
                    if filled := (frame[name] != "").sum():
                        unused[name] += int(filled)
                        with_unused[file] = None
                if holds_days:
                    days = pl.col(columns["time"]).str.head(len("YYYY-MM-DD"))
                    chunk = replace(chunk, frame=frame.with_columns(days))
                yield from self._of_chunk(file, chunk, own, columns, marks)
        if unused:
            self._problems.remarks.append(_unused_note(unused, list(with_unused)))
        self._synonyms, shared = self._metadata.synonyms(self._counts)
        if shared:
            self._problems.remarks.append(
                f"{len(shared):,} parent codes belong to several codes, so a FHIR record that has "
                f"one reaches no finding: {listed(shared)}. Join such codes in [aliases]."
            )

    def _of_chunk(
        self,
        file: File,
        chunk: Chunk,
        own: EventColumns | None,
        columns: dict[str, str],
        marks: DecimalMarks,
    ) -> Iterator[pl.DataFrame]:
        frame, about = chunk.frame, own or EventColumns()
        date_format = about.date_format or self._options.date_format

        def cells(key: str) -> pl.Expr:
            if columns[key] not in frame:
                return pl.lit(None, pl.String)
            return pl.col(columns[key]).str.strip_chars().replace("", None)

        rows = _who(file, chunk, about)
        yield from self._of_patients(chunk, rows, about)
        if columns["code"] not in frame:
            if not (about.birth or about.death or about.always or about.times):
                raise TableError(f"{file.name}: name its column of codes, as `code` in the config.")
            return
        if columns["time"] not in frame and own:
            raise TableError(f"{file.name}: name its column of times, as `time` in the config.")

        values = marks.resolve(_values(chunk, columns), semicolons=chunk.semicolons)["text"]
        numbers = values.cast(pl.Float64, strict=False).fill_nan(None)
        code = pl.lit(f"{about.system}|" if about.system else "") + whole(cells("code"))

        def by_code(known: dict[str, str]) -> pl.Expr:
            if not known:
                return pl.lit(None, pl.String)
            return code.replace_strict(known, default=None, return_dtype=pl.String)

        events = frame.select(
            *rows,
            code=code,
            number=numbers,
            text=pl.when(numbers.is_null()).then(pl.coalesce(cells("text_value"), values)),
            when=cells("time"),
            unit=pl.coalesce(cells("unit"), by_code(self._metadata.units)),
            name=pl.coalesce(cells("name"), by_code(self._metadata.names)),
        )
        events = self._timed(events, events["when"].alias(columns["time"]), date_format)
        # Only in MEDS does an empty time say that something is always true.
        if (columns["time"], columns["code"]) != ("time", "code"):
            events = self._problems.without(events, pl.col("time") == ALWAYS, "events have no time")
        events = self._problems.without(events, pl.col("code").is_null(), "events have no code")
        if self._metadata.parents:
            self._counts.update(dict(events["code"].value_counts().iter_rows()))
        yield events
        if self._needs_causes:
            deaths = events.filter(pl.col("code").str.starts_with(_CAUSE))
            yield deaths.with_columns(code=_APART + pl.col("code"))

    def _of_flowsheet(self, file: File, about: EventColumns) -> Iterator[pl.DataFrame]:
        expected = [*about.named, about.time or "time"]
        chunks, time = partial(rows_of, file, self._options, expected), text.fold(expected[-1])
        holds_days = _holds_days(file, time)

        def filled(chunk: Chunk) -> pl.DataFrame:
            """A row for each filled cell, as `DecimalMarks` takes them."""
            names = chunk.frame.drop(LINE, *map(text.fold, expected), strict=False).columns
            cells = chunk.frame.with_row_index("\0row").unpivot(names, index="\0row")
            cells = cells.drop_nulls("value").with_columns(pl.col("value").str.strip_chars())
            return cells.filter(pl.col("value") != "").select(
                row="\0row",
                name=pl.col("variable").replace(chunk.spellings),
                text="value",
                typed=pl.col("variable").is_in(list(chunk.numbers)),
            )

        marks = DecimalMarks(self._options.decimal, lambda: map(filled, chunks()))
        for chunk in chunks():
            _check_columns(file, chunk, expected)
            rows = _who(file, chunk, about)
            yield from self._of_patients(chunk, rows, about)
            times = (
                chunk.frame[time].str.head(len("YYYY-MM-DD")) if holds_days else chunk.frame[time]
            )
            rows = rows.with_row_index("row").with_columns(code=pl.lit(None, pl.String))
            rows = self._timed(rows, times, about.date_format or self._options.date_format)
            rows = self._problems.without(rows, pl.col("time") == ALWAYS, "rows have no time")
            cells = marks.resolve(filled(chunk), semicolons=chunk.semicolons)
            number = pl.col("text").cast(pl.Float64, strict=False).fill_nan(None)
            events = cells.select(
                "row",
                code=pl.lit(f"{about.system}|" if about.system else "") + pl.col("name"),
                number=number,
                text=pl.when(number.is_null()).then("text"),
            ).join(rows.drop("code"), on="row")
            # A word for "not measured" is an empty cell, and must not make the code present.
            is_blank = each(
                events["text"], lambda c: text.fold(c) in _BLANK - {"", "none"}, pl.Boolean
            )
            yield events.remove(is_blank)

    def _of_patients(
        self, chunk: Chunk, rows: pl.DataFrame, about: EventColumns
    ) -> Iterator[pl.DataFrame]:
        """The events that have a column of their own: a time, or something that holds."""
        frame, date_format = chunk.frame, about.date_format or self._options.date_format
        timed = []
        for code, name in ({BIRTH: about.birth, DEATH: about.death} | about.times).items():
            if name:
                dated = self._timed(
                    rows.with_columns(code=pl.lit(code)), frame[text.fold(name)], date_format
                )
                yield (dated := dated.filter(pl.col("time") != ALWAYS))
                timed += [dated] * (code in about.times and code != BIRTH)
        rows = rows.with_columns(time=pl.lit(ALWAYS), lasts=bool(timed))
        if timed:
            earliest = pl.concat(timed).group_by("line").agg(pl.min("time"))
            rows = rows.update(earliest, on="line")
        for name in about.always:
            stated = rows.with_columns(text=frame[text.fold(name)].str.strip_chars())
            yield _always(stated.filter(pl.col("text") != ""), name)

    def _timed(self, rows: pl.DataFrame, cells: pl.Series, date_format: str | None) -> pl.DataFrame:
        spellings = [c for c in rows["code"].unique() if c and birth_or_death(c) == BIRTH]
        births = pl.select(pl.when(rows["code"].is_in(spellings)).then(cells)).to_series()
        times = event_times(
            each(births, mid_span).zip_with(births.is_not_null(), cells), date_format
        )
        unread = pl.select(pl.when(times.is_null()).then(cells)).to_series()
        is_blank = each(unread, lambda cell: text.fold(cell) in _BLANK, pl.Boolean)
        faulty = (~is_blank).arg_true()
        if len(faulty) > max(1, MOST_UNREADABLE * len(rows)) or len(faulty) == len(rows) > 0:
            place = f"{rows['source'][0]}, line {rows['line'][faulty[0]]}"
            raise unsure_date(place, cells[faulty[0]], cells.name)
        rows = rows.with_columns(
            time=pl.when(is_blank & times.is_null()).then(ALWAYS).otherwise(times)
        )
        return self._problems.without(
            rows, pl.col("time").is_null(), "events have an unreadable time"
        )


def _check_columns(file: File, chunk: Chunk, expected: Sequence[str]) -> None:
    for name in expected if chunk.has_header else ():
        if text.fold(name) not in chunk.frame:
            raise no_such("column", name, chunk.frame.drop(LINE).columns, where=file.name)


def _holds_days(file: File, column: str) -> bool:
    """MEDS and pandas store a date as a timestamp. If all are at midnight, they are dates."""
    if file.path.suffix.lower() == ".parquet":
        with suppress(pl.exceptions.PolarsError, OSError):  # Reading it will say what is wrong.
            table = pl.scan_parquet(file.path, glob=False)
            for name, dtype in table.collect_schema().items():
                if text.fold(name) == column and isinstance(dtype, pl.Datetime):
                    is_day = pl.col(name).dt.time() == datetime.time.min
                    parts = (table.head(10_000), table)  # The first rows nearly always settle it.
                    return all(part.select(is_day.all()).collect().item() for part in parts)
    return False


def _who(file: File, chunk: Chunk, about: EventColumns) -> pl.DataFrame:
    name = text.fold(about.subject_id)
    subject = whole(pl.col(name)) if name in chunk.frame else pl.lit(None, pl.String)
    return chunk.frame.select(subject=subject, source=pl.lit(file.name), line=LINE)


def _unused_note(cells: Counter[str], files: Sequence[File]) -> str:
    first = files[0]
    more = f" and {len(files) - 1:,} more" if files[1:] else ""
    pattern = f"*{first.path.suffix}" if more else first.path.name
    columns = ", ".join(f"{name!r} ({count:,} cells)" for name, count in cells.most_common())
    return (
        f"{first.name}{more}: columns that were not used: {columns}. To use one, name it as "
        f'numeric_value, text_value, unit, name or always under [events."{pattern}"] in the config.'
    )


def _values(chunk: Chunk, columns: dict[str, str]) -> pl.DataFrame:
    """As `DecimalMarks` takes them: each test has its own."""
    frame, name = chunk.frame, columns["numeric_value"]
    if name not in frame or columns["code"] not in frame:
        none = pl.repeat(None, len(frame), dtype=pl.String, eager=True)
        return pl.DataFrame({"name": none, "text": none}).with_columns(typed=True)
    cells = pl.col(name).str.strip_chars().replace("", None)
    return frame.select(name=columns["code"], text=cells, typed=name in chunk.numbers)


def _always(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    if text.fold(name) in ("sex", "gender"):
        return rows.with_columns(code="GENDER//" + pl.col("text"), text=None)
    return rows.with_columns(code=pl.lit(name))
