"""Whether a cohort shares records with those that a version was fitted to.

A version keeps a count sketch: each record's findings add 1 or -1 to one counter. Noise is then
added that is larger than any one record, so only many shared records together can show.
A second sketch, of ids, shows the same patients at other visits.

A model looks too good on patients that it has seen. So `evaluate` looks for those that the version
was trained on or recalibrated to. It cannot prove that the patients are new. Among N records, 7 √N
shared patients are found about half of the time, and twice as many nearly always. For 10,000
records, that is 700 and 1,400.

`overlap` in `report.json` has the result:

- `status` is `found`: some patients have the same findings as in training. The report estimates how
  many, and its `kind` is `apparent`.
- `status` is `not found`: the report says how many could have gone unnoticed.
- `status` is `unknown`: the check could miss half of the cohort, because it is small, many records
  are alike, or a column or the sketch is missing.
- `ids`: about how many ids were in training, or null. This finds later visits, but also sites that
  number their patients alike.
- `months`: the first and last month of the training records.
- `in_months`: the share of dated records in those months, rounded up to 5%. At 0, patients who are
  `found` are reported as other visits.

Each sketch has 8,192 counters, and holds no label. Its noise has a standard deviation of 2, which
`--seed` does not fix. Without a sketch, `evaluate` recognises only the whole training cohort.
"""

import base64
import hashlib
from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict

import numpy as np
import polars as pl

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.model.manifest import Sketch
from training.cohort.table import Table

# Stored sketches depend on the counters, and on how `_marks` reads a bag.
COUNTERS = 8192
NOISE = 2.0  # Standard deviation, where a record is 1.
SURE = 3.5  # Standard errors.


class Overlap(TypedDict):
    status: Literal["found", "not found", "unknown"]
    patients: int | None  # About how many were found, or how many could have been missed.
    ids: NotRequired[int | None]  # About how many of the ids were in training, if any show.
    months: NotRequired[tuple[str, str]]  # Of training's first and last records.
    in_months: NotRequired[float]  # The share of the dated records that fall in those.


def sketch(bags: Bags, groups: Array, earlier: Sketch | None = None) -> Sketch:
    """Of one record for each patient, whose findings no other patient has."""
    marks = _marks(bags)
    distinct, holders = np.unique(np.unique([marks, groups], axis=1)[0], return_counts=True)
    own = np.intersect1d(_one_each(marks, groups), distinct[holders == 1])
    # The Good-Turing estimate of how often a new patient has the findings of just one of these.
    chance = 2 * ((holders == 2).sum() + 1) / holders.sum()
    chance += earlier.chance if earlier else 0
    counters = _noisy(own, earlier.counters if earlier else None)
    return Sketch(counters=counters, chance=float(f"{chance:.2g}"))


def cohort_sketch(bags: Bags, table: Table, earlier: Sketch | None = None) -> Sketch:
    """With the ids and the period of `table`, whose records the `bags` are."""
    ids, months = earlier.ids if earlier else None, _months(table).unique().to_list()
    if len(marks := _id_marks(table)):
        ids = _noisy(marks, ids)
    if earlier:  # If either cohort has no dates, the period is not known.
        months = [*months, *earlier.months] if months and earlier.months else []
    period = (min(months), max(months)) if months else None
    return sketch(bags, table.patients, earlier).model_copy(update={"ids": ids, "months": period})


def with_ids_and_dates(found: Overlap, known: Sketch, table: Table) -> Overlap:
    """Findings alone cannot tell a training record from its patient's later visit."""
    found = found.copy()
    if known.ids and len(marks := _id_marks(table)):
        shared, noise = _shared(known.ids, marks)
        found["ids"] = min(_roughly(shared), len(marks)) if shared > SURE * noise**0.5 else None
    if known.months and len(months := _months(table)):
        inside = ((months >= known.months[0]) & (months <= known.months[1])).to_numpy()
        found["months"] = known.months
        # In twentieths, rounded up: only 0 means none, and no small count shows.
        found["in_months"] = float(np.ceil(20 * inside.mean()) / 20)
    return found


def overlap(known: Sketch, bags: Bags, groups: Array, fitted_records: int) -> Overlap:
    """`known` is the sketch of `fitted_records` training records. `groups` are (bag,) patients."""
    marks, patients = np.unique(_marks(bags)), len(np.unique(groups))
    shared, noise = _shared(known.counters, marks)
    by_chance = known.chance * len(bags)
    shared -= by_chance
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
    rows = zip(places, bags.sizes.tolist(), strict=True)
    return _hashes(np.sort(row[:size]).tobytes() for row, size in rows)


def _id_marks(table: Table) -> Array:
    ids = table.records["id"].drop_nulls().str.to_lowercase().unique()
    return _hashes(each.encode() for each in ids)


def _hashes(items: Iterable[bytes]) -> Array:
    digests = (hashlib.blake2b(item, digest_size=8).digest() for item in items)
    return np.frombuffer(b"".join(digests), "<i8")


def _months(table: Table) -> pl.Series:
    """Months, since the first and the last day are each one patient's."""
    return table.records["day"].drop_nulls().dt.strftime("%Y-%m")


def _one_each(marks: Array, groups: Array) -> Array:
    """More would let a patient with many visits stand out of the noise."""
    order = np.argsort(marks)
    return np.asarray(marks[order][np.unique(groups[order], return_index=True)[1]])


def _counted(marks: Array) -> Array:
    return np.bincount((marks >> 1) % COUNTERS, 2.0 * (marks & 1) - 1, COUNTERS)


def _noisy(marks: Array, earlier: str | None) -> str:
    # Never seeded: whoever could repeat the noise could take it away.
    counters = _counted(marks) + np.random.default_rng().normal(0, NOISE, COUNTERS).round()
    if earlier:
        counters += _counters(earlier)
    return base64.b64encode(counters.clip(-127, 127).astype(np.int8).tobytes()).decode()


def _counters(packed: str) -> Array:
    return np.frombuffer(base64.b64decode(packed), np.int8).astype(np.float64)


def _shared(packed: str, marks: Array) -> tuple[float, float]:
    """How many of the marks the counters hold, and that estimate's variance."""
    theirs, ours = _counters(packed), _counted(marks)
    return float(theirs @ ours), float(ours @ ours * np.mean(theirs**2))


def _roughly(count: float) -> int:
    return int(round(count, -1))
