"""The options of the commands that write a report."""

from service.inference.options.training import ValidationOptions
from service.parsing.errors import TableError
from service.parsing.options import option
from training.data.options import CohortOptions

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
