"""The one rule that weighs an outcome's date against its prediction's horizon.

Reports are stored as they were given, and weighed whenever they are used.
"""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from typing import Literal, NamedTuple, Self

from aminet.errors import ModelError
from aminet.model.manifest import Manifest
from aminet.time import exact
from service.db.engine import Connection
from service.db.logged import Logged, documents
from service.db.outcomes import Observed

CountsAs = Literal["event", "no_event", "censored", "class", "nothing"]

_DAY = timedelta(days=1)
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


class Verdict(NamedTuple):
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
    in_stay: bool = False  # It ends at discharge, if that is sooner.

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        rule = manifest.study.outcome
        return cls(manifest.target.horizon_days, bool(rule and rule.during_stay))

    def weigh(self, observed: Observed, prediction: Logged) -> Verdict:
        return weigh(observed, prediction.as_of, self.days, in_stay=self.in_stay)


HorizonOf = Callable[[Logged], Horizon]


def weigh(
    observed: Observed, as_of: datetime, horizon: float | None, *, in_stay: bool = False
) -> Verdict:
    """What a report counts as, for a prediction at `as_of` with a horizon in days, or none.

    With `in_stay`, only an event during the stay counts: a dated false is a discharge, and final.
    """
    outcome, at, competing = observed
    if outcome is None:
        return Verdict("nothing")
    kind: CountsAs = "class" if isinstance(outcome, str) else "event" if outcome else "no_event"
    if at is None:
        return Verdict(kind, outcome, horizon if outcome is False else None)
    days, is_same_day = _days_between(as_of, at)
    if not (horizon or in_stay):
        return Verdict(kind, outcome, note=_NOT_WEIGHED if days < 0 and outcome is True else None)
    if days <= 0 and not is_same_day:
        return Verdict("nothing", note=_EARLY)
    note = _SAME_DAY if is_same_day else None
    if not horizon:
        return Verdict(kind, outcome, note=note)
    if horizon % 1 and not is_same_day and at.astimezone(UTC).time() == time.min:
        # Counted in calendar days, the next midnight would always lie past a horizon of hours.
        days, note = (at - as_of) / _DAY, _DAY_START
    if outcome is False:
        if in_stay and not competing:
            return Verdict(kind, outcome, horizon)
        if days < horizon and not competing:
            note = "It is dated before the horizon's end, so the event may still have followed."
            return Verdict("censored", None, days, note)
        return Verdict(kind, outcome, min(days, horizon))
    if days <= horizon:
        return Verdict(kind, outcome, days, note)
    if outcome is True:
        return Verdict("no_event", False, horizon, "The event came after the horizon's end.")
    return Verdict(kind, outcome, horizon, _LATE_CLASS)


def _days_between(as_of: datetime, at: datetime) -> tuple[float, bool]:
    """And whether `at` may lie on either side of `as_of`. Midnight is a date with no time."""
    as_of, at = as_of.astimezone(UTC), at.astimezone(UTC)
    if at.time() != time.min or at == as_of:
        return (exact(at) - exact(as_of)) / _DAY, False
    days = (at.date() - as_of.date()).days
    return days, days == 0


def standing(observed: Observed, prediction: Logged, horizon: Horizon) -> Observed:
    """What stands after a report. Repeating one without its date keeps the date, if it counts
    the same either way."""
    before = prediction.observed
    if observed.at or observed.outcome != before.outcome or observed.competing > before.competing:
        return observed
    old, new = (horizon.weigh(each, prediction).counts_as for each in (before, observed))
    return before if old == new else observed


def horizons(connection: Connection, stored: HorizonOf) -> HorizonOf:
    """Each prediction's horizon as it was answered, which outlasts its version's folder. Answers
    that an earlier release logged do not have it, and only the `stored` version knows of stays."""
    known: dict[tuple[str, str], Horizon] = {}

    def horizon_of(row: Logged) -> Horizon:
        if (key := (row.model, row.version)) not in known:
            answer = dict(documents(connection, "response", [row.id])).get(row.id, {})
            try:
                own = stored(row)
            except (ModelError, OSError):
                if "horizon_days" not in answer:
                    raise
                own = Horizon(None)
            known[key] = own._replace(days=answer.get("horizon_days", own.days))
        return known[key]

    return horizon_of
