"""Each command's options. Its flags and config keys are generated from their fields."""

import datetime
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, HttpUrl, PlainValidator, model_validator

from aminet.codes import matcher
from aminet.dates import typed_time
from aminet.errors import TableError
from aminet.findings.prediction import OnUnknown
from aminet.findings.vocabulary import Vocabulary
from aminet.metrics.subgroups import usual_subgroups
from aminet.model.manifest import NAME_PATTERN, Manifest, typed_options
from aminet.model.options import PER_FILE, ReadingOptions, TrainingOptions, ValidationOptions
from aminet.model.store import DEFAULT_MODELS_DIR, ModelStore
from aminet.options import Names, Options, option, split_commas
from aminet.study.definition import LAST_EVENT, Study
from aminet.text import normalise
from aminet.time import When


def _one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given] * (given is not None)


class CohortOptions(Study, ReadingOptions):
    at: Annotated[list[Path], BeforeValidator(_one_or_more)] = option(
        [],
        "FILE",
        "For a history: a row for each prediction. A folder of parts too. May repeat.",
        repeat=True,
    )
    table: str | None = option(None, "NAME", "With a database's URL: the table or view of rows.")
    query: str | None = option(None, "SQL", "In place of --table: a SELECT that gives them.")
    schemas: Annotated[list[str], BeforeValidator(_one_or_more), Field(alias="schema")] = option(
        [], "NAME", "Where the database's tables are, such as OMOP's. May repeat.", repeat=True
    )
    scheduler: str | None = option(None, "ADDRESS", "Of a Dask cluster, such as tcp://HOST:8786.")
    # These came from a version, and describe its own files. Others need not have their columns.
    _inherited: frozenset[str] = frozenset()

    @classmethod
    def over(
        cls, version: Mapping[str, Any], given: Mapping[str, Any], *, needed: Collection[str] = ()
    ) -> Self:
        """The user's options over a version's. Of those, a file must meet only the `needed`."""
        return cls.of({**version, **given}).inheriting(set(version).difference(given, needed))

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.table and self.query:
            raise ValueError("Give --table or --query, not both")
        if any(re.match(r"[A-Za-z][\w+]+:/", str(path)) for path in self.at):
            raise ValueError("--at takes files. For a database, give [index] in the --config")
        return self

    def with_aliases(self, codes: Sequence[str]) -> list[str]:
        """These codes of the study, and those that [aliases] says are one of them."""
        is_own = matcher(codes)
        return [*codes, *(alias for alias, name in self.aliases.items() if is_own(name))]

    def beside(self, model: Vocabulary) -> Self:
        """Its aliases add to those of a model of a history."""
        return self.model_copy(update={"aliases": model.aliases | self.aliases})

    @property
    def studied_codes(self) -> list[str]:
        return self.with_aliases([code for codes in self.code_lists.values() for code in codes])

    @property
    def inherited(self) -> frozenset[str]:
        return self._inherited

    def inheriting(self, names: Iterable[str], **changes: Any) -> Self:
        changed = self.model_copy(update=changes)
        changed._inherited = frozenset(names)
        return changed

    @property
    def is_live(self) -> bool:
        """Whether the records are read for a worklist, which shows names and judges gaps itself."""
        return False

    @property
    def reads_history(self) -> bool:
        return bool(self.at or self.events) or self.needs_history

    @property
    def breakdowns(self) -> list[str]:
        """The columns that are read for a report's sake, even if they are no findings."""
        return []


NEEDS_REPEATS = (
    "--threshold alerts=N needs a study that repeats: a history with every_hours or every_days "
    "under [index], an [outcome], and no --at. Otherwise choose another --threshold."
)


class ReportOptions(ValidationOptions, CohortOptions):
    source: str | None = option(None, "TEXT", "Where the data came from, and its licence.")
    promote: bool = option(False, "", "Make the new version the active one.")

    @property
    def repeats(self) -> bool:
        return bool(self.interval_days) and not self.at

    @property
    def groupings(self) -> list[str]:
        """The columns by which the report breaks its figures down."""
        return self.subgroups

    @property
    def breakdowns(self) -> list[str]:
        return [*self.groupings, *filter(None, [self.against])]

    def with_usual_subgroups(self, model: Vocabulary) -> Self:
        own = set(map(normalise, self.groupings))
        usual = [name for name in usual_subgroups(model) if normalise(name) not in own]
        return self.model_copy(update={"subgroups": [*self.subgroups, *usual]})

    def check_alert_rate(self) -> None:
        """For a command that sets a threshold, before it reads anything."""
        if not self.alert_rate:
            return
        if not (self.repeats and self.interval_days):
            raise TableError(NEEDS_REPEATS)
        if self.alert_rate >= (most := 100 / self.interval_days):
            raise TableError(
                f"--threshold {self.threshold}: the study makes only {most:,.4g} predictions for "
                "each 100 patient-days. Ask for fewer alerts than that."
            )


