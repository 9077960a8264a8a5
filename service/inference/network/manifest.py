"""`manifest.json`: all that the service needs beside the network. It holds no patient's row."""

import hashlib
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny

from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import Stored, Vocabulary
from service.inference.network.targets import Target, target_of
from service.inference.network.uncertainty import Uncertainty

# Names become folders, routes and metric labels.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"


class Calibration(Stored):
    """Affine in the logit, so that contributions still add up to it."""

    scale: float = Field(gt=0)
    offsets: list[float]

    def apply(self, logits: Array) -> Array:
        return np.asarray(logits.astype(np.float64) * self.scale + self.offsets)


class Profile(Stored):
    """The training cohort in outline."""

    patients: int
    records: int
    bag_size: tuple[int, int]
    bag_size_shares: dict[int, float]
    probability_deciles: list[float]


class Tally(Stored):
    """The patients who gave one answer. Counts are rounded, and small ones are left out."""

    token: int  # Of a number, the knot that stands for a band of values.
    patients: int = Field(gt=0)
    by_class: dict[int, int]


class Patterns(Stored):
    """How the training patients' findings went with each class, and with each other.

    An event has two classes: without it, and with it.
    """

    class_sizes: list[int]
    tallies: list[Tally]
    never_together: dict[int, list[int]]  # By token, later ones.

    @cached_property
    def by_token(self) -> dict[int, Tally]:
        return {tally.token: tally for tally in self.tallies}

    @cached_property
    def exclusions(self) -> dict[int, set[int]]:
        """`never_together`, both ways."""
        found = {token: set(others) for token, others in self.never_together.items()}
        for token, others in self.never_together.items():
            for other in others:
                found.setdefault(other, set()).add(token)
        return found


class Sketch(Stored):
    """Noisy counters, in which many of a cohort's patients show together and no single one does."""

    counters: str  # Signed bytes, in Base64.
    chance: float  # That a new patient has the findings of one who was counted.


class Check(Stored):
    """A made-up patient and the probability at export, which every load must reproduce."""

    request: dict[str, Any]
    probability: float


class Scoring(Stored):
    """What turns the network's outputs into a prediction."""

    target: Annotated[SerializeAsAny[Target], BeforeValidator(target_of)]
    vocabulary: Vocabulary
    calibration: Calibration
    threshold: float | None
    uncertainty: Uncertainty | None = None


class Manifest(Scoring):
    format: Literal[1] = 1
    name: str = Field(pattern=NAME_PATTERN)
    version: str = Field(pattern=NAME_PATTERN)
    created_at: datetime
    demo: bool = False
    source: str | None = None
    parent: str | None = None  # The version whose network this one shares.
    onnx_sha256: str
    check: Check
    profile: Profile
    sketch: Sketch | None = None  # Of all the patients that it was fitted to.
    patterns: Patterns | None = None
    performance: dict[str, float] = {}
    options: dict[str, Any]


def new_version(content: bytes) -> dict[str, Any]:
    """The fields that name a version made now."""
    now, digest = datetime.now(UTC).replace(microsecond=0), hashlib.sha256(content).hexdigest()
    return {"version": f"{now:%Y%m%d-%H%M%S}-{digest[:6]}", "created_at": now}
