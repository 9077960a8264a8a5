"""Small-cell suppression: a count of a few patients could identify one of them."""

import numpy as np

from aminet.arrays import Array
from aminet.findings.vocabulary import FEWEST_PATIENTS

# Smaller groups are not shown: their figures mean little, and could point to a person.
FEWEST_SHOWN = 20
MOST_LEVELS = 12
NOT_RECORDED = "not recorded"


def is_small(patients: Array) -> Array:
    return np.asarray((patients > 0) & (patients < FEWEST_PATIENTS))


def withheld(small: Array, counts: Array) -> Array:
    """Which of `counts` to hide: the `small` ones, and a complementary cell beside a lone one."""
    others = np.flatnonzero(~small & (counts > 0))
    hidden = small.copy()
    if small.sum() == 1 and len(others):
        hidden[others[counts[others].argmin()]] = True
    return hidden
