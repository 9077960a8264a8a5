"""Responses, as the OpenAPI document describes them. Tests hold the real ones to these."""

from datetime import datetime
from typing import Annotated, Any, Literal, NotRequired

import orjson
from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from aminet.findings.prediction import AttentionKind, FirstQuestions, SentPrediction, UnknownFinding
from aminet.findings.vocabulary import Answer as SymptomState
from aminet.findings.vocabulary import Days, Kind
from aminet.study.labels import CountsAs
from service.api.problems import MEDIA_TYPE
from service.db.reviews import Review
from service.serving.phrases import Status


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Withheld(BaseModel):
    """A silent model's answer to a caller who lacks `read`. It has an answer's other fields too,
    with null for every risk, weight, flag and class."""

    id: str
    silent: Literal[True] = Field(description="The model is in a silent trial.")
    probability: None
    flagged: None


class Repeat(Schema):
    """All that a run gets for a prediction that is already logged."""

    id: str


Answer = SentPrediction | Withheld


class FieldError(Schema):
    field: str = Field(description="Its path in the request, such as `events.12.time`.")
    message: str


class Problem(Schema):
    type: str = Field(description="Always `about:blank`.")
    title: str = Field(description="The status, in words.")
    status: int = Field(description="The HTTP status.")
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause, and what to do.")
    errors: list[FieldError] | None = Field(
        None, description="Of `invalid_request`: up to 20 faults."
    )
    unknown: list[UnknownFinding] | None = Field(
        None, description="The findings that were not understood."
    )


class BatchResults(Schema):
    results: list[Answer | FirstQuestions | Problem | Repeat]


class ReportedOutcome(TypedDict):
    outcome: Annotated[bool | str | None, Field(description="Null where it was withdrawn.")]
    observed_at: datetime | None
    competing: NotRequired[bool]
    reported_at: Annotated[datetime, Field(description="When it was sent.")]
    caller: str | None


class OutcomeFields(TypedDict):
    id: str
    outcome: bool | str | None
    outcome_history: Annotated[list[ReportedOutcome], Field(description="Oldest first.")]


class WeighedOutcome(OutcomeFields):
    counts_as: Annotated[CountsAs, Field(description="Against the prediction's horizon.")]
    follow_up_days: Annotated[float | None, Field(description="At most the horizon.")]
    note: Annotated[str | None, Field(description="Why it counts so, where that is not plain.")]


class OutcomeResults(Schema):
    results: list[WeighedOutcome | Problem]


class LoggedPrediction(SentPrediction, OutcomeFields):
    request: Annotated[
        dict[str, Any], Field(description="As it was sent, or as it was drawn from a FHIR record.")
    ]
    as_of: datetime
    caller: str | None
    origin: Annotated[str, Field(description="api, fhir, cds, run, page or replay.")]
    interim: Annotated[bool, Field(description="A run's, for a new result. It has no outcome.")]
    feedback: Annotated[list[dict[str, Any]], Field(description="On its card, oldest first.")]
    reviews: NotRequired[Annotated[list[Review], Field(description="If any, oldest first.")]]


class PredictionPage(Schema):
    predictions: list[LoggedPrediction] = Field(description="Newest first.")
    next_cursor: str | None = Field(description="For `cursor`. Null on the last page.")


class RunPrediction(Schema):
    id: str
    patient_id: str
    encounter_id: str | None
    as_of: datetime
    version: str
    outcome: bool | str | None
    observed_at: datetime | None
    competing: bool
    interim: bool = Field(description="Made for a new result. It has no outcome.")
    basis: str | None = Field(description="The checksum of the results that it rests on.")


class RunPredictions(Schema):
    predictions: list[RunPrediction] = Field(description="In order of as-of time.")
    next: str | None = Field(description="For `after`. Null on the last page.")


class RefusedOutcome(Schema):
    id: str
    code: str = Field(description="As an error's.")


class RunOutcomeResults(Schema):
    recorded: int = Field(description="How many were.")
    refused: list[RefusedOutcome] = Field(description="The others.")


class History(Schema):
    look_back_days: Days | None = Field(description="Null for no limit.")


class ModelSummary(Schema):
    name: str = Field(description="For `model` in a request.")
    version: str
    default: bool = Field(description="Whether it answers a request that names no model.")
    demo: bool = Field(description="Whether it is marked as not for clinical use.")
    silent: bool = Field(description="In a silent trial, only `read` is shown its risks.")
    source: str | None = Field(description="Where its data came from.")
    target: str = Field(description="What it predicts.")
    classes: list[str] = Field(description="Empty for a model of one event.")
    horizon_days: Days | None = Field(description="The time within which the event counts.")
    threshold: float | None
    base_rate: float | None = Field(description="The event's share of the training cohort.")
    attention_kind: AttentionKind
    created_at: datetime
    timezone: str | None = Field(description="Of dates and bare times. If null, they are in UTC.")
    patients: int
    performance: dict[str, float | dict[str, float | str]] = Field(
        description="As measured in training. `later` holds the figures for the latest patients."
    )
    history: History | None = Field(description="Null unless the model takes `events`.")