class ModelOptions(CohortOptions):
    models_dir: Path | None = option(None, "DIR", "Default: AMINET_MODELS_DIR, or ./models.")

    @property
    def folder(self) -> Path | None:
        from_environment = os.environ.get("AMINET_MODELS_DIR")
        return self.models_dir or (Path(from_environment) if from_environment else None)

    @property
    def store(self) -> ModelStore:
        return ModelStore(self.folder or DEFAULT_MODELS_DIR)


class FitOptions(TrainingOptions, ReportOptions, ModelOptions):
    parent: Annotated[str | None, Field(alias="from")] = option(
        None,
        "MODEL[@VERSION]",
        "Retrain with that version's options and kinds of findings, but not its "
        "period. Flags override them.",
    )
    predictions: Path | None = option(None, "FILE.csv", "Write the out-of-fold predictions.")
    later_from: datetime.date | None = option(
        None,
        "YYYY-MM-DD",
        "The first day of the test on later patients. Default: the latest fifth.",
    )
    device: str = option("cpu", "NAME", "Where torch trains, such as cuda. Default: cpu.")
    demo: bool = option(False, "", "Mark the model, and every answer, as not for clinical use.")
    silent: bool = option(False, "", "Start a silent trial of the model, for all its versions.")
    dry_run: bool = option(False, "", "Print what was understood, and stop.")

    @model_validator(mode="before")
    @classmethod
    def _set_aside(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Neither a held-out site nor the score that the model is compared with is a finding."""
        dropped = split_commas(given.get("drop", []))
        aside = [n for n in map(given.get, ("folds_by", "against")) if n and n not in dropped]
        if given.get("later_from") and str(given.get("folds")) == "0" and not given.get("folds_by"):
            raise ValueError("--later-from is a part of cross-validation, so --folds cannot be 0")
        return given | {"drop": [*dropped, *aside]} if aside else given

    @property
    def groupings(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.subgroups, self.folds_by])))

    def stored(self, **changes: Any) -> dict[str, Any]:
        """The fields of a manifest: all that shaped it, and nothing about this run or machine."""
        return typed_options(self.model_dump(exclude_none=True) | changes)


class EvaluateOptions(ReportOptions, ModelOptions):
    out: Path = option(..., "DIR", "Where to write report.html and report.json.")
    recalibrate: bool = option(False, "", "Also write a new version, recalibrated to this data.")
    name: str | None = option(None, "MODEL", "With --recalibrate: a second site's own model.")


def lasting(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """A version's options, less the period of its own files, and less any that the user gives in
    another unit."""
    options = {k: v for k, v in manifest.options.items() if k not in ("since", "until")}
    if options.get("outcome", {}).get("until", LAST_EVENT) != LAST_EVENT:
        del options["outcome"]["until"]
    return without_twins(options, given)


def without_twins(options: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A time that is given in days overrides one in hours, and the other way round."""
    for name in ("horizon", "look_back"):
        if given.keys() & (twins := {f"{name}_days", f"{name}_hours"}):
            options = {key: value for key, value in options.items() if key not in twins}
    return options


def inherited(
    manifest: Manifest,
    options: type[Options],
    given: Mapping[str, Any],
    *,
    but: Collection[str] = (),
) -> dict[str, Any]:
    """A version's options that also hold for another file, where the user gave none."""
    wanted = set(options.model_fields).difference(PER_FILE, given, but)
    return {key: value for key, value in lasting(manifest, given).items() if key in wanted}


def for_scoring(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every row is scored, and the vocabulary already knows which columns are not used."""
    own = inherited(manifest, CohortOptions, given, but=("exclude", "keep", "drop"))
    if not manifest.vocabulary.history and not any(
        map((own | dict(given)).get, ("long", "join", "since", "until"))
    ):
        own.pop("date", None)
    return own


DEFAULT_URL = "http://127.0.0.1:8000"


def _time(given: object) -> When:
    if (when := typed_time(str(given))) is None:
        raise ValueError("Write it as 2025-03-01T08:00")
    return when


_Time = Annotated[When | None, PlainValidator(_time)]


class ScoreOptions(ModelOptions):
    out: Path = option(
        ...,
        "FILE.csv",
        "Where to write the scores. A history's FILE.parquet suits meds-evaluation.",
    )
    unknown: OnUnknown = option(
        "check",
        "check|ignore",
        "By default a row gets no risk if an unknown name looks like one that would change it.",
    )


class CompareOptions(CohortOptions):
    out: Path = option(..., "DIR", "Where to write the results. Run again to resume.")
    models: Names = option([], "A,B", "Default: all. Settings follow colons: mi-net:pooling=mean.")
    bag: str | None = option(None, "COLUMN", "With a feature vector per row: the row's bag.")
    folds: Annotated[int, Field(ge=2, le=20)] = option(5, "N", "Default 5.")
    repeats: Annotated[int, Field(ge=1, le=100)] = option(1, "N", "Of the folds, reshuffled.")
    seed: Annotated[int, Field(ge=0, lt=2**28)] = option(0, "N", "Same seed and data, same result.")
    epochs: Annotated[int | None, Field(gt=0)] = option(None, "N", "For each network, at most.")
    jobs: Annotated[int | None, Field(gt=0)] = option(None, "N", "Processes. Default: one a core.")


class ReplayOptions(CohortOptions):
    url: HttpUrl = option(DEFAULT_URL, "URL", f"Default: {DEFAULT_URL}.")
    rate: Annotated[float, Field(gt=0)] = option(20, "N", "Patients a second. Default 20.")

    @model_validator(mode="before")
    @classmethod
    def _without_training(cls, given: dict[str, Any]) -> dict[str, Any]:
        """So that a model's own config serves."""
        of_fit = {f.alias or n for n, f in FitOptions.model_fields.items()} - set(cls.model_fields)
        return {key: value for key, value in given.items() if key not in of_fit}


class RunOptions(ModelOptions):
    # A run reads a history, so it has no flags for a table's columns or for a list of predictions.
    flagless: ClassVar[frozenset[str]] = frozenset(
        {
            *("label", "positive", "follow_up", "follow_up_unit", "competing", "id", "encounter"),
            *("keep", "exclude", "drop_duplicates", "join", "fill_down", "date", "until", "at"),
            *("categorical", "numeric", "symptoms", "absent", "denials", "list_separator", "long"),
            *("value", "unit", "codes", "scheduler"),
        }
    )

    url: HttpUrl = option(DEFAULT_URL, "URL", f"Default: {DEFAULT_URL}.")
    as_of: _Time = option(
        None, "TIME", "Read nothing later. A date alone takes in that whole day. Default: now."
    )
    since: _Time = option(  # Other commands select whole days.
        None, "TIME", "Make the predictions due after it. Default: since the last good cycle."
    )
    every: Annotated[float | None, Field(gt=0, le=10**6)] = option(
        None, "MINUTES", "Keep running, and read the files again each time. Default: once."
    )
    stale_hours: Annotated[float | None, Field(gt=0, le=10**7)] = option(
        None, "N", "How late the export may be. Default: judged by how often its events come."
    )
    most_missing: Annotated[float, Field(ge=0, le=1)] = option(
        0.25, "SHARE", "Of current patients, how many may lack their records. Default 0.25."
    )
    run_name: Annotated[str, Field(pattern=f"^$|{NAME_PATTERN}")] = option(
        "",
        "NAME",
        "For several exports of one model: a name for each. Each has its own "
        "patients, faults and alarms, and the list joins them.",
    )
    notify: Annotated[list[str], BeforeValidator(_one_or_more)] = option(
        [],
        "URL",
        "Where Apprise sends each alert. May repeat. Default: AMINET_NOTIFY.",
        repeat=True,
    )
    link: HttpUrl | None = option(None, "URL", "The page's address, for alerts. Default: --url.")

    @property
    def is_live(self) -> bool:
        return True

    @model_validator(mode="after")
    def _is_one_period(self) -> Self:
        if self.at or self.until:
            raise ValueError("The study says when to predict: use --since and --as-of")
        if self.scheduler:
            raise ValueError("A run works on this machine, and takes no --scheduler")
        return self
