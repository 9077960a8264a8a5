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
    Field(
        description="What `attention` is: the gate's weight or, in an early version whose gate "
        "does nothing, only its contribution's share."
    ),
]
OnUnknown = Literal["check", "ignore"]
Reason = Literal["unknown_name", "unknown_state", "unknown_category", "needs_value", "not_used"]


class ScoredFinding(TypedDict):
    name: Annotated[str, Field(description="As the model knows it.")]
    state: State
    value: NotRequired[
        Annotated[
            str | float, Field(description="Its number, in the model's unit, or its category.")
        ]
    ]
    attention: Annotated[float, Field(description="See `attention_kind`. They sum to 1.")]
    contribution: Annotated[float, Field(description="With `baseline_logit`, sums to the logit.")]
    effect: NotRequired[Annotated[float, Field(description="On the probability, if left out.")]]


class UnknownFinding(TypedDict):
    name: Annotated[str, Field(description="As it was sent.")]
    reason: Annotated[
        Reason,
        Field(
            description="`unknown_name`: it is not in the vocabulary. `unknown_category`: its "
            "category is not. `unknown_state`: it is known only as absent. `needs_value`:"
            " a number or category was sent as a symptom. `not_used`: training had it, "
            "and the model does not use it."
        ),
    ]
    suggestions: Annotated[
        list[str], Field(description="Known names that it may mean, best first.")
    ]
    denies: NotRequired[
        Annotated[list[str], Field(description='As "no fever" does: for `absent`.')]
    ]


class Caution(TypedDict):
    code: Annotated[str, Field(description="Stable, for programs. The rules of Predict list them.")]
    message: str
    finding: NotRequired[Annotated[str, Field(description="The one that it is about.")]]


class Risk(TypedDict):
    days: Annotated[Days, Field(description="From the as-of time.")]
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
    name: Annotated[str, Field(description="The finding to ask about.")]
    kind: Kind
    answers: Annotated[list[PossibleAnswer], Field(description="Where each would lead.")]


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
    baseline_logit: Annotated[
        float,
        Field(
            description="With all the contributions, it sums to the logit of `probability`. With "
            "several classes, the sum is the target's logit less the mean logit."
        ),
    ]
    attention_kind: AttentionKind
    findings: Annotated[list[ScoredFinding], Field(description="By attention, highest first.")]
    unknown: Annotated[list[UnknownFinding], Field(description="What was sent but not scored.")]
    warnings: Annotated[list[Caution], Field(description="Reasons for doubt.")]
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

    id: Annotated[None, Field(description="Nothing is logged.")]
    probability: Annotated[None, Field(description="Nothing is scored.")]
    unknown: Annotated[
        list[UnknownFinding], Field(description="What was sent, and is not weighed.")
    ]
    questions: Annotated[
        list[Question] | None,
        Field(description="Best first. Null where a silent trial withholds them."),
    ]
