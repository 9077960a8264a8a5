"""The options of the commands that make no version."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, HttpUrl

from service.parsing.options import Names, option
from training.data.options import CohortOptions
from training.pipeline.options import ModelOptions


class ScoreOptions(ModelOptions):
    out: Path = option(
        ...,
        "FILE.csv",
        "Where to write the scores. A history's FILE.parquet suits meds-evaluation.",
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
    url: HttpUrl = option("http://127.0.0.1:8000", "URL", "Default: http://127.0.0.1:8000.")
    rate: Annotated[float, Field(gt=0)] = option(20, "N", "Patients a second. Default 20.")
