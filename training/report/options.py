"""The options of the commands that write a report."""

from service.inference.options.training import ValidationOptions
from service.parsing.options import option
from training.data.options import CohortOptions


class ReportOptions(ValidationOptions, CohortOptions):
    source: str | None = option(None, "TEXT", "Where the data came from, and its licence.")
    promote: bool = option(False, "", "Make the new version the active one.")

    @property
    def breakdowns(self) -> list[str]:
        return self.subgroups
