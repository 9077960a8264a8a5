"""The options of every command that reads a cohort."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from service.inference.history.study import Study
from service.inference.options.reading import ReadingOptions
from service.parsing.options import option


def _one_or_more(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given] * (given is not None)


class CohortOptions(Study, ReadingOptions):
    at: Annotated[list[Path], BeforeValidator(_one_or_more)] = option(
        [],
        "FILE",
        "For a history: a row for each prediction. A folder of parts too. May repeat.",
        repeat=True,
    )
    scheduler: str | None = option(None, "ADDRESS", "Of a Dask cluster, such as tcp://HOST:8786.")

    @property
    def reads_history(self) -> bool:
        return bool(self.at or self.events) or self.needs_history

    @property
    def breakdowns(self) -> list[str]:
        """The columns that are read for a report's sake, even if they are no findings."""
        return []
