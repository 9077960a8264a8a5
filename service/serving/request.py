"""A request as every way into the service hands it over, and its answer as it is sent.

A finding is a symptom that is present, a symptom that was asked about and denied, or a named value.
The model sees a patient as a bag of findings. Their order means nothing, none repeats, and nothing
missing is imputed.

Every field is optional, but the model must know at least one of the findings, unless you ask for
`questions`. A misspelt field is refused.

Names match whatever their letter case, spacing or Unicode form. `_` may stand for a space, and a
closing full stop is ignored. A model's aliases match in the same way. A misspelt name is never
corrected: it comes back in `unknown`, with suggestions.

Values are read like this:

- Yes, true and 1 mean present. No, false and 0 mean absent. Null, `""` and `?` mean not recorded.
- A number may be text: `"77"`, `"4,7"`, or `"<0.5"`, which is read as 0.5. It may end in a unit, as
  in `"101 F"`, and is then converted. A unit that does not convert is refused, and so is the
  ambiguous `"1,234"`.
- Codes are text, so `"042"` is not `"42"`.

If the model knows a symptom only as present, denying it changes nothing.

Events become findings as of `as_of`, exactly as in training. So send the whole record, and let the
model choose from it. A model that was trained on a table refuses them.

- An event counts if it falls between the start of the look-back and `as_of`, both included. Other
  events change nothing, except that an earlier `MEDS_BIRTH` gives the age.
- The start of a stay counts however long ago it was, as does any finding with `lasts` in the
  vocabulary. Always send them. The time in the stay runs from the latest start. With no start, the
  answer has a `missing_value` warning.
- A date with no time counts once that day is over, or if `as_of` is that same date.
- You may send `symptoms`, `absent` and `values` beside `events`, or in place of them. If they
  contradict the events, the request is refused.
- If an event is invalid, the error names the first one by its index and field, as in
  `events.12.time`.
- `unknown` lists up to 100 codes in the look-back that the model lacks. The warning `many_unknown`
  counts the rest.
- The log keeps every event that was sent. If the request had no `as_of`, the logged `request` gains
  the one that was used.
"""

from collections.abc import Sequence
from datetime import datetime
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

from aminet.errors import RefusalError
from aminet.events import EVENT_SCHEMA, MAX_EVENTS, Event, read_events
from aminet.fields import MAX_NAME, MAX_TEXT, Identifier, IsoTime, Name, UtcTime, is_finite, is_text
from aminet.findings.encoder import MAX_STATEMENTS, Value
from aminet.findings.prediction import OnUnknown, SentPrediction
from aminet.model.questions import MOST_QUESTIONS
from aminet.origins import Origin
from service.db import ids
from service.db.log import Replay, Retry, StoredResult, read_response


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


class RunDetails(BaseModel):
    """What `training.run` knows of a prediction's results."""

    model_config = ConfigDict(extra="forbid", strict=True)

    interim: bool = Field(False, description="Made for a new result. It counts in no accuracy.")
    basis: str | None = Field(None, pattern=r"^\w{1,32}$", description="Their checksum.")
    is_blind: bool = Field(False, description="There is none, so it is not listed.")
    observed_at: UtcTime | None = Field(None, description="When the newest was taken.")
    ages: dict[Name, Annotated[int, Field(ge=0, le=10**10)]] = Field(
        {}, max_length=MAX_STATEMENTS, description="In seconds, of each test's latest value."
    )


class Patient(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    symptoms: _Names | None = Field(None, description="Symptoms that are present.")
    absent: _Names | None = Field(
        None,
        description="Symptoms that were asked about and denied, and not those that were merely "
        "not ticked.",
    )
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
    as_of: IsoTime | None = Field(None, description="When the findings held. By default, now.")
    effects: bool | None = Field(None, description="Add each finding's leave-one-out effect.")
    questions: int | None = Field(
        None,
        ge=0,
        le=MOST_QUESTIONS,
        description="How many findings to suggest asking about. With no known finding, the answer "
        "has only the first questions.",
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

    run: RunDetails | None = Field(None, description="Only with the origin `run`.")

    @model_validator(mode="after")
    def _dated(self) -> Self:
        if self.origin == "run" and not (self.patient_id and self.as_of):
            raise PydanticCustomError("run", "The origin run needs `patient_id` and `as_of`")
        if self.run and self.origin != "run":
            raise PydanticCustomError("run", "`run` needs the origin run")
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


class Serialised(NamedTuple):
    prediction: SentPrediction
    text: str  # Its JSON, which is both sent and logged.


Answered = Serialised | RefusalError


class NothingToScoreError(RefusalError):
    """Like any refusal it is never logged, but the caller gets the first questions."""

    def __init__(self, refusal: RefusalError, answer: dict[str, Any]) -> None:
        super().__init__(refusal.code, str(refusal), **refusal.details)
        self._answer = answer

    def answer(self) -> dict[str, Any]:
        """Meaning may have added to the suggestions since."""
        unknown = self.details.get("unknown", [])
        return {"id": None, "created_at": None, **self._answer, "unknown": unknown}


class Repeat(NamedTuple):
    """Of a run's prediction. Its key may not read the log, so it gets no more than this."""

    id: str


def kept_for_retries(answered: Answered) -> StoredResult:
    if isinstance(answered, Serialised):
        return answered.prediction["id"]
    return {"code": answered.code, "message": str(answered), **answered.details}


def replayed(replay: Replay, retry: Retry | None) -> list[Answered]:
    if retry is None or replay.request_sha256 != retry.request_sha256:
        raise RefusalError(
            "idempotency_key_reused", "This Idempotency-Key was used with another request."
        )
    return list(map(from_log, replay.results))


def from_log(result: StoredResult) -> Answered:
    return _logged(result) if isinstance(result, str) else RefusalError(**result)


def rounded(answer: Serialised) -> Serialised:
    """With its findings' weights to six decimals. Further digits would be half of a packed row."""
    for finding in answer.prediction["findings"]:
        finding["attention"] = round(finding["attention"], 6)
        finding["contribution"] = round(finding["contribution"], 6)
    text = orjson.dumps(answer.prediction, option=orjson.OPT_UTC_Z).decode()
    return Serialised(answer.prediction, text)


def withheld(answer: SentPrediction) -> dict[str, Any]:
    """For a caller who may not see a silent model's risks. The order of `findings` is one too."""
    hidden = ["probability", "interval", "differential", "risks", "flagged", "questions"]
    if "probabilities" in answer:  # The last two are the likeliest class's own.
        hidden += ["probabilities", "target", "base_rate", "baseline_logit"]
    findings = [
        each | {key: None for key in ("attention", "contribution", "effect") if key in each}
        for each in sorted(map(dict, answer["findings"]), key=lambda each: str(each["name"]))
    ]
    return {**answer, **dict.fromkeys(hidden), "findings": findings, "silent": True}


def _logged(text: str) -> Serialised:
    sent: Any = read_response(text)
    text = orjson.dumps(sent).decode()
    return Serialised(sent | {"created_at": datetime.fromisoformat(sent["created_at"])}, text)
