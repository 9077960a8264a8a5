"""`manifest.json`: all that the service needs beside the network. It holds no patient's row."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, computed_field, model_validator

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Stored, Vocabulary
from aminet.model.options import ReadingOptions, TrainingOptions
from aminet.model.targets import Target, target_of
from aminet.study.definition import Study
from aminet.study.labels import Horizon
from aminet.study.pace import Pace
from aminet.time import Clock

Z = 2.04  # For 95%, by Student's t, as the variance comes from 32 draws.


class Uncertainty(Stored):
    """Of the calibrated logit: sampling error, as posterior draws, and model misspecification."""

    draws: int
    errors: str  # (token, draw) in base64 float16. The padding's row is the intercept's.
    misfit: float  # A standard deviation.

    @classmethod
    def of(cls, errors: Array, misfit: float) -> Self:
        packed = base64.b64encode(errors.astype("<f2").tobytes()).decode()
        return cls(draws=errors.shape[1], errors=packed, misfit=round(misfit, 4))

    @cached_property
    def _rows(self) -> Array:
        rows = np.frombuffer(base64.b64decode(self.errors), "<f2").reshape(-1, self.draws)
        return rows.astype(np.float32)

    def recalibrated(self, scale: float, variance: float) -> Self:
        """`variance` is that of the new calibration itself."""
        scale = max(scale, 1)
        return self.of(self._rows * scale, ((self.misfit * scale) ** 2 + variance) ** 0.5)

    def intervals(self, bags: Bags, risks: Array) -> Array:
        """(bag, 2): the 95% interval around each of the (bag,) calibrated `risks`."""
        rows, (tokens, fractions) = self._rows, (bags.tokens, bags.fractions[:, None])
        errors = ((tokens > 0)[:, None] - fractions) @ rows.take(tokens, axis=0) + rows[0]
        if fractions.any():
            errors += fractions @ rows.take(tokens + 1, axis=0)
        variance = np.einsum("bid,bid->b", errors, errors) / self.draws + self.misfit**2
        ratios = np.exp(np.sqrt(variance)[:, None] * (Z, -Z))
        risks = risks[:, None]
        return np.asarray(risks / (risks + (1 - risks) * ratios))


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


class AnswerCount(Stored):
    """The patients who gave one answer. Counts are rounded, and small ones are left out."""

    token: int  # Of a number, the knot that stands for a band of values.
    patients: int = Field(gt=0)
    by_class: dict[int, int]


class Patterns(Stored):
    """How the training patients' findings went with each class, and with each other.

    An event has two classes: without it, and with it.
    """

    class_sizes: list[int]
    tallies: list[AnswerCount]
    never_together: dict[int, list[int]]  # By token, later ones.

    @cached_property
    def by_token(self) -> dict[int, AnswerCount]:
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
    ids: str | None = None  # Counters of the patients' ids, if they had any.
    months: tuple[str, str] | None = None  # The first and the last of the records, as 2026-03.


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
    pace: Pace | None = None  # Of a study.
    # `later` holds the same figures on the latest records.
    performance: dict[str, float | dict[str, float]] = {}
    measured_patients: int | None = None  # If those are of other patients than the `profile`'s.
    reading: ReadingOptions = Field(ReadingOptions(), exclude=True)
    study: Study = Field(Study(), exclude=True)
    training: TrainingOptions = Field(TrainingOptions(), exclude=True)

    @property
    def clock(self) -> Clock:
        return Clock(self.reading.timezone)

    @property
    def horizon(self) -> Horizon:
        in_stay = bool(self.study.outcome and self.study.outcome.during_stay)
        return Horizon(self.target.horizon_days, in_stay, self.clock)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def options(self) -> dict[str, Any]:
        """The three as one table, as a config file has them and as they are stored."""
        parts = (self.reading, self.study, self.training)
        dumps = (p.model_dump(mode="json", exclude_unset=True, exclude_none=True) for p in parts)
        return {key: value for dump in dumps for key, value in dump.items()}

    @model_validator(mode="before")
    @classmethod
    def _from_table(cls, fields: Any) -> Any:
        table = fields.get("options") if isinstance(fields, dict) else None
        return fields | typed_options(table) if isinstance(table, dict) else fields


def typed_options(table: Mapping[str, Any]) -> dict[str, Any]:
    """A manifest's three fields of options, from one table. Its other keys are passed over."""
    return {
        "reading": ReadingOptions.among(table),
        "study": Study.among(table),
        "training": TrainingOptions.among(table),
    }


def new_version(content: bytes) -> dict[str, Any]:
    """The fields that name a version made now."""
    now, digest = datetime.now(UTC).replace(microsecond=0), hashlib.sha256(content).hexdigest()
    return {"version": f"{now:%Y%m%d-%H%M%S}-{digest[:6]}", "created_at": now}
