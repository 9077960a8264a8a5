"""What a model predicts. All that differs between kinds of model is here.

Logits and probabilities have an output on their last axis: one for an event, or one for each class.

For a model that was trained with follow-up, `probability` is the chance of the event within the
horizon. If there are competing events, it is the cumulative incidence: the chance that the event
comes first. `risks` gives the same for earlier times, as in `[{"days": 365, "probability": 0.07},
…, {"days": 1826, "probability": 0.31}]`.

- The curve never falls. It ends at `horizon_days` with `probability`, and nothing is predicted past
  that.
- `threshold`, `flagged`, `base_rate` and `effect` are for the horizon only.
- The contributions hold for the whole curve, because each earlier time shifts every patient's logit
  by the same amount. So the model cannot say that a finding matters more early than late.

For a model of several classes, `differential` lists the likeliest classes, in order, until their
probabilities add up to a set level. Training picks the lowest level at which the list holds the
true class for 90% of held-out patients. This is split conformal prediction. The level is never
under 50%, so a very accurate model covers more than 90%.

- Where the records list denials, the level is raised until it also holds in simulated
  consultations.
- The 90% is an average. It does not hold for each patient or each class, and it can be lower at the
  start of a consultation.
- Only the model's own classes are weighed. A diagnosis that it never saw cannot be listed.
- The report gives the measured coverage and the mean size. `evaluate --recalibrate` sets the level
  anew for your own patients.

For a binary model, `interval` is a 95% interval for the true risk of patients like this one. With
follow-up, it is for the risk at the horizon. It is wide if the cohort was small, if events were
few, or if the patient has findings that few training patients had. It counts three things:

- Chance in who was in the cohort. This comes from the Laplace posterior of an additive logistic
  model on the same findings. A patient's repeated rows count as one.
- The model's own misfit, judged by how far its teacher's members disagree on held-out patients.
- Shrinkage: a model of few events keeps its risks near the base rate.

It does not cover:

- what will happen to this patient. A risk of 20% to 30% still ends in an event or in none;
- a finding that was entered wrongly, or one that matters and that the model does not know;
- patients who differ from the training cohort, such as another hospital's or a later year's;
- wrong labels in the training records.

A version from the first release gives null for `questions`, `differential` and `interval`. Train it
again with `fit --from`.
"""

import re
from abc import abstractmethod
from collections.abc import Sequence
from math import exp, isclose
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from aminet.arrays import Array
from aminet.findings.prediction import Prediction, Risk
from aminet.findings.vocabulary import Days, Stored

Label = bool | str

_DAYS_IN = {"h": 1 / 24, "d": 1, "w": 7, "m": 365.25 / 12, "y": 365.25}
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_TIME_IN_NAME = re.compile(
    rf"(?<![\d.])(\d{{1,6}}|(?<![a-z])(?:{'|'.join(_NUMBERS)}))[ _-]?"
    r"(h|hrs?|hours?|d|days?|w|wks?|weeks?|m|mo|months?|y|yrs?|years?)(?![a-z])"
)


def duration(days: float) -> str:
    """In whole days where it is whole, and otherwise in hours."""
    count, unit = (days, "day") if days == int(days) else (round(days * 24, 2), "hour")
    return f"{count:,g} {unit}{'s' * (count != 1)}"


def span(days: float) -> str:
    """A time as a clinician says it: "5 years", "6 months", "90 days", "12 hours"."""
    if days != int(days):
        return duration(days)
    years, months = round(days / _DAYS_IN["y"]), round(days / _DAYS_IN["m"])
    count, unit = int(days), "day"
    if years and 365 * years <= days < _DAYS_IN["y"] * years + 1:  # With or without leap days.
        count, unit = years, "year"
    elif months > 1 and days % 30 and abs(days - months * _DAYS_IN["m"]) < 1:
        count, unit = months, "month"
    return f"{count} {unit}{'s' * (count != 1)}"


def with_horizon(name: str, days: float | None) -> str:
    """As in "relapse within 5 years". A name that says the same time already stays as it is."""
    if not days:
        return name
    for number, unit in _TIME_IN_NAME.findall(name.lower()):
        count = int(number) if number.isdigit() else _NUMBERS.index(number) + 1
        if isclose(count * _DAYS_IN[unit[0]], days, rel_tol=0.02):  # 3 months may be 90 days.
            return name
    return f"{name} within {span(days)}"


