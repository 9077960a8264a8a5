"""How a version is trained, and what its report holds."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from service.parsing.options import Names, Options, option


def _threshold_rule(rule: str) -> str:
    name, _, target = rule.partition("=")
    if name in ("sensitivity", "specificity", "risk") and re.fullmatch(r"\d*\.?\d+%?", target):
        share = float(target[:-1]) / 100 if target.endswith("%") else float(target)
        if 0 < share < 1:
            return f"{name}={share:g}"
    if name == "alerts" and re.fullmatch(r"\d*\.?\d+", target) and float(target):
        return rule
    if rule != "youden":
        raise ValueError("Use youden, sensitivity=0.8, specificity=0.9, risk=0.1 or alerts=20")
    return rule


def _fold_count(folds: int) -> int:
    if folds != 0 and not 2 <= folds <= 20:
        raise ValueError("Use 2 to 20, or 0 to skip cross-validation")
    return folds


class About(Options):
    """What only people can say of a model. The report prints 'not provided' for each gap."""

    intended_use: str | None = None
    setting: str | None = None
    eligibility: str | None = None
    outcome: str | None = None
    ethics: str | None = None
    limits: str | None = None


class ValidationOptions(Options):
    """Those that also hold when a trained version is evaluated."""

    threshold: Annotated[str, AfterValidator(_threshold_rule)] = option(
        "youden",
        "RULE",
        "youden (default), sensitivity=0.8, specificity=0.9, risk=0.1, or alerts=20 for each 100 "
        "patient-days.",
    )
    against: str | None = option(None, "NAME", "A column or code with the score in use today.")
    subgroups: Names = option([], "A,B", "Columns by which the report breaks performance down.")
    seed: Annotated[int, Field(ge=0, lt=2**28)] = option(0, "N", "Same seed and data, same result.")
    about: About = About()

    @property
    def alert_rate(self) -> float | None:
        """The N of a threshold of `alerts=N`."""
        name, _, target = self.threshold.partition("=")
        return float(target) if name == "alerts" else None


class TrainingOptions(ValidationOptions):
    name: str | None = option(None, "MODEL", "The model's name.")
    target_name: str | None = option(None, "TEXT", "The event's name. Default: the model's.")
    recipe: Literal["default", "paper"] = option("default", "default|paper", "How to train.")
    folds: Annotated[int, AfterValidator(_fold_count)] = option(
        5, "N", "Cross-validation for the report. Default 5; 0 skips it."
    )
    folds_by: str | None = option(None, "COLUMN", "Hold out each site or year in turn instead.")
    steps: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "Steps of training. Default: chosen by the recipe."
    )
