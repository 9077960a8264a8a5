"""A prediction, in the one shape that the model gives, the log keeps and every way out reads.

Typed dicts, because they cost nothing to build and an absent field stays out of the JSON.
"""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from aminet.findings.vocabulary import Days, Kind, State

AttentionKind = Annotated[
    Literal["gated", "contribution_share"] | None,
    Field(description="What `attention` is: the gate's weight, or only its contribution's share."),
]
OnUnknown = Literal["check", "ignore"]
Reason = Literal["unknown_name", "unknown_state", "unknown_category", "needs_value", "not_used"]


class ScoredFinding(TypedDict):
    name: str
    state: State
    value: NotRequired[str | float]
    attention: Annotated[float, Field(description="See `attention_kind`. They sum to 1.")]
    contribution: Annotated[float, Field(description="With `baseline_logit`, sums to the logit.")]
    effect: NotRequired[Annotated[float, Field(description="On the probability, if left out.")]]


class UnknownFinding(TypedDict):
    name: str
    reason: Reason
    suggestions: list[str]
    denies: NotRequired[
        Annotated[list[str], Field(description='As "no fever" does: for `absent`.')]
    ]


class Caution(TypedDict):
    code: str
    message: str
    finding: NotRequired[str]


class Risk(TypedDict):
    days: Days
    probability: Annotated[float, Field(ge=0, le=1, description="Of the event by then.")]


class PossibleAnswer(TypedDict):
    answer: Annotated[
        str | float, Field(description="`present`, `absent`, a category or a typical number.")
    ]
    chance: Annotated[float, Field(ge=0, le=1, description="That this patient gives it.")]
    probability: Annotated[
        float | None, Field(ge=0, le=1, description="Once it is sent. Null in a first question.")
    ]
    target: Annotated[str | None, Field(description="Likewise.")]


class Question(TypedDict):
    name: str
    kind: Kind
    answers: list[PossibleAnswer]


class Prediction(TypedDict):
    model: str
    version: str
    target: Annotated[str, Field(description="The event or, of several classes, the likeliest.")]
    probability: Annotated[float, Field(ge=0, le=1, description="Calibrated.")]
    probabilities: NotRequired[Annotated[dict[str, float], Field(description="By class.")]]
    interval: Annotated[
        list[float] | None, Field(description="95%, for the true risk of patients like this one.")
    ]
    differential: Annotated[
        list[str] | None,
        Field(description="The classes that hold the true one for 90% of patients, in order."),
    ]
    horizon_days: Annotated[Days | None, Field(description="The time within which it counts.")]
    risks: Annotated[
        list[Risk] | None, Field(description="Up to the horizon, if trained with follow-up.")
    ]
    threshold: float | None
    flagged: bool | None
    base_rate: Annotated[float, Field(description="The target's share of the training cohort.")]
    baseline_logit: float
    attention_kind: AttentionKind
    findings: Annotated[list[ScoredFinding], Field(description="By attention, highest first.")]
    unknown: Annotated[list[UnknownFinding], Field(description="What was sent but not scored.")]
    warnings: list[Caution]
    questions: Annotated[
        list[Question] | None, Field(description="What to ask next, best first, if requested.")
    ]
    silent: Annotated[bool | None, Field(description="True in a silent trial: show it to nobody.")]


@with_config(extra="forbid")
class SentPrediction(Prediction):
    id: str
    created_at: datetime


class FirstQuestions(TypedDict):
    """For a request with `questions` and no known finding. Nothing is logged. It has an answer's
    other fields too, with null for every risk, flag and class."""

    id: None
    probability: None
    unknown: list[UnknownFinding]
    questions: list[Question] | None
