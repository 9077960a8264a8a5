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

    name: str | None = Field(None, description="The column of the patient's name.")
    ward: str | None = Field(None, description="That of their ward.")
    bed: str | None = Field(None, description="That of their bed.")


class EventColumns(Options):
    """The columns of one file of events. Those that are not named are MEDS's, if it has them."""

    subject_id: str = Field(
        "subject_id", description="The column of the patient's id. Default: subject_id."
    )
    time: str | None = Field(None, description="The column of each event's time.")
    code: str | list[str] | None = Field(
        None,
        description="The column of codes. Of several, as in claims, each filled cell is a code.",
    )
    numeric_value: str | None = Field(None, description="The column of numbers.")
    text_value: str | None = Field(None, description="The column of results in words.")
    unit: str | None = Field(None, description="The column of units.")
    name: str | None = Field(None, description="The column of each code's name.")
    recorded: str | None = Field(None, description="The column of when each event became known.")
    query: str | None = Field(
        None, description="With a database: the SELECT that gives the rows, in place of a table."
    )
    system: str | None = Field(
        None, description="The URI of the file's codes, by which FHIR finds them."
    )
    date_format: str | None = Field(None, description="Such as %d/%m/%Y %H:%M.")
    timezone: ZoneName | None = Field(None, description="If this file's zone is not the study's.")
    time_unit: TimeUnit | None = Field(
        None,
        description="minutes, hours or days, if times are numbers from each patient's own origin.",
    )
    birth: str | None = Field(
        None, description="The column of births, in a file with a row for each patient."
    )
    death: str | None = Field(None, description="That of deaths.")
    always: Names = Field(
        [],
        description="Columns that hold at any time. With `times`, they hold from the row's "
        "earliest.",
    )
    times: dict[str, str] = Field(
        {},
        description="By code, the column with the time of such an event. A start and an end in "
        "one row are one stay.",
    )
    show: ShownColumns = Field(
        ShownColumns(),
        description="Columns for the worklist, which are never findings. With `time`, the latest "
        "row counts.",
    )
    wide: bool = Field(
        False,
        description="A flowsheet: each other column is a code, and each filled cell an event. "
        "Columns such as dx1 and DGNS_CD_2 hold codes.",
    )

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
    positive: Names = option(
        [],
        "A,B",
        "The label values that are the event. Not needed for yes/no, 1/0, true/false "
        "or positive/negative.",
    )
    follow_up: str | None = option(
        None,
        "COLUMN",
        "Time until the event or the last contact: a number, or a date that is "
        "counted from --date.",
    )
    follow_up_unit: Literal["hours", "days", "weeks", "months", "years"] | None = option(
        None, "hours|days|weeks|months|years", "Of --follow-up. Default: days."
    )
    competing: Names = option(
        [],
        "A,B",
        "Label values after which the event cannot happen, which death always is. Any"
        " other value is censored.",
    )
    id: str | None = option(
        None,
        "COLUMN",
        "The patient, whose rows stay in one fold. Default: patient_id or id. `file` "
        "is each file's name, and `row` makes each row a patient.",
    )
    encounter: str | None = option(None, "COLUMN", "The visit. Default: encounter_id.")
    drop: Names = option(
        [],
        "A,B",
        "Columns or findings to leave out. Quote a name that holds a comma: '\"Weight, kg\"'.",
    )
    keep: Names = option([], "A,B", "The only columns or findings to use.")
    exclude: list[str] = option(
        [],
        "COLUMN=A,B",
        "Rows to leave out, or with COLUMN= the empty ones. May repeat. A version "
        "stores a rule only if it cannot name a patient.",
        repeat=True,
    )
    drop_duplicates: bool = option(
        False, "", "Keep one of the rows with the same patient, visit, date, findings and label."
    )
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
        {},
        "A,B:1=yes,9=missing",
        "What codes stand for in these columns. May repeat. Callers may then send a "
        "code or its meaning.",
        repeat=True,
    )
    missing: Names = option([], "A,B", "More words that mean 'not recorded'.")
    decimal: Literal["point", "comma"] | None = option(
        None,
        "point|comma",
        "The decimal mark, where the file does not show it. Without it 1.234 is a "
        "decimal, or stops the fit if the column also has numbers such as 980.",
    )
    sheet: str | None = option(None, "NAME", "The sheet of a workbook. Default: the largest.")
    member: str | None = option(None, "NAME", "The file in a zip archive. Default: the largest.")
    encoding: str | None = option(None, "NAME", "Such as cp1252 or gb18030. Default: UTF-8.")
    events: dict[str, EventColumns] = Field(
        {},
        description="How to read each file of events, by its name or a pattern, or each table of "
        "a database.",
    )
    lag_hours: dict[str, Annotated[float, Field(ge=0, le=10**6)]] = Field(
        {}, description="By code or prefix: how long after its time an event is known."
    )
    units: dict[str, str] = Field(
        {}, description="By finding, its unit. Callers' numbers are then converted and checked."
    )
    aliases: Aliases = Field(
        {},
        description="Other names and codes, each with its finding or its code in the study. One "
        "that ends in * is a prefix.",
    )
    fhir: FhirPolicy = Field(FhirPolicy(), description="How FHIR records are read.")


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

    intended_use: str | None = Field(None, description="What the model is for.")
    setting: str | None = Field(None, description="Where the patients were seen.")
    eligibility: str | None = Field(None, description="Who was included.")
    outcome: str | None = Field(None, description="How the outcome was defined and found.")
    ethics: str | None = Field(None, description="The approval that the work has.")
    limits: str | None = Field(None, description="What its authors know it cannot do.")


class ValidationOptions(Options):
    """Those that also hold when a trained version is evaluated."""

    threshold: Annotated[str, AfterValidator(_threshold_rule)] = option(
        "youden",
        "RULE",
        "youden (default), sensitivity=0.8, specificity=0.9, risk=0.1, or alerts=20 for each 100 "
        "patient-days.",
    )
    against: str | None = option(None, "NAME", "A column or code with the score in use today.")
    subgroups: Names = option(
        [],
        "A,B",
        "Columns by which the report breaks performance down, beside sex, age and the"
        " time in a stay. They may be dropped ones. Numbers are cut into thirds.",
    )
    seed: Annotated[int, Field(ge=0, lt=2**28)] = option(0, "N", "Same seed and data, same result.")
    about: About = Field(
        About(), description="What only people can say of a model, for its report."
    )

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
        5,
        "N",
        "Of cross-validation for the report: 2 to 20, and 5 by default. With 0 the "
        "model is calibrated, but not measured.",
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
