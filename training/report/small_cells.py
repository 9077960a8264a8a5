"""Small-cell suppression of a cohort's counts."""

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.small_cells import is_small, withheld
from training.data.cohort import Cohort


def patients_by_class(cohort: Cohort, chosen: Array | slice = slice(None)) -> Array:
    """Among the chosen records. A patient counts in each class of which they have a record."""
    classes = len(cohort.labels.counts)
    pairs = cohort.table.patients[chosen].astype(np.int64) * classes + cohort.y[chosen]
    if cohort.patients < len(cohort):
        pairs = np.unique(pairs)
    return np.bincount(pairs % classes, minlength=classes)


def withheld_classes(cohort: Cohort) -> Array:
    return withheld(is_small(patients_by_class(cohort)), cohort.labels.counts)


def shown(counts: Array, hidden: Array) -> list[int | None]:
    return [None if hide else int(count) for count, hide in zip(counts, hidden, strict=True)]
