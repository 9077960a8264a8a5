"""What each form of history is read into."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import NamedTuple

import polars as pl

from aminet.errors import TableError
from aminet.text import normalise
from aminet.time import ALWAYS
from training.options import CohortOptions
from training.sources.cells import LINE, Chunk
from training.sources.files import read_chunks
from training.sources.times import TIME_COLUMNS
from training.sources.unit_faults import UnitFaults

# An observation period's ends, and a sign that the record goes on. None is ever a finding.
PERIOD_START, PERIOD_END, CONTACT = "aminet|period start", "aminet|period end", "aminet|contact"

SHOWN = "aminet|shown "  # And a field of `show`. Only a run reads these.
# As `Event`, with its value as `number` or `text`: "no" is a denial. `name` and `answer` are the
# words for its code and for a coded text, and `resource` its kind of FHIR resource.
SCHEMA = pl.Schema(
    {
        "subject": pl.String,
        **dict.fromkeys(TIME_COLUMNS, pl.Int64),
        "known": pl.Int64,  # When it became known, where the records or [lag_hours] say.
        # A feed's event stood until then, which is `NEVER` unless it was corrected. It ages from
        # its own time, where any other ages from when it was known.
        "until": pl.Int64,
        "code": pl.String,
        "number": pl.Float64,
        **dict.fromkeys(("text", "unit", "name", "answer", "resource", "source"), pl.String),
        "line": pl.Int64,
        "is_paired": pl.Boolean,  # Whether a stay's start goes only with an end on its own line.
        "lasts": pl.Boolean,  # Whether it holds from its time on, past any look-back.
        # The span in which an event that lasts, such as a visit, ended. It is never a finding.
        **dict.fromkeys(("end_start", "end"), pl.Int64),
    }
)


TIMELESS = {"start": pl.lit(ALWAYS), "time": pl.lit(ALWAYS)}


class File(NamedTuple):
    path: Path
    name: str  # What messages call it: in an archive, not where it was unpacked.
    key: str | None = None  # Of [events], if it was copied from a database for that.


class Window(NamedTuple):
    """The part of a database that a cycle needs."""

    since: date  # Patients with an event or a stay between these two are wanted,
    until: date
    patients: Collection[str]  # and so are these.
    is_by_patient: bool  # Otherwise everyone is.
    look_back_start: date | None  # Older results are not, if there is such a day.
    as_of: int


class Problems:
    """What was passed over: how often, and where first."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._places: dict[str, str] = {}
        self.remarks: list[str] = []
        self.units = UnitFaults()

    def add(self, what: str, place: str, count: int = 1) -> None:
        """`what` follows a number, as in "events have no time". Those were left out, unless it
        goes on to say what became of them, and ends in a full stop."""
        self.counts[what] += count
        self._places.setdefault(what, place)

    def without(self, frame: pl.DataFrame, faulty: pl.Expr, what: str) -> pl.DataFrame:
        """The rows that are not faulty. `frame` has `source` and `line`."""
        if len(found := frame.filter(faulty)):
            self.add(what, f"{found['source'][0]}, line {found['line'][0]}", len(found))
            return frame.remove(faulty)
        return frame

    def update(self, other: "Problems") -> None:
        for what, count in other.counts.items():
            self.add(what, other._places[what], count)
        self.units.results += other.units.results

    def notes(self) -> list[str]:
        return self.remarks + [
            f"{count:,} {what}{'' if what.endswith('.') else ', and were left out.'} "
            f"The first is {self._places[what]}."
            for what, count in self.counts.items()
        ]


class Source(ABC):
    """Some files in one form."""

    files: Sequence[File]
    splits: Mapping[str, str] = {}  # By patient, the part of the data that they were put in.

    @abstractmethod
    def events(self) -> Iterator[pl.DataFrame]:
        """In bounded parts, in any order. Each has `subject`, `start`, `time`, `code`, `source`
        and `line`, and any other column of `SCHEMA`."""

    def covered(self, codes: Sequence[str]) -> list[str]:
        """The codes of the events that a study's codes stand for."""
        return list(codes)

    def check_used(self, patients: Mapping[str, int], used: Collection[str]) -> None:  # noqa: B027
        """By file: how many `patients` it has events of, and whether any of those is `used`."""

    def synonyms(self, code: str) -> list[str]:
        """Other codes for the same thing, for a model to keep."""
        return []


def rows_of(
    file: File, options: CohortOptions, expected: Collection[str], *, as_typed: bool = False
) -> Iterator[Chunk]:
    """With its columns' names normalised."""
    try:
        for chunk in read_chunks(
            file.path, options, set(map(normalise, expected)), as_typed=as_typed
        ):
            names = {name: normalise(name) for name in chunk.frame.columns if name != LINE}
            numbers = [normalise(name) for name in chunk.numbers]
            spellings = {normalised: name for name, normalised in names.items()}
            yield replace(
                chunk, frame=chunk.frame.rename(names), numbers=numbers, spellings=spellings
            )
    except TableError as error:
        raise TableError(str(error).replace(str(file.path), file.name)) from None


def header_of(file: File, options: CohortOptions, expected: Collection[str]) -> list[str]:
    """Normalised. Empty if the file has no rows."""
    if file.path.suffix.lower() == ".parquet":
        with suppress(pl.exceptions.PolarsError):  # Reading it will say what is wrong.
            return list(map(normalise, pl.read_parquet_schema(file.path)))
    first = next(rows_of(file, options, expected), None) if file.path.stat().st_size else None
    return first.frame.drop(LINE).columns if first else []


def whole(cells: pl.Expr) -> pl.Expr:
    """Ids as text, whether or not a program has made them decimals."""
    return cells.str.strip_chars().str.replace(r"^(-?\d+)\.0$", "$1").replace("", None)
