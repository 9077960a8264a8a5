"""Time, with its precision, and the hospital's clock that says which instants it covers.

An instant is a count of microseconds since 1970, in UTC.

`--timezone` is the zone of dates, and of times with no offset, which are called bare. A version
stores it. It then reads its requests, outcomes, `--as-of` and `--since` by it, and its page,
worklist and scores show times in it. With no zone:

- Times that are all bare, or all with offsets: `fit`, `score` and `evaluate` need none. Nor does
  `run`, with an `--as-of` written the same way.
- Bare ones beside ones with offsets, in any file or flag: the command stops.
- A live `run` on an export that has no offsets: it stops.
- Times marked with a name, such as `CST`: the command stops. With a zone, the name must be that
  zone's at that time.
- Bare times in a file of outcomes: the import stops, if the zone could change what an outcome
  counts as.
- Bare times in a request: they are in UTC. So are dates.

An hour that happens twice is the later one, so that nothing is known too soon. The page of a
version with no zone uses the browser's.

A date counts once that day is over, or if the as-of time is that same date. From a date, time is
counted by the calendar, so daylight saving moves no day in or out of a look-back or a horizon.

Programs often save a date as its midnight. So midnight stands for the whole day:

- in a code that is always at midnight, on at least 3 days, or a file that is, on at least 2. In a
  request, for a finding that had only dates in training;
- anywhere in OMOP;
- as an outcome's time, or an as-of time. In a study with `every_hours` or `after_hours`, an as-of
  time is always a moment.

A death with no time counts from that day's last timed event, and falls within a stay that ends that
day. A birth with a two-digit year is put in the century that makes it come before the patient's
events.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from typing import Annotated, NamedTuple, Self
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from pydantic import AfterValidator

from aminet.arrays import Array
from aminet.text import similar

HOUR = 3_600_000_000
DAY = 24 * HOUR
CLOCK_SKEW = HOUR // 12  # That two machines' clocks may differ by.
NEVER = 2**61
ALWAYS = -NEVER  # The time of what has none, such as sex.
UNDATED = ALWAYS + 1  # A time that is blank. It is ALWAYS only for a code that never has one.

# As it was written: a date, a bare time, or a time with its offset.
When = date | datetime

_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


class Time(NamedTuple):
    """The first and the last instant at which something may have happened. A date spans its day."""

    start: int
    end: int

    @property
    def is_date(self) -> bool:
        return self.start < self.end


class Times(NamedTuple):
    """Many, as two arrays of one shape."""

    starts: Array
    ends: Array

    @classmethod
    def of(cls, times: Iterable[Time]) -> Self:
        return cls(*np.array(list(times), np.int64).reshape(-1, 2).T)

    @property
    def is_date(self) -> Array:
        return np.asarray(self.starts < self.ends)

    def at(self, rows: Array) -> Self:
        return type(self)(self.starts[rows], self.ends[rows])

    def have_happened(self, as_of: Time) -> Array:
        """A date counts once its day is over, or as of that same date."""
        return np.asarray((self.ends <= as_of.start) | (self.is_date & (self.ends == as_of.end)))


def wall_of(when: datetime) -> int:
    """What its own clock showed, counted as an instant is."""
    return (when.replace(tzinfo=None) - _EPOCH) // _MICROSECOND


def instant(moment: datetime) -> int:
    """Of a time with an offset."""
    return wall_of(moment) - (moment.utcoffset() or timedelta()) // _MICROSECOND


def in_utc(instant: int) -> datetime:
    return (_EPOCH + instant * _MICROSECOND).replace(tzinfo=UTC)


@cache
def _zone_names() -> dict[str, str]:
    """Not EST or MST, which have no daylight saving, though most who write them do."""
    return {name.lower(): name for name in available_timezones() if "/" in name or name == "UTC"}


def known_zone(name: str) -> str:
    if (known := _zone_names().get(name.strip().lower())) is None:
        like = next(iter(similar(name, _zone_names().values())), "America/Chicago")
        raise ValueError(f"Give a zone's IANA name, such as {like}")
    return known


ZoneName = Annotated[str, AfterValidator(known_zone)]


class Clock(NamedTuple):
    """The zone of bare times and of dates. With no name, that is UTC."""

    name: str | None = None

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.name) if self.name else UTC

    def local(self, instant: int) -> datetime:
        return in_utc(instant).astimezone(self.zone)

    def place(self, when: When | int) -> Time:
        if isinstance(when, int):
            return Time(when, when)
        if isinstance(when, datetime):
            moment = instant(when) if when.tzinfo else self._instant(wall_of(when))
            return Time(moment, moment)
        return self._day((when - _EPOCH.date()).days)

    def meant(self, when: When) -> When:
        """Programs write a date as its midnight, so an as-of time or an outcome's means that."""
        if isinstance(when, datetime) and when.time() == time.min:
            is_own = when.utcoffset() in (None, self.zone.utcoffset(when.replace(tzinfo=None)))
            return when.date() if is_own else when
        return when

    def text(self, time: Time) -> str:
        """In ISO 8601, which this clock reads back as the same."""
        return (self.local(time.end).date() if time.is_date else in_utc(time.end)).isoformat()

    def days(self, numbers: Array) -> Times:
        """The span of each date, given in days since 1970."""
        if not self.name:
            return Times(numbers * DAY, (numbers + 1) * DAY - 1)
        distinct, places = np.unique(numbers, return_inverse=True)
        return Times.of(map(self._day, distinct.tolist())).at(places)

    def day_of(self, instants: Array) -> Times:
        return self.days(self.walls(instants) // DAY)

    def instants(self, walls: Array) -> Array:
        """Of bare times, each as `wall_of` gives it."""
        return self._shifted(walls, self._instant)

    def walls(self, instants: Array) -> Array:
        """What the clock showed at each."""
        return self._shifted(instants, lambda instant: wall_of(self.local(instant)))

    def after(self, times: Times, length: Array | int) -> Array:
        """The instant that long after each start. From a date, time is counted by the calendar, so
        that daylight saving moves no day in or out of a window."""
        later = times.starts + length
        if self.name and times.is_date.any():
            return np.where(times.is_date, self.instants(self.walls(times.starts) + length), later)
        return np.asarray(later)

    def elapsed(self, times: Times, instants: Array) -> Array:
        """The reverse of `after`."""
        length = instants - times.starts
        if self.name and times.is_date.any():
            return np.where(times.is_date, self.walls(instants) - self.walls(times.starts), length)
        return np.asarray(length)

    def look_back(self, as_of: Times, days: float | None) -> Array:
        """The instant at which each look-back starts."""
        if days is None:
            return np.full(as_of.starts.shape, ALWAYS)
        return self.after(as_of, -round(days * DAY))

    def in_window(self, times: Times, as_of: Time, look_back_days: float | None) -> Array:
        """Both ends are included."""
        is_recent = times.ends >= self.look_back(Times.of([as_of]), look_back_days)
        return np.asarray(times.have_happened(as_of) & (is_recent | (times.ends == ALWAYS)))

    def ages(self, births: Array, now: Array) -> Array:
        """Completed years, by the calendar, between instants in arrays of one shape."""

        def as_number(instants: Array) -> Array:
            days = self.walls(instants).astype("datetime64[us]").astype("datetime64[D]")
            months = days.astype("datetime64[M]")
            return np.asarray(months.astype(np.int64) * 31 + (days - months).astype(np.int64))

        return np.asarray((as_number(now) - as_number(births)) // (12 * 31))

    def _readings(self, wall: int) -> list[int]:
        bare = _EPOCH + wall * _MICROSECOND
        return sorted(instant(bare.replace(tzinfo=self.zone, fold=fold)) for fold in (0, 1))

    def _instant(self, wall: int) -> int:
        """An hour that happens twice is the later one, so that nothing is known too soon."""
        return self._readings(wall)[1] if self.name else wall

    @lru_cache(2**12)  # noqa: B019  # A process has a few clocks.
    def _day(self, number: int) -> Time:
        def first(wall: int) -> int:
            """Where the clocks change at midnight, it may come twice, or not at all."""
            return next(t for t in self._readings(wall) if wall_of(self.local(t)) >= wall)

        return Time(first(number * DAY), first((number + 1) * DAY) - 1)

    def _shifted(self, times: Array, convert: Callable[[int], int]) -> Array:
        """One offset serves a whole day, unless the clocks change in it."""
        if not self.name:
            return times
        dated = times.clip(FIRST, LAST)
        days, places = np.unique(dated // DAY * DAY, return_inverse=True)
        first, last = (
            np.array([convert(wall) - wall for wall in ends.tolist()], np.int64)[places]
            for ends in (days, days + DAY - 1)
        )
        changing = first != last
        first[changing] = [convert(wall) - wall for wall in dated[changing].tolist()]
        return np.asarray(times + first * (dated == times))


FIRST, LAST = wall_of(datetime(2, 1, 1)), wall_of(datetime(9998, 12, 31))
UTC_CLOCK = Clock()
