"""Tables with a row for each event: MEDS, or a hospital's own with their columns named."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import partial

import polars as pl

from service.inference.history.events import ALWAYS, BIRTH, DEATH, mid_span
from service.inference.options.reading import EventColumns
from service.parsing import text
from service.parsing.dates import unsure_date
from service.parsing.errors import TableError, no_such
from training.data.history.form import File, Form, Problems, event_times, header_of, rows_of, whole
from training.data.io.cells import each
from training.data.io.chunk import LINE, Chunk
from training.data.io.decimals import DecimalMarks
from training.data.options import CohortOptions

MEDS = ("subject_id", "time", "code")
_FIELDS = ("time", "code", "numeric_value", "text_value", "unit", "name")
_BLANK = text.MISSING | text.MISSING_NUMBER | {"nat"}
MOST_UNREADABLE = 0.05  # Of a file's times. More are a form of date that needs naming.


def _configured(file: File, options: CohortOptions) -> EventColumns | None:
    name = f"/{file.name.lower()}"
    found = (own for key, own in options.events.items() if fnmatch(name, f"*/{key.lower()}"))
    return next(found, None)


def is_configured(file: File, options: CohortOptions) -> bool:
    return _configured(file, options) is not None


def is_meds(file: File, options: CohortOptions) -> bool:
    try:
        header = set(header_of(file, options, MEDS))
    except TableError:
        if file.path.suffix.lower() == ".txt":  # A note beside the data.
            return False
        raise
    return header >= set(map(text.fold, MEDS)) or header >= {"code", "description", "parent codes"}


class EventTables(Form):
    def __init__(self, files: Sequence[File], options: CohortOptions, problems: Problems) -> None:
        self._options, self._problems = options, problems
        self._names: dict[str, str] = {}
        self.files = [file for file in files if not self._is_code_list(file)]

    def _is_code_list(self, file: File) -> bool:
        """MEDS names its codes in metadata/codes.parquet."""
        if is_configured(file, self._options) or "time" in header_of(file, self._options, MEDS):
            return False
        for chunk in rows_of(file, self._options, ["code"]):
            self._names |= dict(chunk.frame["code", "description"].drop_nulls().iter_rows())
        return True

    def events(self) -> Iterator[pl.DataFrame]:
        for file in self.files:
            own = _configured(file, self._options)
            named = (own or EventColumns()).model_dump(exclude={"system", "date_format", "always"})
            expected = [*filter(None, named.values()), *(own.always if own else MEDS)]
            chunks = partial(rows_of, file, self._options, expected)
            columns = {key: text.fold(named[key] or key) for key in ("subject_id", *_FIELDS)}
            if not named["name"]:
                columns["name"] = "description"
            marks = DecimalMarks(
                self._options.decimal,
                lambda: (_values(chunk, columns) for chunk in chunks()),  # noqa: B023
            )
            for chunk in chunks():
                for name in expected * chunk.has_header:
                    if text.fold(name) not in chunk.frame:
                        raise no_such(
                            "column", name, chunk.frame.drop(LINE).columns, where=file.name
                        )
                yield from self._of_chunk(file, chunk, own, columns, marks)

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

        rows = frame.select(subject=whole(cells("subject_id")), source=pl.lit(file.name), line=LINE)
        for mark, name in ((BIRTH, about.birth), (DEATH, about.death)):
            if name:
                dated = self._timed(
                    rows.with_columns(code=pl.lit(mark)), frame[text.fold(name)], date_format
                )
                yield dated.filter(pl.col("time") != ALWAYS)
        for name in about.always:
            stated = rows.with_columns(time=ALWAYS, text=frame[text.fold(name)].str.strip_chars())
            yield _always(stated.filter(pl.col("text") != ""), name)
        if columns["code"] not in frame:
            if not (about.birth or about.death or about.always):
                raise TableError(f"{file.name}: name its column of codes, as `code` in the config.")
            return
        if columns["time"] not in frame and own:
            raise TableError(f"{file.name}: name its column of times, as `time` in the config.")

        values = marks.resolve(_values(chunk, columns), semicolons=chunk.semicolons)["text"]
        numbers = values.cast(pl.Float64, strict=False).fill_nan(None)
        code = pl.lit(f"{about.system}|" if about.system else "") + whole(cells("code"))
        events = frame.select(
            *rows,
            code=code,
            number=numbers,
            text=pl.when(numbers.is_null()).then(pl.coalesce(cells("text_value"), values)),
            when=cells("time"),
            unit=cells("unit"),
            name=pl.coalesce(
                cells("name"),
                code.replace_strict(self._names, default=None, return_dtype=pl.String),
            ),
        )
        events = self._timed(events, events["when"].alias(columns["time"]), date_format)
        if own:  # Only in MEDS does an empty time say that something is always true.
            events = self._problems.without(events, pl.col("time") == ALWAYS, "events have no time")
        yield self._problems.without(events, pl.col("code").is_null(), "events have no code")

    def _timed(self, rows: pl.DataFrame, cells: pl.Series, date_format: str | None) -> pl.DataFrame:
        births = pl.select(pl.when(rows["code"] == BIRTH).then(cells)).to_series()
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
