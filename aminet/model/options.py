"""The options that a version stores: how its files were read, and how it was trained."""

import csv
import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from aminet.findings.vocabulary import Aliases, Denials, FhirPolicy
from aminet.options import Names, Options, option, split_commas
from aminet.text import decoder, normalise
from aminet.time import ZoneName

# These describe one file or one selection of its rows, not the model, so other files do not
# inherit them.
PER_FILE = frozenset(
    {"sheet", "member", "encoding", "decimal", "since", "until", "date_format", "at"}
)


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
            str(c).strip(): "" if normalise(str(m)) == "missing" else str(m).strip()
            for c, m in own.items()
        }
        for name, own in given.items()
    }
    for name, own in meanings.items():
        if any(decoder(own)(meaning) != meaning for meaning in own.values() if meaning):
            raise ValueError(f"In {name!r}, a code stands for another code")
    return meanings


TimeUnit = Literal["minutes", "hours", "days"]


class ShownColumns(Options):
    """For the worklist. They are never findings, and a file need not have them."""

    name: str | None = None
    ward: str | None = None
    bed: str | None = None


class EventColumns(Options):
    """The columns of one file of events. Those that are not named are MEDS's, if it has them."""

    subject_id: str = "subject_id"
    time: str | None = None
    code: str | list[str] | None = None  # Of several, each filled cell is a code.
    numeric_value: str | None = None
    text_value: str | None = None
    unit: str | None = None
    name: str | None = None
    recorded: str | None = None  # When each event became known.
    # These five are no columns.
    query: str | None = None  # SQL that gives the rows, in place of a table's name.
    system: str | None = None  # The URI of the file's codes.
    date_format: str | None = None
    timezone: ZoneName | None = None
    time_unit: TimeUnit | None = None  # Times are numbers, from each patient's own origin.
    # Of a file with a row for each patient.
    birth: str | None = None
    death: str | None = None
    always: Names = []  # With `times`, these hold from the row's earliest.
    times: dict[str, str] = {}  # By code, the column with the time of such an event.
    show: ShownColumns = ShownColumns()
    wide: bool = False  # A flowsheet: each other column is a code, and each filled cell an event.

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if self.wide and (self.code or self.numeric_value or self.text_value or self.unit):
            raise ValueError(
                "A `wide` file has a column for each code, so no `code`, value or `unit`"
            )
        if len(self.code_columns) > 1 and (self.numeric_value or self.text_value or self.unit):
            raise ValueError("Several columns of codes take no value or `unit`")
        return self

    @property
    def code_columns(self) -> list[str]:
        return [self.code] if isinstance(self.code, str) else self.code or ["code"]

    @property
    def shown(self) -> dict[str, str]:
        """The normalised column of each field of `show`."""
        return {field: normalise(column) for field, column in self.show if column}

    @property
    def is_only_shown(self) -> bool:
        """Whether the file is for the worklist alone, and gives no event."""
        events = (self.code, self.wide, self.birth, self.death, self.always, self.times)
        return bool(self.shown) and not any(events)

    @property
    def has_results(self) -> bool:
        return self.wide or bool(self.numeric_value)

    @property
    def named(self) -> list[str]:
        """Every column that it must have."""
        others = {"system", "date_format", "timezone", "time_unit", "always", "times", "wide"}
        one_each = self.model_dump(exclude={*others, "show", "query", "code"})
        codes = self.code_columns if self.code else []
        return [*filter(None, one_each.values()), *codes, *self.always, *self.times.values()]


class ReadingOptions(Options):
    label: str | None = option(None, "COLUMN", "The column to predict.")
    positive: Names = option([], "A,B", "The label values that are the event.")
    follow_up: str | None = option(
        None, "COLUMN", "Time until the event or the last contact: a number, or a date."
    )
    follow_up_unit: Literal["hours", "days", "weeks", "months", "years"] | None = option(
        None, "hours|days|weeks|months|years", "Of --follow-up. Default: days."
    )
    competing: Names = option([], "A,B", "Label values after which the event cannot happen.")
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
    timezone: ZoneName | None = option(
        None, "ZONE", "Of dates, and of times with no offset, such as America/Chicago."
    )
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
    events: dict[str, EventColumns] = {}  # By a file's name, or a pattern of names.
    lag_hours: dict[str, Annotated[float, Field(ge=0, le=10**6)]] = {}  # By code or prefix.
    units: dict[str, str] = {}
    aliases: Aliases = {}
    fhir: FhirPolicy = FhirPolicy()


def _threshold_rule(rule: str) -> str:
    name, _, target = rule.partition("=")
    if name in ("sensitivity", "specificity", "risk") and re.fullmatch(r"\d*\.?\d+%?", target):
        share = float(target[:-1]) / 100 if target.endswith("%") else float(target)
        if 0 < share < 1:
            return f"{name}={share:g}"
    if name == "alerts" and re.fullmatch(r"\d*\.?\d+", target) and float(target):
        return rule
    if rule != "youden":
        raise ValueError("Use youden, sensitivity=0.8, specificity=0.9, risk=0.1 or alerts=20")
    return rule


def _fold_count(folds: int) -> int:
    if folds != 0 and not 2 <= folds <= 20:
        raise ValueError("Use 2 to 20, or 0 to skip cross-validation")
    return folds


class About(Options):
    """What only people can say of a model. The report prints 'not provided' for each gap."""

    intended_use: str | None = None
    setting: str | None = None
    eligibility: str | None = None
    outcome: str | None = None
    ethics: str | None = None
    limits: str | None = None


class ValidationOptions(Options):
    """Those that also hold when a trained version is evaluated."""

    threshold: Annotated[str, AfterValidator(_threshold_rule)] = option(
        "youden",
        "RULE",
        "youden (default), sensitivity=0.8, specificity=0.9, risk=0.1, or alerts=20 for each 100 "
        "patient-days.",
    )
    against: str | None = option(None, "NAME", "A column or code with the score in use today.")
    subgroups: Names = option([], "A,B", "Columns by which the report breaks performance down.")
    seed: Annotated[int, Field(ge=0, lt=2**28)] = option(0, "N", "Same seed and data, same result.")
    about: About = About()

    @property
    def alert_rate(self) -> float | None:
        """The N of a threshold of `alerts=N`."""
        name, _, target = self.threshold.partition("=")
        return float(target) if name == "alerts" else None


class TrainingOptions(ValidationOptions):
    name: str | None = option(None, "MODEL", "The model's name.")
    target_name: str | None = option(None, "TEXT", "The event's name. Default: the model's.")
    recipe: Literal["default", "paper"] = option("default", "default|paper", "How to train.")
    folds: Annotated[int, AfterValidator(_fold_count)] = option(
        5, "N", "Cross-validation for the report. Default 5; 0 skips it."
    )
    folds_by: str | None = option(None, "COLUMN", "Hold out each site or year in turn instead.")
    most_findings: Annotated[int | None, Field(gt=0)] = option(
        None,
        "N",
        "Keep the N that matter most. Default: all of a table's, and what a history needs.",
    )
    steps: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "Steps of training. Default: chosen by the recipe."
    )
