"""How often results came in training, by which a run tells a quiet ward from a frozen export."""

from aminet.findings.vocabulary import Stored
from aminet.time import HOUR


class Arrivals(Stored):
    """Of one concept's events."""

    source: str  # The file or table that had most of them.
    per_day: float  # For a typical patient in a stay. 0 if the study is not made during stays.
    only_in_stays: bool  # Then a patient who is charted is in one.


class Pace(Stored):
    concepts: dict[str, Arrivals]
    stay_events_per_day: float  # Starts and ends, for one patient in a stay.
    # The age that a prediction's newest result hardly ever passed. None if many had no result.
    usual_age_hours: float | None
    # Ages in days, each with the share of predictions that had an older event before their stay.
    reach: list[tuple[float, float]]

    def is_old(self, age: float) -> bool:
        """Of a prediction's newest result, in microseconds."""
        return self.usual_age_hours is not None and age > self.usual_age_hours * HOUR
