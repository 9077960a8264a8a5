"""The kinds of field that JSON requests share."""

import math
from datetime import datetime
from typing import Annotated, Any, TypeGuard

from pydantic import Field, PlainValidator, StringConstraints, WithJsonSchema
from pydantic_core import PydanticCustomError

from aminet.dates import iso_time
from aminet.time import UTC_CLOCK, When, in_utc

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


def _time(value: Any) -> When:
    when = iso_time(value) if isinstance(value, str) else None
    if when and 1900 <= when.year < 3000:
        return when
    raise PydanticCustomError("time", "Input should be an ISO 8601 time, like 2026-03-01T09:30:00Z")


_AS_TEXT = WithJsonSchema({"type": "string", "format": "date-time"})
# As it was written. Only a model's clock can say which instant that is.
IsoTime = Annotated[When, PlainValidator(_time), _AS_TEXT]


# Of the service's own clock, so one with no offset is in UTC.
UtcTime = Annotated[
    datetime, PlainValidator(lambda sent: in_utc(UTC_CLOCK.place(_time(sent)).start)), _AS_TEXT
]
