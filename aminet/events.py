"""A dated event, as every form of history gives it, and the times and codes that they share.

A time is in microseconds since 1970, in UTC. A date with no time is its last microsecond,
since the event may have come at any hour of it. An as-of time of midnight means that whole date.
The moment of midnight is one microsecond later.
"""

import calendar
import math
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, NamedTuple, TypeGuard

import numpy as np
from pydantic import Field, PlainValidator, StringConstraints, WithJsonSchema
from pydantic_core import PydanticCustomError

from aminet.arrays import Array
from aminet.errors import RefusalError
from aminet.time import aware, in_utc, iso_time, typed_time

HOUR = 3_600_000_000
DAY = 24 * HOUR
ALWAYS = -(2**62)  # The time of what has none, such as sex.
UNDATED = ALWAYS + 1  # A time that is blank. It is ALWAYS only for a code that never has one.
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
GENDER = "http://hl7.org/fhir/administrative-gender"
# By their names in OMOP and MEDS, in the order in which one of several codings is preferred.
SYSTEMS = {
    "LOINC": "http://loinc.org",
    "SNOMED": "http://snomed.info/sct",
    "RxNorm": "http://www.nlm.nih.gov/research/umls/rxnorm",
    "CVX": "http://hl7.org/fhir/sid/cvx",
    "ICD10CM": "http://hl7.org/fhir/sid/icd-10-cm",
    "ICD10": "http://hl7.org/fhir/sid/icd-10",
    "ICD9CM": "http://hl7.org/fhir/sid/icd-9-cm",
    "CPT4": "http://www.ama-assn.org/go/cpt",
    "NDC": "http://hl7.org/fhir/sid/ndc",
    "ATC": "http://www.whocc.no/atc",
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SYSTEMS = {name.casefold(): system for name, system in SYSTEMS.items()}
_GENDER = re.compile(r"(?:gender|sex)/+(?:(f)(?:emale)?|(m)(?:ale)?)", re.IGNORECASE)
# MEDS lets a source qualify these codes, and its first versions used SNOMED's.
_VITAL = re.compile(rf"({BIRTH}(?://.*)?|SNOMED/+184099003)|{DEATH}(?://.*)?|SNOMED/+419620001")
_CLOCK = re.compile(r"\d:\d|\dT\d|\d ?[ap]\.?m\b|^\d{8}\d+", re.IGNORECASE)


class Event(NamedTuple):
    time: int
    code: str  # `system|code`, or any text.
    value: float | str | bool | None = None  # False is a denial.
    unit: str | None = None


def instant(moment: datetime) -> int:
    return (aware(moment) - _EPOCH) // timedelta(microseconds=1)


def exact(as_of: Array | int) -> Array:
    """An as-of time on the clock, without the microsecond that marks a moment."""
    return np.asarray(as_of - (as_of % DAY == 1))


def look_back_start(as_of: Array | int, days: float | None) -> Array:
    return np.full(np.shape(as_of), ALWAYS) if days is None else exact(as_of) - round(days * DAY)


def end_of(day: date) -> int:
    return instant(datetime.combine(day, time.max))


def moment_of(when: int) -> datetime:
    return _EPOCH + timedelta(microseconds=when)


def time_text(when: int) -> str | None:
    """What `event_time` reads back as the same."""
    if when == ALWAYS:
        return None
    return (moment_of(when).date() if (when + 1) % DAY == 0 else moment_of(when)).isoformat()


def event_time(text: str, date_format: str | None = None) -> int | None:
    """None if it cannot be read. A year or a month alone is its last day."""
    if partial := re.fullmatch(r"(1[89]\d\d|2\d{3})(?:-(0[1-9]|1[0-2]))?", text):
        year, month = int(partial[1]), int(partial[2] or 12)
        return end_of(date(year, month, calendar.monthrange(year, month)[1]))
    moment = typed_time(text, date_format) or typed_time(text)
    if not (moment and 1 < moment.year < 9999):
        return None
    has_clock = moment.time() != time.min or _CLOCK.search(text)
    return instant(moment) if has_clock else end_of(moment.date())


def mid_span(born: str) -> str:
    """A date of birth, with a bare year or month at its midpoint, so that age has no bias."""
    if found := re.fullmatch(r"\d{4}(-\d\d)?", born.strip()):
        return found[0] + ("-15" if found[1] else "-07-01")
    return born


def no_time(sent: Mapping[str, Any]) -> int:
    """An event that has no `time` field is meant to hold always. A null is a gap in a record."""
    return UNDATED if "time" in sent else ALWAYS


def event_of(sent: Mapping[str, Any]) -> Event:
    """From a request's JSON."""
    when, value = sent.get("time"), sent.get("value")
    text = when if when is None or isinstance(when, str) else when.isoformat()
    code = birth_or_death(sent["code"]) or sent["code"]
    at = no_time(sent) if text is None else event_time(mid_span(text) if code == BIRTH else text)
    if at is None:
        raise RefusalError("invalid_request", "An event's `time` is an ISO 8601 date or time.")
    return Event(at, code, value, sent.get("unit"))


def start_of(times: Array) -> Array:
    """A date with no time as its first instant, which is what such an as-of time means."""
    return np.where((times + 1) % DAY == 0, times + 1 - DAY, times)


def has_happened(times: Array, as_of: Array | int) -> Array:
    """A date with no time counts once its day is over, or as of that same date."""
    return np.asarray((times <= as_of) | ((as_of % DAY == 0) & (times == as_of + DAY - 1)))


def in_window(times: Array, as_of: Array | int, look_back_days: float | None) -> Array:
    """Both ends are included."""
    is_recent = times >= look_back_start(as_of, look_back_days)
    return np.asarray(has_happened(times, as_of) & (is_recent | (times == ALWAYS)))


def age_in_years(births: Array, now: Array) -> Array:
    """Completed years, by the calendar. `births` and `now` are times, in arrays of one shape."""

    def as_number(times: Array) -> Array:
        days = times.astype("datetime64[us]").astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        return np.asarray(months.astype(np.int64) * 31 + (days - months).astype(np.int64))

    return np.asarray((as_number(now) - as_number(start_of(births))) // (12 * 31))


def birth_or_death(code: str) -> str | None:
    """`BIRTH` or `DEATH`, if the code is one of MEDS's ways to write it."""
    found = _VITAL.fullmatch(code.strip())
    return (BIRTH if found[1] else DEATH) if found else None


def canonical(code: str) -> str:
    """`LOINC/2160-0` and `GENDER//F`, as MEDS has them, in FHIR's spelling."""
    code = birth_or_death(code) or code.strip()
    if gender := _GENDER.fullmatch(code):
        return f"{GENDER}|{'female' if gender[1] else 'male'}"
    name, _, rest = code.partition("/")
    system = _SYSTEMS.get(name.casefold())
    return f"{system}|{rest.lstrip('/')}" if system and rest else code


MAX_NAME = 256
MAX_TEXT = 10_000

# PostgreSQL cannot store NUL. A lone surrogate fails any constraint, so it is refused here too.
Name = Annotated[str, StringConstraints(max_length=MAX_NAME, pattern=r"^[^\x00]*$")]
Identifier = Annotated[Name, Field(min_length=1)]


def is_text(value: object, longest: int) -> TypeGuard[str]:
    if not isinstance(value, str) or len(value) > longest or "\0" in value:
        return False
    return value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value)


def is_finite(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return isinstance(value, float) and math.isfinite(value)


def _field_time(value: Any) -> datetime:
    try:
        time = iso_time(value)
        if 1900 <= time.year < 3000:
            return in_utc(time)
    except (TypeError, ValueError):
        pass
    raise PydanticCustomError("time", "Input should be an ISO 8601 time, like 2026-03-01T09:30:00Z")


Time = Annotated[
    datetime, PlainValidator(_field_time), WithJsonSchema({"type": "string", "format": "date-time"})
]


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
