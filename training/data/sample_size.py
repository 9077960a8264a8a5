"""Whether a cohort is large enough for its findings, by the criteria of Riley et al. (2019)."""

import math
from itertools import combinations

import numpy as np

from service.inference.findings.vocabulary import Vocabulary
from training.data.cohort import Cohort

SHRINKAGE = 0.9
OPTIMISM = 0.05  # In Nagelkerke's R².
RISK_MARGIN = 0.05
EXPLAINED = 0.15  # Nagelkerke's R², as usually assumed before a model exists.


def patients_needed(parameters: int, rate: float, explained: float = EXPLAINED) -> int:
    """The fewest that give little shrinkage, little optimism and a precise overall risk."""
    r_squared = explained * (1 - (rate**rate * (1 - rate) ** (1 - rate)) ** 2)  # Cox and Snell's.
    shrinkage = max(SHRINKAGE, explained / (explained + OPTIMISM))
    for_effects = parameters / ((shrinkage - 1) * math.log(1 - r_squared / shrinkage))
    return math.ceil(max(for_effects, (1.96 / RISK_MARGIN) ** 2 * rate * (1 - rate)))


def parameters_of(vocabulary: Vocabulary) -> int:
    """As a regression would count them. The network has more."""
    return sum(
        len(finding.states) or max(len(finding.categories) - 1, 1)
        for finding in vocabulary.findings
    )


def sample_size_cautions(cohort: Cohort) -> list[str]:
    """Of several classes, every pair must be large enough to be told apart."""
    parameters, counts = parameters_of(cohort.vocabulary), cohort.labels.counts
    needed = max(
        math.ceil(patients_needed(parameters, one / (one + other)) * (len(cohort) / (one + other)))
        for one, other in combinations(counts[np.flatnonzero(counts)].tolist(), 2)
    )
    if cohort.patients >= needed:
        return []
    return [
        f"The sample size is small for {len(cohort.vocabulary.findings):,} findings: Riley's "
        f"criteria ask for about {needed:,} patients, and there are {cohort.patients:,}. The model "
        "may be overfitted, and its risks unstable. Choose fewer findings with --keep or --drop."
    ]
