"""How far down the classes a differential must go: split conformal prediction."""

from math import ceil

import numpy as np

from service.inference.findings.bags import Array, Bags
from service.inference.network.manifest import Scoring
from service.inference.network.predictor import Predictor
from service.inference.network.targets import Target
from training.recipes.consultations import Consultations

COVERAGE = 0.9
# Even if the first choice alone is right often enough, no list is to be likelier wrong than right.
LEAST_MASS = 0.5
CONSULTATIONS = 4000


def with_differential(target: Target, logits: Array, classes: Array) -> Target:
    """From held-out patients' calibrated logits, and the index of each one's class."""
    if not target.classes:
        return target
    shares = target.probabilities(logits)
    own = shares[np.arange(len(shares)), classes, None]
    # The true class is listed if those before it add up to less than the mass.
    before = np.sort((shares * (shares > own)).sum(axis=1))
    rank = ceil(COVERAGE * (len(before) + 1))
    mass = before[rank - 1] + 1e-9 if rank <= len(before) else 1.0
    return target.model_copy(update={"differential_mass": max(float(mass), LEAST_MASS)})


def for_consultations(predictor: Predictor, bags: Bags, classes: Array, seed: int) -> Scoring:
    """The differential must also hold while a patient has told only some of their symptoms."""
    scoring, random = predictor.scoring, np.random.default_rng(seed)
    if not (scoring.target.classes and scoring.vocabulary.denial_tokens):
        return scoring
    rows = random.integers(len(bags), size=CONSULTATIONS)
    told = Consultations(scoring.vocabulary, bags, len(scoring.target.classes))(bags[rows], random)
    some, every = (each.without_denials(scoring.vocabulary).sizes for each in (told, bags[rows]))
    is_partial = some < every
    if not is_partial.any():
        return scoring
    logits = predictor.logits(told[is_partial])
    early = with_differential(scoring.target, logits, classes[rows[is_partial]])
    wider = max(scoring.target, early, key=lambda target: getattr(target, "differential_mass", 0))
    return scoring.model_copy(update={"target": wider})
