"""How to read a table. Each field is a command-line option and a key of the config file."""

import csv
import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from service.errors import AminetError
from service.inference.findings.aliases import Aliases, FhirPolicy
from service.inference.findings.vocabulary import Denials, Summary
from service.parsing.text import decoder, fold, similar


def split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(split_commas)]


def _codes(given: Any) -> Any:
    """Rules as the flag has them become the config file's table."""
    if isinstance(given, str | list):
        rules, given = [given] if isinstance(given, str) else given, {}
        for rule in rules:
            columns, colon, _ = str(rule).partition("=")[0].rpartition(":")
            pairs = split_commas(str(rule)[len(columns) + 1 :])
            if not (colon and columns and all("=" in pair for pair in pairs)):
                raise ValueError("Write it as fever,cough:1=yes,2=no,99=missing")
            for name in next(csv.reader([columns], skipinitialspace=True)):
                given.setdefault(name.strip(), {}).update(pair.split("=", 1) for pair in pairs)
    if not (isinstance(given, dict) and all(isinstance(own, dict) for own in given.values())):
        return given
    meanings = {
        name: {
            str(c).strip(): "" if fold(str(m)) == "missing" else str(m).strip()
            for c, m in own.items()
        }
        for name, own in given.items()
    }
    for name, own in meanings.items():
        if any(decoder(own)(meaning) != meaning for meaning in own.values() if meaning):
            raise ValueError(f"In {name!r}, a code stands for another code")
    return meanings


def option(default: Any, metavar: str, description: str, *, repeat: bool = False) -> Any:
    extra: dict[str, Any] = {"metavar": metavar, "repeat": repeat}
    return Field(default=default, description=description, json_schema_extra=extra)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validated, with any fault named as its flag."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                name, message = ".".join(map(str, fault["loc"])), fault["msg"]
                if fault["type"] == "extra_forbidden":
                    like = similar(name, cls.model_fields)
                    message = "No such option" + (f". Did you mean {like[0]}?" if like else "")
                faults.append(
                    f"--{name.replace('_', '-')}: {message.removeprefix('Value error, ')}"
                )
            raise AminetError("; ".join(faults)) from None


class Index(Options):
    """A prediction is made at each patient's first such event, or at every one."""

    codes: Annotated[list[str], Field(min_length=1)]
    every: bool = False


class Outcome(Options):
    codes: Annotated[list[str], Field(min_length=1)]
    until: datetime.date | None = None  # The day up to which every record is complete.


class EventColumns(Options):
    """The columns of one file of events. Those that are not named are MEDS's, if it has them."""

    subject_id: str = "subject_id"
    time: str | None = None
    code: str | None = None
    numeric_value: str | None = None
    text_value: str | None = None
    unit: str | None = None
    name: str | None = None
    system: str | None = None  # Not a column: the URI of the file's codes.
    date_format: str | None = None
    # Of a file with a row for each patient.
    birth: str | None = None
    death: str | None = None
    always: Names = []


class TableOptions(Options):
    label: str | None = option(None, "COLUMN", "The column to predict.")
    positive: Names = option([], "A,B", "The label values that are the event.")
    follow_up: str | None = option(
        None, "COLUMN", "Time until the event or the last contact: a number, or a date."
    )
    follow_up_unit: Literal["days", "weeks", "months", "years"] | None = option(
        None, "days|weeks|months|years", "Of --follow-up. Default: days."
    )
    competing: Names = option([], "A,B", "Label values after which the event cannot happen.")
    horizon_days: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "The time within which the event counts."
    )
    id: str | None = option(None, "COLUMN", "The patient. A patient's rows stay in one fold.")
    encounter: str | None = option(None, "COLUMN", "The visit.")
    drop: Names = option([], "A,B", "Columns to leave out.")
    keep: Names = option([], "A,B", "The only columns to use.")
    exclude: list[str] = option([], "COLUMN=A,B", "Rows to leave out. May repeat.", repeat=True)
    drop_duplicates: bool = option(False, "", "Keep one of a record's exact copies.")
    join: bool = option(False, "", "Make one record of all rows with the same id and encounter.")
    fill_down: Names = option([], "A,B", "Columns in which an empty cell means 'as above'.")
    date: str | None = option(None, "COLUMN", "The date of each row: its as-of time.")
    since: datetime.date | None = option(None, "YYYY-MM-DD", "The first day to use.")
    until: datetime.date | None = option(None, "YYYY-MM-DD", "The last day to use.")
    date_format: str | None = option(None, "FORMAT", "Such as %d/%m/%Y. Default: year first.")
    categorical: Names = option([], "A,B", "Columns that hold categories or codes.")
    numeric: Names = option([], "A,B", "Columns that hold numbers.")
    symptoms: Names = option([], "A,B", "The columns that list symptoms present.")
    absent: Names = option([], "A,B", "The columns that list symptoms denied.")
    denials: Denials = option(
        "evidence",
        "evidence|as-recorded",
        "as-recorded learns from which denials the file lists, and offers no questions.",
    )
    list_separator: str | None = option(None, "TEXT", "What parts a list. Default: ; or |.")
    long: str | None = option(None, "COLUMN", "With a row per finding: the finding's name.")
    value: str | None = option(None, "COLUMN", "With --long: the finding's value.")
    unit: str | None = option(None, "COLUMN", "With --long: the value's unit. Default: unit.")
    codes: Annotated[dict[str, dict[str, str]], BeforeValidator(_codes)] = option(
        {}, "A,B:1=yes,9=missing", "What codes stand for in these columns. May repeat.", repeat=True
    )
    missing: Names = option([], "A,B", "More words that mean 'not recorded'.")
    decimal: Literal["point", "comma"] | None = option(
        None, "point|comma", "The decimal mark, where the file does not show it."
    )
    sheet: str | None = option(None, "NAME", "The sheet of a workbook. Default: the largest.")
    member: str | None = option(None, "NAME", "The file in a zip archive. Default: the largest.")
    encoding: str | None = option(None, "NAME", "Such as cp1252 or gb18030. Default: UTF-8.")
    at: Path | None = option(None, "FILE", "For a history: a row for each prediction.")
    look_back_days: Annotated[int | None, Field(ge=0, le=100_000)] = option(
        None, "N", "For a history: how long an event still counts. Default: for ever."
    )
    summaries: Annotated[list[Summary], BeforeValidator(split_commas)] = option(
        [], "A,B", "Of a history's repeated numbers. Default: last,lowest,highest,mean."
    )
    scheduler: str | None = option(None, "ADDRESS", "Of a Dask cluster, such as tcp://HOST:8786.")
    index: Index | None = None
    outcome: Outcome | None = None
    events: dict[str, EventColumns] = {}  # By a file's name, or a pattern of names.
    units: dict[str, str] = {}
    aliases: Aliases = {}
    fhir: FhirPolicy = FhirPolicy()

    @property
    def breakdowns(self) -> list[str]:
        """The columns that are read for a report's sake, even if they are no findings."""
        return []


# These describe one file or one selection of its rows, not the model, so other files do not
# inherit them.
PER_FILE = frozenset(
    {"sheet", "member", "encoding", "decimal", "since", "until", "date_format", "at"}
)
