"""The kinds of field that JSON requests share."""

import math
from datetime import datetime
from typing import Annotated, Any, TypeGuard

from pydantic import Field, PlainValidator, StringConstraints, WithJsonSchema
from pydantic_core import PydanticCustomError

from service.parsing.dates import in_utc, iso_time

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


def _time(value: Any) -> datetime:
    try:
        time = iso_time(value)
        if 1900 <= time.year < 3000:
            return in_utc(time)
    except (TypeError, ValueError):
        pass
    raise PydanticCustomError("time", "Input should be an ISO 8601 time, like 2026-03-01T09:30:00Z")


Time = Annotated[
    datetime, PlainValidator(_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
