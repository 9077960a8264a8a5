"""Dates and times. One with no offset is in UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime

from dateutil import parser

from aminet.errors import TableError

_YEAR_FIRST = re.compile(
    r"(?=\d{8}|\d{4}[-/.]\d\d?[-/.])(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)\.?(?:[T ,]\s*(\d.*))?"
)
_MONTH_BY_NAME = re.compile(r"(?i)(?=.*[a-z]{3})(?=.*(?<![\d+])\d{4}\b)(?!\d+[-/.]\d).{8,60}")
_YEAR_LAST = re.compile(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})([T ,].*)?$")
_ORDERS = ("day first", "month first")
_UNLIKE_DAYS = datetime(2001, 1, 1), datetime(2002, 3, 3)


def aware(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def in_utc(time: datetime) -> datetime:
    """Midnight in UTC stands for a whole date. So a time with an offset that only happens to fall
    on it moves on by a microsecond, and stays a moment."""
    utc = aware(time).astimezone(UTC)
    return moment(utc) if time.utcoffset() else utc


def moment(utc: datetime) -> datetime:
    """Marked, if it falls on midnight, as a moment and not a whole date."""
    return utc.replace(microsecond=1) if utc.time() == datetime.min.time() else utc


def exact(utc: datetime) -> datetime:
    """Without the mark of `moment`, for arithmetic."""
    return utc.replace(microsecond=0) if utc == moment(_midnight(utc)) else utc


def _midnight(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def iso_time(text: str) -> datetime:
    """As programs write one. Raises ValueError."""
    return aware(datetime.fromisoformat(text))


def shown_order(cells: Iterable[str | None]) -> str | None:
    """A format for dates such as 14/03/2025, if a day over 12 shows which part comes first."""
    parts = [found for cell in cells if cell and (found := _YEAR_LAST.fullmatch(cell.strip()))]
    orders = [
        order for part, order in enumerate(_ORDERS, 1) if any(int(f[part]) > 12 for f in parts)
    ]
    return orders[0] if len(orders) == 1 else None


def typed_time(text: str, date_format: str | None = None) -> datetime | None:
    """As a table has one. With no format, the year must come first or the month must be a word:
    01/02/2024 has two meanings."""
    if date_format in _ORDERS:
        order = r"\3-\2-\1\4" if date_format == _ORDERS[0] else r"\3-\1-\2\4"
        return typed_time(_YEAR_LAST.sub(order, text))
    try:
        if date_format:
            return aware(datetime.strptime(text, date_format))
        return iso_time(text)
    except ValueError:
        return None if date_format else _unambiguous(text)


def _unambiguous(text: str) -> datetime | None:
    # dateutil reads UTC+2 as POSIX does, as two hours behind.
    text = re.sub(r"(UTC|GMT)(?=[+-])", "", re.sub("[年月]", "-", text).replace("日", ""))
    try:
        if parts := _YEAR_FIRST.fullmatch(text):
            day = date(*map(int, parts.groups()[:3]))
            text = f"{day} {parts[4] or ''}"
        elif not _MONTH_BY_NAME.fullmatch(text):
            return None
        # A part that the text lacks would come from the default. A zone's name alone is no offset.
        first, second = (
            parser.parse(text, default=default, tzinfos=lambda _, offset: offset)
            for default in _UNLIKE_DAYS
        )
        return aware(first) if first == second else None
    except (ValueError, OverflowError):
        return None


def unsure_date(place: str, cell: str, column: str) -> TableError:
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return TableError(
            f"{place}: {cell!r} in {column!r} looks like a spreadsheet's day number. Format the "
            "column as dates, and save it again."
        )
    return TableError(
        f"{place}: cannot be sure of the date {cell!r} in {column!r}. Give its form with "
        "--date-format, such as %d/%m/%Y."
    )
