"""A source whose results are mostly in another unit than the model's.

Its implausible results would be left out, but the rest would be scored as they stand.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.errors import TableError
from aminet.findings.plausibility import Limits, is_within

FEWEST_RESULTS = 5
# A few very ill patients may all be past the model's range. So many different values are not.
FEWEST_EXTREMES = 10


class Results(NamedTuple):
    """(result,) each different one."""

    values: Array  # As read in the model's unit.
    has_unit: Array
    counts: Array

    @classmethod
    def of(cls, rows: Iterable[tuple[float, bool, int]]) -> "Results":
        values, has_unit, counts = np.array(list(rows), float).reshape(-1, 3).T
        return cls(values, has_unit > 0, counts)


@dataclass
class UnitFaults:
    # By source, finding, the model's unit, and the unit that they seem to be in or None if that.
    results: Counter[tuple[str, str, str, str | None]] = field(default_factory=Counter)

    def add(self, source: str, name: str, limits: Limits, results: Results) -> None:
        values, has_unit, counts = results
        is_odd = np.where(has_unit, limits.is_impossible(values), limits.is_unheard_of(values))
        is_open, is_taken = ~has_unit & ~is_within(values, limits.trained), np.zeros_like(is_odd)
        for unit, converted in limits.others.items():
            extremes = is_open & is_within(converted(values), limits.trained)
            fits = is_odd & is_within(converted(values), limits.likely)
            fits |= extremes & (extremes.sum() >= FEWEST_EXTREMES)
            self.results[source, name, limits.unit, unit] += int(counts[fits & ~is_taken].sum())
            is_taken |= fits
        self.results[source, name, limits.unit, None] += int(counts[~is_taken].sum())

    def check(self) -> None:
        totals = Counter[tuple[str, str]]()
        for (source, name, _, _), count in self.results.items():
            totals[source, name] += count
        for (source, name, own, other), count in self.results.items():
            if other and count >= FEWEST_RESULTS and 2 * count > totals[source, name]:
                raise TableError(
                    f"{source}: {count:,} of {totals[source, name]:,} results for {name!r} seem to "
                    f"be in {other}, and the model reads {own}. Convert them, or give each its "
                    "unit. To go on without them, use --drop."
                )
