"""Dated events: as a request gives them, and as the columns that every source becomes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.codes import BIRTH, birth_or_death
from aminet.dates import iso_time, last_day, mid_span
from aminet.errors import RefusalError
from aminet.fields import MAX_TEXT, is_finite, is_text
from aminet.time import ALWAYS, UNDATED, Time, Times, When

Label = tuple[str, str | None, str | None]  # An event's code, text and unit.


class Event(NamedTuple):
    time: When | int  # As it was written, or else an instant, such as `ALWAYS`.
    code: str  # `system|code`, or any text.
    value: float | str | bool | None = None  # False is a denial.
    unit: str | None = None


class Late(NamedTuple):
    """Instants by event, for events that may be known after their time, or be taken back."""

    taken: Array  # This gives their order.
    aged_from: Array  # It must lie in the look-back.
    until: Array

    def at(self, rows: Array) -> "Late":
        return Late(*(column[rows] for column in self))


class Events(NamedTuple):
    """The events of several patients, as columns."""

    patients: Array
    times: Times  # From the earliest that each can have happened to when it was surely known.
    numbers: Array  # NaN where there is none.
    label_ids: Array
    labels: Sequence[Label]
    late: Late | None = None

    @classmethod
    def of(cls, events: Sequence[Event], times: Iterable[Time]) -> "Events":
        """Of one patient."""
        labels: dict[Label, int] = {}
        numbers, label_ids = [], []
        for _, code, value, unit in events:
            number, word = split_value(value)
            label_ids.append(labels.setdefault((code, word, unit), len(labels)))
            numbers.append(number)
        columns = np.array(numbers, np.float64), np.array(label_ids, np.int64)
        return cls(np.zeros(len(events), np.int64), Times.of(times), *columns, list(labels))


def split_value(value: float | str | bool | None) -> tuple[float | None, str | None]:
    """As a number, or as text."""
    word = ("yes" if value else "no") if isinstance(value, bool) else value
    return (None, word) if isinstance(word, str) else (word, None)


MAX_EVENTS = 100_000
MAX_CODE = 1000  # With its system, which is a URL.
EVENT_SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "required": ["code"],
    "properties": {
        "time": {
            "type": ["string", "null"],
            "description": "An ISO 8601 date or time. Without this field, the event is always "
            "true. With null it is left out, unless its code had no time in training.",
        },
        "code": {
            "type": "string",
            "minLength": 1,
            "maxLength": MAX_CODE,
            "description": "As in training, or a name such as `Creatinine`, without a summary.",
        },
        "value": {
            "type": ["number", "string", "boolean", "null"],
            "description": "False, 0 or a negative result means that a condition is not present.",
        },
        "unit": {
            "type": ["string", "null"],
            "maxLength": MAX_CODE,
            "description": "The number is converted from it. With none, it is in the model's unit.",
        },
    },
}
_FIELDS = frozenset(Event._fields)


def read_events(sent: Any) -> list[Event]:
    """Refuses at the first fault, with its place. An `Event` is taken as it is."""
    if not isinstance(sent, list):
        raise _fault("events", "Input should be a list of events")
    if len(sent) > MAX_EVENTS:
        raise RefusalError(
            "too_many_findings",
            f"Send at most {MAX_EVENTS:,} events. Leave out those before the model's look-back.",
        )
    events = []
    for index, each in enumerate(sent):
        events.append(each if isinstance(each, Event) else _event(each, index))
    return events


def _event(sent: Any, index: int) -> Event:
    if not isinstance(sent, Mapping):
        raise _fault(f"events.{index}", "Input should be a JSON object, with each field once")
    if not _FIELDS.issuperset(sent):
        name = next(str(name) for name in sent if name not in _FIELDS)[:60]
        name = name.encode(errors="replace").decode().replace("\0", "?")
        raise _fault(f"events.{index}.{name}", "An event has only time, code, value and unit")
    when, code, value, unit = map(sent.get, Event._fields)
    if isinstance(code, str):
        code = birth_or_death(code) or code
    # An event that has no `time` field is meant to hold always. A null is a gap in a record.
    blank = UNDATED if "time" in sent else ALWAYS
    if (time := blank if when is None else _time(when, is_birth=code == BIRTH)) is None:
        example = "2026-03-01 or 2026-03-01T09:30:00Z"
        raise _fault(f"events.{index}.time", f"Input should be an ISO 8601 time, like {example}")
    if not (is_text(code, MAX_CODE) and code.strip()):
        raise _fault(f"events.{index}.code", f"Input should be text of 1 to {MAX_CODE} characters")
    if not (value is None or is_finite(value) or is_text(value, MAX_TEXT)):
        kinds = f"a finite number, true, false, null, or text of up to {MAX_TEXT} characters"
        raise _fault(f"events.{index}.value", f"Input should be {kinds}")
    if not (unit is None or is_text(unit, MAX_CODE)):
        raise _fault(f"events.{index}.unit", f"Input should be text of up to {MAX_CODE} characters")
    return Event(time, code, value, unit)


def _time(sent: Any, *, is_birth: bool) -> When | None:
    text = sent.isoformat() if isinstance(sent, date) else sent
    if not isinstance(text, str):
        return None
    return iso_time(mid_span(text) if is_birth else text) or last_day(text)


def _fault(field: str, message: str) -> RefusalError:
    errors = [{"field": field, "message": message}]
    return RefusalError("invalid_request", f"{field}: {message}.", errors=errors)
