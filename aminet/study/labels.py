"""The label at a horizon: did the event come within it, and is that known?

A study's records, a table's follow-up and a report to the service are all decided by `at_horizon`.
"""

from datetime import datetime, time
from typing import Any, Literal, NamedTuple

from aminet.time import DAY, UTC_CLOCK, Clock, Time, When

CENSORED, EVENT, COMPETING = 0, 1, 2  # How follow-up ends.

CountsAs = Literal["event", "no_event", "censored", "class", "nothing"]
_EARLY = "It is dated at or before the prediction's as-of time, so it is not its outcome."
_LATE_CLASS = "It is dated after the horizon's end, and still counts."
_SAME_DAY = (
    "It is dated on the prediction's day, with no time, and is taken to have come after the "
    "prediction. If it came before, give its time."
)
_DAY_START = (
    "It has no time, and is taken to have come at the start of its day. The horizon is in hours, "
    "so give its time."
)
_NOT_WEIGHED = (
    "It is dated before the prediction. It counts, as the model has no horizon and so speaks of "
    "the present."
)


def at_horizon(days: Any, ends: Any, horizon: float) -> tuple[Any, Any]:
    """Whether the event came within the horizon, and whether that is known, where follow-up
    `ends` after so many `days`. Both may be numbers, arrays or a data frame's expressions."""
    return (ends == EVENT) & (days <= horizon), (ends != CENSORED) | (days >= horizon)


class Observed(NamedTuple):
    outcome: bool | str | None  # None withdraws an outcome.
    at: When | int | None = None  # An instant is a moment, even at midnight.
    competing: bool = False  # The outcome is false, as something ruled the event out.


class HorizonLabel(NamedTuple):
    counts_as: CountsAs
    outcome: bool | str | None = None  # Within the horizon.
    days: float | None = None  # Of follow-up, at most the horizon. None for an undated event.
    note: str | None = None

    @property
    def is_late_class(self) -> bool:
        return self.note == _LATE_CLASS


class Horizon(NamedTuple):
    """Until when a version's event counts."""

    days: float | None
    in_stay: bool = False  # It ends at discharge, if that is sooner: a dated false is final.
    clock: Clock = UTC_CLOCK

    def label(self, observed: Observed, as_of: Time) -> HorizonLabel:
        """What a report counts as, for a prediction at `as_of`."""
        (outcome, at, competing), horizon = observed, self.days
        if outcome is None:
            return HorizonLabel("nothing")
        kind: CountsAs = "class" if isinstance(outcome, str) else "event" if outcome else "no_event"
        if at is None:
            return HorizonLabel(kind, outcome, horizon if outcome is False else None)
        days, note = self._days_to(at, as_of)
        if not (horizon or self.in_stay):
            note = _NOT_WEIGHED if days < 0 and outcome is True else None
            return HorizonLabel(kind, outcome, note=note)
        if days <= 0 and note != _SAME_DAY:
            return HorizonLabel("nothing", note=_EARLY)
        if not horizon:
            return HorizonLabel(kind, outcome, note=note)
        if outcome is False and self.in_stay and not competing:
            return HorizonLabel(kind, outcome, horizon)
        ends = COMPETING if competing else CENSORED if outcome is False else EVENT
        is_event, is_known = at_horizon(days, ends, horizon)
        if is_event:
            return HorizonLabel(kind, outcome, days, note)
        if not is_known:
            note = "It is dated before the horizon's end, so the event may still have followed."
            return HorizonLabel("censored", None, days, note)
        if outcome is True:
            return HorizonLabel(
                "no_event", False, horizon, "The event came after the horizon's end."
            )
        return HorizonLabel(kind, outcome, min(days, horizon), _LATE_CLASS if outcome else None)

    def _days_to(self, at: When | int, as_of: Time) -> tuple[float, str | None]:
        """With a note, where a date leaves that in doubt."""
        start = self.clock.place(at).start
        elapsed, first, last = (
            (start - as_of.start) / DAY,
            *map(self.clock.local, (as_of.start, start)),
        )
        days = (last.date() - first.date()).days
        if isinstance(at, datetime | int):
            return days if as_of.is_date and last.time() == time.min else elapsed, None
        if days == 0 and not as_of.is_date:
            return 0, _SAME_DAY
        # Counted in calendar days, the next midnight would always lie past a horizon of hours.
        return (elapsed, _DAY_START) if (self.days or 0) % 1 else (days, None)
