"""Dates and times as people and programs write them. Reading one adds no zone and no hour."""

import calendar
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time

from dateutil import parser

from aminet.errors import TableError
from aminet.time import UTC_CLOCK, Clock, When

_YEAR_FIRST = re.compile(
    r"(?=\d{8}|\d{4}[-/.]\d\d?[-/.])(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)\.?(?:[T ,]\s*(\d.*))?"
)
_MONTH_BY_NAME = re.compile(r"(?i)(?=.*[a-z]{3})(?=.*(?<![\d+])\d{4}\b)(?!\d+[-/.]\d).{8,60}")
_YEAR_LAST = re.compile(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})([T ,].*)?$")
_ORDERS = ("day first", "month first")
_UNLIKE_DAYS = datetime(2001, 1, 1), datetime(2002, 3, 3)
_YEAR_OR_MONTH = re.compile(r"(1[89]\d\d|2\d{3})(?:-(0[1-9]|1[0-2]))?")
_HOUR = re.compile(r"\d:\d|\dT\d|\d ?[ap]\.?m\b|^\d{8}\d+", re.IGNORECASE)
# An abbreviation after a time with no offset, such as CST.
_ZONE_NAME = re.compile(
    r"(\d:\d\d(?::[\d.]+)?(?: ?[AP]M)?) ?\(?(?!AM|PM|UTC|GMT)([A-Z]{2,5})\b\)?(?![-+ ]\d\d?\b)"
)


def _as_written(read: datetime, text: str) -> When | None:
    if not 1 < read.year < 9999:  # These stand for "never", and have no room for an offset.
        return None
    return read if read.time() != time.min or _HOUR.search(text) else read.date()


def iso_time(text: str) -> When | None:
    try:
        return _as_written(datetime.fromisoformat(text), text)
    except ValueError:
        return None


def last_day(text: str) -> date | None:
    """Of a year or a month alone, which is when an event in it has surely happened."""
    if not (found := _YEAR_OR_MONTH.fullmatch(text)):
        return None
    year, month = int(found[1]), int(found[2] or 12)
    return date(year, month, calendar.monthrange(year, month)[1])


def mid_span(born: str) -> str:
    """A date of birth, with a bare year or month at its midpoint, so that age has no bias."""
    if found := re.fullmatch(r"\d{4}(-\d\d)?", born.strip()):
        return found[0] + ("-15" if found[1] else "-07-01")
    return born


def shown_order(cells: Iterable[str | None]) -> str | None:
    """A format for dates such as 14/03/2025, if a day over 12 shows which part comes first."""
    parts = [found for cell in cells if cell and (found := _YEAR_LAST.fullmatch(cell.strip()))]
    orders = [
        order for part, order in enumerate(_ORDERS, 1) if any(int(f[part]) > 12 for f in parts)
    ]
    return orders[0] if len(orders) == 1 else None


def typed_time(text: str, date_format: str | None = None, clock: Clock = UTC_CLOCK) -> When | None:
    """As a table has one. With no format, the year must come first or the month must be a word:
    01/02/2024 has two meanings. A zone's abbreviation must be one of the `clock`'s."""
    if named := _ZONE_NAME.search(text):
        bare_format = date_format and re.sub(rf" ?\(?(%Z|{named[2]})\)?", "", date_format)
        bare = typed_time(_ZONE_NAME.sub(r"\1", text), bare_format)
        if isinstance(bare, datetime) and not bare.tzinfo:
            return _in_named_zone(bare, named[2], clock)
    if date_format in _ORDERS:
        order = r"\3-\2-\1\4" if date_format == _ORDERS[0] else r"\3-\1-\2\4"
        return typed_time(_YEAR_LAST.sub(order, text))
    if not date_format:
        return iso_time(text) or _unambiguous(text)
    try:
        read = datetime.strptime(text, date_format)
    except ValueError:
        return None
    return _as_written(read.replace(tzinfo=UTC) if "%Z" in date_format else read, text)


def _in_named_zone(bare: datetime, name: str, clock: Clock) -> datetime:
    for fold in (1, 0):
        if (placed := bare.replace(tzinfo=clock.zone, fold=fold)).tzname() == name:
            return placed
    then = f"{clock.name} was then on {placed.tzname()}" if clock.name else "zones share such names"
    raise TableError(
        f"A time is marked {name}, but {then}. Name the zone of these records with --timezone, "
        "such as America/Chicago."
    )


def _unambiguous(text: str) -> When | None:
    # dateutil reads UTC+2 as POSIX does, as two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", re.sub("[年月]", "-", text).replace("日", ""))
    try:
        if parts := _YEAR_FIRST.fullmatch(text):
            day = date(*map(int, parts.groups()[:3]))
            text = f"{day} {parts[4] or ''}"
        elif not _MONTH_BY_NAME.fullmatch(text):
            return None
        # A part that the text lacks would come from the default.
        first, second = (parser.parse(text, default=day, tzinfos=_offset) for day in _UNLIKE_DAYS)
        return _as_written(first, text) if first == second else None
    except (ValueError, OverflowError):
        return None


def _offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError("A zone's name alone is no offset.")
    return seconds


def unsure_date(place: str, cell: str, column: str) -> TableError:
    advice = "Give its form with --date-format, such as %d/%m/%Y."
    if re.fullmatch(r"-?\d{1,7}([.,]\d+)?", cell):
        advice = (
            "If it is a spreadsheet's day number, format the column as dates and save it again. If "
            "times are counted from each patient's own origin, give time_unit under [events]."
        )
    return TableError(f"{place}: cannot be sure of the date {cell!r} in {column!r}. {advice}")
