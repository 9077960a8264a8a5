"""A request for one prediction, as every way into the service hands it over."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import orjson
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from service.db import ids
from service.inference.consultation.questions import MOST_QUESTIONS
from service.inference.encoding.encoder import MAX_STATEMENTS, Value
from service.inference.history.events import Event
from service.inference.history.sent_events import EVENT_SCHEMA, MAX_EVENTS, read_events
from service.inference.prediction import OnUnknown
from service.origins import Origin
from service.parsing.fields import MAX_NAME, MAX_TEXT, Identifier, Name, Time, is_finite, is_text


def _value(value: Any) -> Any:
    if isinstance(value, int | float):
        if is_finite(value):
            return value
        raise PydanticCustomError("finite_number", "Input should be a finite number")
    if value is None or is_text(value, MAX_TEXT):
        return value
    if isinstance(value, list) and all(is_text(item, MAX_NAME) for item in value):
        return value
    raise PydanticCustomError(
        "value_type",
        f"Input should be a number, true, false, null, or text of up to {MAX_TEXT} characters",
    )


_Names = Annotated[list[Name], Field(max_length=MAX_STATEMENTS, fail_fast=True)]
_Value = Annotated[Value, PlainValidator(_value, json_schema_input_type=Value)]
_Events = Annotated[
    list[Event],
    PlainValidator(read_events),
    WithJsonSchema({"type": "array", "items": EVENT_SCHEMA, "maxItems": MAX_EVENTS}),
]


class Patient(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    symptoms: _Names | None = Field(None, description="Symptoms that are present.")
    absent: _Names | None = Field(None, description="Symptoms that were asked about and denied.")
    values: dict[Name, _Value] | None = Field(
        None, max_length=MAX_STATEMENTS, description="Named values, or a whole row of the table."
    )
    events: _Events | None = Field(
        None, description="Dated events, for a model that was trained on a history."
    )
    model: Identifier | None = Field(None, description="Needed unless there is a default.")
    version: Identifier | None = Field(None, description="By default, the active version.")
    patient_id: Identifier | None = None
    encounter_id: Identifier | None = None
    as_of: Time | None = Field(None, description="When the findings held. By default, now.")
    effects: bool | None = Field(None, description="Add each finding's leave-one-out effect.")
    questions: int | None = Field(
        None, ge=0, le=MOST_QUESTIONS, description="How many findings to suggest asking about."
    )
    skip: _Names | None = Field(None, description="Findings that were asked and not answered.")
    unknown: OnUnknown | None = Field(
        None,
        description="By default, a request is refused if an unknown name looks like one that would "
        "change the answer. `ignore` scores without unknown names, whatever they resemble.",
    )
    origin: Literal["page", "replay", "run"] | None = Field(
        None,
        description="`page` and `replay` mark a trial or a replayed table, as not a real "
        "patient's. `run` is for `training.run`.",
    )

    @model_validator(mode="after")
    def _dated(self) -> Self:
        if self.origin == "run" and not (self.patient_id and self.as_of):
            raise PydanticCustomError("run", "The origin run needs `patient_id` and `as_of`")
        if self.events is not None and self.as_of is None:
            self.as_of = ids.now()
        return self


class Submission(NamedTuple):
    patient: Patient
    text: str  # The request's JSON, as the log keeps it.
    origin: Origin
    is_record: bool  # Whether its findings were drawn from a whole record, not named by a caller.
    identifiers: Sequence[tuple[str, str]] = ()  # The patient's other ids, each with its system.

    @classmethod
    def of(
        cls, patient: Patient, sent: dict[str, Any], origin: Origin, *, is_record: bool = False
    ) -> Self:
        """Events mean nothing without their as-of time, so the log keeps it with them."""
        if patient.events is not None and sent.get("as_of") is None:
            sent = sent | {"as_of": patient.as_of}
        text = orjson.dumps(sent, option=orjson.OPT_UTC_Z).decode()
        return cls(patient, text, origin, is_record or origin == Origin.RUN)