class ModelDetail(ModelSummary):
    title: str = Field(description='The target and its horizon, as in "relapse within 5 years".')
    within: str = Field(description='As in "within 5 years". Empty with no horizon.')
    risk_days: list[Days] | None = Field(description="The days of a prediction's `risks`.")
    risk_spans: list[str] | None = Field(description='The same in words, as in "6 months".')
    about: dict[str, str] = Field(
        description="What its authors say of its use, outcome and limits."
    )
    versions: list[str] = Field(description="All that are stored.")
    shadow: str | None = Field(description="The version that scores beside the active one.")
    example: dict[str, Any] = Field(description="A made-up patient, marked as a trial by `origin`.")
    events_example: dict[str, Any] | None = Field(description="The same, with `events`.")


class ModelList(Schema):
    models: list[ModelSummary] = Field(description="Each one's active version.")
    unloadable: list[str] = Field(description="Models that cannot be loaded, and score nobody.")


class KnownFinding(Schema):
    name: str = Field(description="As a request gives it.")
    kind: Kind
    states: list[SymptomState] | None = Field(
        None, description="Those in which the model knows the symptom."
    )
    categories: list[str] | None = None
    range: tuple[float, float] | None = None
    unit: str | None = None
    aliases: list[str] | None = None
    codes: list[str] | None = Field(None, description="Of the events that it comes from.")
    summary: str | None = Field(
        None,
        description="What it makes of their values within the look-back: `last`, `lowest`, "
        "`highest`, `mean`, `first`, `change`, `count`, `hours since` or `days "
        "since`. `recent lowest`, `recent highest` and `recent mean` are within "
        "`recent_hours`. Questions ask only for the first four, and the time in the "
        "stay.",
    )
    recent_hours: float | None = Field(None, description="The look-back of a recent summary.")
    lasts: bool | None = Field(None, description="True if its events count however old they are.")


Role = Literal["birth", "sex", "stay"]


class KnownConcept(Schema):
    name: str = Field(description="An event's `code` may be this, unless it is a birth or a stay.")
    kind: Kind
    findings: list[str] = Field(description="What its events become.")
    codes: list[str] = Field(description="Those of its events.")
    aliases: list[str]
    unit: str | None
    lasts: bool = Field(description="True if its events count however old they are.")
    role: Role | None = Field(description="Age from a birth, a sex, or the time in a stay.")
    range: tuple[float, float] | None = None
    categories: list[str] | None = None


class KnownFindings(Schema):
    model: str
    version: str
    history: History | None = Field(None, description="Absent unless the model takes `events`.")
    findings: list[KnownFinding] = Field(description="All that the model weighs.")
    concepts: list[KnownConcept] | None = Field(None, description="Of a model that takes `events`.")


class CdsService(Schema):
    hook: Literal["patient-view"] = Field(description="When the EHR calls it.")
    id: str = Field(description="The model's name.")
    title: str = Field(description="For a list of services.")
    description: str = Field(description="What its card says.")
    prefetch: dict[str, str] = Field(description="The queries to run, by key.")
    usage_requirements: str = Field(
        alias="usageRequirements", description="What it needs of the EHR."
    )


class CdsServices(Schema):
    services: list[CdsService] = Field(description="One for each model.")


class CardSource(Schema):
    label: str = Field(description="For a clinician.")
    topic: dict[str, str] = Field(description="Its `code` is the same for every version.")


class Card(Schema):
    uuid: str = Field(description="The logged prediction's id.")
    summary: str = Field(max_length=139, description="The risk, in a line.")
    indicator: Literal["info", "warning"] = Field(
        description="`warning` if the patient is flagged."
    )
    detail: str = Field(description="Markdown.")
    source: CardSource = Field(description="The model.")


class Cards(Schema):
    cards: list[Card] = Field(description="One, or none.")


class Health(Schema):
    status: str = Field(description="In a word. Go by the HTTP status.")
    text_model: Status | None = Field(None, description="Only where one is named.")


def json_response(content: object, media_type: str = "application/json") -> Response:
    return Response(orjson.dumps(content, option=orjson.OPT_UTC_Z), media_type=media_type)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The documented refusals of a route."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"content": content} for status in statuses}


PASTE_MODEL = "Paste a `name` from `GET /models`. The example works where the demos are served."
PASTE_ID = "Paste the `id` from an answer of `POST /predict`."
GUARDED = problems(401, 403, 429, 503)
WITH_BODY = GUARDED | problems(404, 408, 413, 422)
