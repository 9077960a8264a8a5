"""The `events` of a request: checked, and read as `Event`s."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from service.errors import RefusalError
from service.inference.history.events import (
    BIRTH,
    Event,
    birth_or_death,
    event_time,
    mid_span,
    no_time,
)
from service.parsing.fields import MAX_TEXT, is_finite, is_text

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
        "code": {"type": "string", "minLength": 1, "maxLength": MAX_CODE},
        "value": {"type": ["number", "string", "boolean", "null"]},
        "unit": {"type": ["string", "null"], "maxLength": MAX_CODE},
    },
}
_FIELDS = frozenset(Event._fields)
_YEAR_OR_MONTH = re.compile(r"(1[89]|2\d)\d\d(-(0[1-9]|1[0-2]))?")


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
    if code == BIRTH and isinstance(when, str):
        when = mid_span(when)
    if (time := no_time(sent) if when is None else _time(when)) is None:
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


def _time(when: Any) -> int | None:
    text = when.isoformat() if isinstance(when, date) else when
    try:
        if not _YEAR_OR_MONTH.fullmatch(text):
            datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return None
    return event_time(text)


def _fault(field: str, message: str) -> RefusalError:
    errors = [{"field": field, "message": message}]
    return RefusalError("invalid_request", f"{field}: {message}.", errors=errors)
