"""The options of the commands that make no version."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, HttpUrl, model_validator

from service.inference.history.events import event_time
from service.inference.prediction import OnUnknown
from service.parsing.options import Names, option
from training.data.options import CohortOptions
from training.pipeline.options import ModelOptions

DEFAULT_URL = "http://127.0.0.1:8000"


def _time(given: object) -> int:
    if (time := event_time(str(given))) is None:
        raise ValueError("Write it as 2025-03-01T08:00, in UTC or with an offset")
    return time


_Time = Annotated[int | None, BeforeValidator(_time)]  # As an event's.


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
    as_of: _Time = option(None, "TIME", "Read nothing later. Default: now.")
    since: _Time = option(  # type: ignore[assignment]  # Other commands select whole days.
        None, "TIME", "Make the predictions due after it. Default: each current patient's latest."
    )
    every: Annotated[float | None, Field(gt=0, le=10**6)] = option(
        None, "MINUTES", "Keep running, and read the files again each time. Default: once."
    )
    stale_hours: Annotated[float | None, Field(gt=0, le=10**7)] = option(
        None, "N", "An export with no event for so long is stale. Default: 6 if hourly, else 96."
    )
    most_missing: Annotated[float, Field(ge=0, le=1)] = option(
        0.25, "SHARE", "Of current patients, how many may lack recent events. Default 0.25."
    )

    @model_validator(mode="after")
    def _is_one_period(self) -> Self:
        if self.at or self.until:
            raise ValueError("The study says when to predict: use --since and --as-of")
        if self.scheduler:
            raise ValueError("A run works on this machine, and takes no --scheduler")
        return self
