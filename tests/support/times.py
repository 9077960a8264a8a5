"""Times as tests write and read them, in UTC."""

from datetime import datetime

from aminet.study.labels import Horizon
from aminet.time import ALWAYS, UTC_CLOCK, Time
from service.outcomes.reports import placed


def utc(text):
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC_CLOCK.zone)


def time_text(when):
    time = when if isinstance(when, Time) else UTC_CLOCK.place(when)
    return None if time.end == ALWAYS else UTC_CLOCK.text(time)


def times_in(events, *columns):
    return [time_text(Time(*row)) for row in events[columns or ("start", "time")].iter_rows()]


def weigh(observed, as_of, days):
    """As the service does, for a report and an as-of time that a caller wrote."""
    observed = observed._replace(at=observed.at and placed(observed.at, UTC_CLOCK))
    return Horizon(days).label(observed, UTC_CLOCK.place(UTC_CLOCK.meant(as_of)))