class Target(Stored):
    headline: ClassVar[Literal["auc", "accuracy"]]  # The figure by which versions are compared.
    subject: ClassVar[str]  # To begin a sentence, given the name.

    name: str
    classes: list[str] = []
    base_rates: list[float]  # By output.
    horizon_days: Days | None = None

    @abstractmethod
    def probabilities(self, logits: Array) -> Array:
        """From calibrated logits."""

    def centred(self, logits: Array) -> Array:
        """Without any part that no probability depends on, which an explanation must leave out."""
        return logits

    def complete(self, prediction: Prediction, probabilities: list[float]) -> None:
        """Add the fields that only this kind has."""

    def differential(self, probabilities: list[float]) -> list[str] | None:
        """The classes that cannot be set aside, likeliest first."""
        return None

    def listed(self, probabilities: Array) -> Array:
        """(row, output): whether it is in that row's differential."""
        lists = map(self.differential, probabilities.tolist()) if self.classes else ()
        listed = np.zeros(probabilities.shape, bool)
        for row, names in enumerate(lists):
            listed[row, [self.classes.index(name) for name in names or ()]] = True
        return listed

    @property
    def outcomes(self) -> Sequence[Label]:
        """By output, the outcome whose probability it is."""
        return self.classes or [True]

    @property
    def names(self) -> list[str]:
        """By output, the `target` of a prediction."""
        return self.classes or [self.name]

    @property
    def within(self) -> str:
        """As in "within 5 years". Empty with no horizon."""
        return f"within {span(self.horizon_days)}" if self.horizon_days else ""

    @property
    def title(self) -> str:
        """The name with the horizon, which it says once."""
        return with_horizon(self.name, self.horizon_days)

    @property
    def risk_days(self) -> list[Days] | None:
        """The days of a prediction's `risks`."""
        return None

    @property
    def base_rate(self) -> float | None:
        return None

    def truth(self, outcomes: Sequence[Label | None]) -> Array:
        """(row, output): whether that output's outcome was the one observed."""
        return np.array(np.equal.outer(*(np.array(o, object) for o in (outcomes, self.outcomes))))


class BinaryTarget(Target):
    headline = "auc"
    subject = "The probability of {}"

    @property
    def base_rate(self) -> float:
        return self.base_rates[0]

    def probabilities(self, logits: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))


class FollowUpTarget(BinaryTarget):
    """The cumulative incidence at the horizon. Earlier times differ by an offset of the logit, so
    one explanation holds for the whole curve."""

    horizon_days: Days
    offsets: dict[Days, float]  # By day, rising to 0 at the horizon.

    @model_validator(mode="after")
    def _rises_to_the_horizon(self) -> Self:
        # Sorted here, since a program that rewrites JSON may put its keys in any order.
        points = sorted(self.offsets.items())
        offsets = [offset for _, offset in points]
        if points[-1:] != [(self.horizon_days, 0)] or offsets != sorted(offsets):
            raise ValueError("The offsets must rise to 0 at the horizon.")
        self.offsets.clear()
        self.offsets.update(points)
        return self

    @property
    def risk_days(self) -> list[Days]:
        return list(self.offsets)

    def risks(self, probability: float) -> list[Risk]:
        # In this form no rounding makes the curve fall, or end beside `probability`.
        return [
            {"days": days, "probability": probability / (probability + (1 - probability) * exp(-o))}
            for days, o in self.offsets.items()
        ]

    def complete(self, prediction: Prediction, probabilities: list[float]) -> None:
        prediction["risks"] = self.risks(probabilities[0])


class MulticlassTarget(Target):
    headline = "accuracy"
    subject = "The likeliest class"

    # A differential is a conformal set: the likeliest classes, until they add up to this.
    differential_mass: float | None = None

    def probabilities(self, logits: Array) -> Array:
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def centred(self, logits: Array) -> Array:
        return np.asarray(logits - logits.mean(axis=-1, keepdims=True))

    def complete(self, prediction: Prediction, probabilities: list[float]) -> None:
        prediction["probabilities"] = dict(zip(self.classes, probabilities, strict=True))
        prediction["differential"] = self.differential(probabilities)

    def differential(self, probabilities: list[float]) -> list[str] | None:
        if self.differential_mass is None:
            return None
        names, mass = [], 0.0
        for index in sorted(range(len(probabilities)), key=probabilities.__getitem__, reverse=True):
            names.append(self.classes[index])
            if (mass := mass + probabilities[index]) >= self.differential_mass:
                break
        return names


def target_of(stored: object) -> object:
    """A manifest does not name the kind, which shows in the fields."""
    if not isinstance(stored, dict):
        return stored
    if "offsets" in stored:
        return FollowUpTarget.model_validate(stored)
    return (MulticlassTarget if stored.get("classes") else BinaryTarget).model_validate(stored)
