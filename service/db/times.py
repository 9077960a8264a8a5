"""The database's edge, where a time's precision goes into one column and comes out again.

Midnight stands for a whole date there. So the moment of midnight is stored a microsecond later.
"""

from datetime import UTC, date, datetime, time

from aminet.time import UTC_CLOCK, Clock, Time, When, in_utc, instant

_MARKED = time(microsecond=1)


def stored_as_of(as_of: Time, clock: Clock) -> datetime:
    """A date is its start on the hospital's clock, so that the log sorts in order of time."""
    is_marked = not as_of.is_date and clock.local(as_of.start).time() == time.min
    return in_utc(as_of.start + is_marked)


def logged_as_of(stored: datetime, clock: Clock) -> Time:
    local = stored.astimezone(clock.zone)
    if local.time() == time.min:
        return clock.place(local.date())
    return clock.place(instant(stored) - (local.time() == _MARKED))


def stored_observed(at: When | int) -> datetime:
    """A date is its midnight in UTC, whatever the hospital's zone."""
    if isinstance(at, datetime | int):
        return stored_as_of(UTC_CLOCK.place(at), UTC_CLOCK)
    return datetime.combine(at, time.min, UTC)


def logged_observed(stored: datetime) -> date | int:
    at = logged_as_of(stored, UTC_CLOCK)
    return in_utc(at.start).date() if at.is_date else at.start
