"""Whether a cohort shares records with those that a version was fitted to.

A version keeps a count sketch: each record's findings add 1 or -1 to one counter. Noise is then
added that is larger than any one record, so only many shared records together can show.
"""

import base64
import hashlib
from typing import Literal, TypedDict

import numpy as np

from service.inference.findings.bags import Array, Bags
from service.inference.network.manifest import Sketch

# Stored sketches depend on the counters, and on how `_marks` reads a bag.
COUNTERS = 8192
NOISE = 2.0  # Standard deviation, where a record is 1.
SURE = 3.5  # Standard errors.


class Overlap(TypedDict):
    status: Literal["found", "not found", "unknown"]
    patients: int | None  # About how many were found, or how many could have been missed.


def sketch(bags: Bags, groups: Array, earlier: Sketch | None = None) -> Sketch:
    """Of one record for each patient, whose findings no other patient has."""
    marks = _marks(bags)
    distinct, holders = np.unique(np.unique([marks, groups], axis=1)[0], return_counts=True)
    own = np.intersect1d(_one_each(marks, groups), distinct[holders == 1])
    # Never seeded: whoever could repeat the noise could take it away.
    counters = _counted(own) + np.random.default_rng().normal(0, NOISE, COUNTERS).round()
    # The Good-Turing estimate of how often a new patient has the findings of just one of these.
    chance = 2 * ((holders == 2).sum() + 1) / holders.sum()
    if earlier:
        counters, chance = counters + _counters(earlier), chance + earlier.chance
    packed = counters.clip(-127, 127).astype(np.int8).tobytes()
    return Sketch(counters=base64.b64encode(packed).decode(), chance=float(f"{chance:.2g}"))


def overlap(known: Sketch, bags: Bags, groups: Array, fitted_records: int) -> Overlap:
    """`known` is the sketch of `fitted_records` training records. `groups` are (bag,) patients."""
    marks, patients = np.unique(_marks(bags)), len(np.unique(groups))
    theirs, ours, by_chance = _counters(known), _counted(marks), known.chance * len(bags)
    shared = float(theirs @ ours) - by_chance
    noise = float(ours @ ours * np.mean(theirs**2))
    margin = SURE * (noise + by_chance * (1 + 2 * len(bags) / fitted_records)) ** 0.5
    if shared > margin:
        return Overlap(status="found", patients=min(_roughly(shared), patients))
    # Records that repeat each other's findings may be ones that the sketch left out.
    unnoticed = max(shared, 0) + margin + by_chance + len(bags) - len(marks)
    if unnoticed < patients / 2:
        return Overlap(status="not found", patients=_roughly(unnoticed))
    return Overlap(status="unknown", patients=None)


def _marks(bags: Bags) -> Array:
    """A hash of each bag, with numbers rounded so that saving a file again changes nothing."""
    places = (bags.tokens.astype(np.int64) * 1000 + (bags.fractions * 1000).round()).astype("<i8")
    digests = (
        hashlib.blake2b(np.sort(row[:size]).tobytes(), digest_size=8).digest()
        for row, size in zip(places, bags.sizes.tolist(), strict=True)
    )
    return np.frombuffer(b"".join(digests), "<i8")


def _one_each(marks: Array, groups: Array) -> Array:
    """More would let a patient with many visits stand out of the noise."""
    order = np.argsort(marks)
    return np.asarray(marks[order][np.unique(groups[order], return_index=True)[1]])


def _counted(marks: Array) -> Array:
    return np.bincount((marks >> 1) % COUNTERS, 2.0 * (marks & 1) - 1, COUNTERS)


def _counters(known: Sketch) -> Array:
    return np.frombuffer(base64.b64decode(known.counters), np.int8).astype(np.float64)


def _roughly(count: float) -> int:
    return int(round(count, -1))
