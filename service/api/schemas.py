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
    silent: Literal[True]
    probability: None
    flagged: None


class Repeat(Schema):
    """All that a run gets for a prediction that is already logged."""

    id: str


Answer = SentPrediction | Withheld


class FieldError(Schema):
    field: str
    message: str


class Problem(Schema):
    type: str
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str
    errors: list[FieldError] | None = None
    unknown: list[UnknownFinding] | None = None


class BatchResults(Schema):
    results: list[Answer | FirstQuestions | Problem | Repeat]


class ReportedOutcome(TypedDict):
    outcome: Annotated[bool | str | None, Field(description="Null where it was withdrawn.")]
    observed_at: datetime | None
    competing: NotRequired[bool]
    reported_at: datetime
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
    request: dict[str, Any]
    as_of: datetime
    caller: str | None
    origin: Annotated[str, Field(description="api, fhir, cds, run, page or replay.")]
    interim: Annotated[bool, Field(description="A run's, for a new result. It has no outcome.")]
    feedback: Annotated[list[dict[str, Any]], Field(description="On its card, oldest first.")]
    reviews: NotRequired[Annotated[list[Review], Field(description="If any, oldest first.")]]


class PredictionPage(Schema):
    predictions: list[LoggedPrediction]
    next_cursor: str | None


class RunPrediction(Schema):
    id: str
    patient_id: str
    encounter_id: str | None
    as_of: datetime
    version: str
    outcome: bool | str | None
    observed_at: datetime | None
    competing: bool
    interim: bool
    basis: str | None


class RunPredictions(Schema):
    predictions: list[RunPrediction]
    next: str | None = Field(description="For `after`. Null on the last page.")


class RefusedOutcome(Schema):
    id: str
    code: str


class RunOutcomeResults(Schema):
    recorded: int
    refused: list[RefusedOutcome]


class History(Schema):
    look_back_days: Days | None = Field(description="Null for no limit.")


class ModelSummary(Schema):
    name: str
    version: str
    default: bool
    demo: bool
    silent: bool = Field(description="In a silent trial, only `read` is shown its risks.")
    source: str | None
    target: str
    classes: list[str]
    horizon_days: Days | None
    threshold: float | None
    base_rate: float | None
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
    versions: list[str]
    shadow: str | None
    example: dict[str, Any] = Field(description="A made-up patient, marked as a trial by `origin`.")
    events_example: dict[str, Any] | None = Field(description="The same, with `events`.")


class ModelList(Schema):
    models: list[ModelSummary]
    unloadable: list[str] = Field(description="Models that cannot be loaded, and score nobody.")


class KnownFinding(Schema):
    name: str
    kind: Kind
    states: list[SymptomState] | None = None
    categories: list[str] | None = None
    range: tuple[float, float] | None = None
    unit: str | None = None
    aliases: list[str] | None = None
    codes: list[str] | None = Field(None, description="Of the events that it comes from.")
    summary: str | None = Field(None, description="Of their values within the look-back.")
    recent_hours: float | None = Field(None, description="The look-back of a recent summary.")
    lasts: bool | None = Field(None, description="True if its events count however old they are.")


Role = Literal["birth", "sex", "stay"]


class KnownConcept(Schema):
    name: str = Field(description="An event's `code` may be this, unless it is a birth or a stay.")
    kind: Kind
    findings: list[str] = Field(description="What its events become.")
    codes: list[str]
    aliases: list[str]
    unit: str | None
    lasts: bool = Field(description="True if its events count however old they are.")
    role: Role | None = Field(description="Age from a birth, a sex, or the time in a stay.")
    range: tuple[float, float] | None = None
    categories: list[str] | None = None


class KnownFindings(Schema):
    model: str
    version: str
    history: History | None = None
    findings: list[KnownFinding]
    concepts: list[KnownConcept] | None = Field(None, description="Of a model that takes `events`.")


class CdsService(Schema):
    hook: Literal["patient-view"]
    id: str
    title: str
    description: str
    prefetch: dict[str, str]
    usage_requirements: str = Field(alias="usageRequirements")


class CdsServices(Schema):
    services: list[CdsService]


class CardSource(Schema):
    label: str
    topic: dict[str, str]


class Card(Schema):
    uuid: str = Field(description="The logged prediction's id.")
    summary: str = Field(max_length=139)
    indicator: Literal["info", "warning"]
    detail: str = Field(description="Markdown.")
    source: CardSource


class Cards(Schema):
    cards: list[Card]


class Health(Schema):
    status: str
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
