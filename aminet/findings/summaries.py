"""The summaries of a repeated number. To add one, add an entry to `SUMMARIES`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from aminet.arrays import Array
from aminet.time import ALWAYS, Clock, Times

BLOCK = 256  # A longer window is reduced by doubling, in time that grows with its logarithm.


@dataclass(frozen=True)
class Windows:
    """Each window is some runs of `values`, which are in order of time. None is empty."""

    values: Array
    times: Array  # By value, the earliest that it can have been taken.
    starts: Array  # (run, window)
    stops: Array
    now: Times  # By window, its as-of time.
    clock: Clock

    @cached_property
    def sizes(self) -> Array:
        return np.asarray((self.stops - self.starts).sum(axis=0))

    @cached_property
    def last(self) -> Array:
        """The index of each window's latest value."""
        return np.asarray(np.where(self.stops > self.starts, self.stops, 0).max(axis=0) - 1)

    @cached_property
    def first(self) -> Array:
        return np.asarray(np.where(self.stops > self.starts, self.starts, self.last).min(axis=0))

    @property
    def hours_since(self) -> Array:
        """To the second. NaN where the latest value has no time."""
        last = self.times[self.last]
        seconds = np.round(-self.clock.elapsed(self.now, last) / 1e6)
        return np.where(last == ALWAYS, np.nan, seconds / 3600)

    def reduce(self, operation: np.ufunc, identity: float) -> Array:
        found = np.full(len(self.sizes), identity, float)
        for starts, stops in zip(self.starts, self.stops, strict=True):
            if (own := stops > starts).any():
                run = _reduced(operation, self.values, starts[own], stops[own])
                found[own] = operation(found[own], run)
        return found


def _reduced(operation: np.ufunc, values: Array, starts: Array, stops: Array) -> Array:
    """Each run's result depends on its own values alone, so training and serving round alike."""
    rest = (stops - starts - 1) // BLOCK * BLOCK
    at = stops - rest
    found = operation.reduceat(np.r_[values, 0], np.column_stack([starts, at]).ravel())[::2]
    width = 1  # `values[i]` stands for this many, from `i` on.
    while width <= rest.max():
        own = (rest & width) > 0
        found[own] = operation(found[own], values[at[own]])
        at[own] += width
        values, width = operation(values[:-width], values[width:]), 2 * width
    return np.asarray(found)


class Summary(NamedTuple):
    of: Callable[[Windows], Array]  # NaN where there is none.
    option: str | None  # What --summaries calls it.
    unit: str | None = None  # If it is not in the unit of the values. "" is none.
    is_recent: bool = False  # Whether it is of the short look-back.

    @property
    def is_a_result(self) -> bool:
        """Whether it lies among the values themselves."""
        return self.unit is None and self.option != "change"


SUMMARIES = {
    "last": Summary(lambda w: w.values[w.last], "last"),
    "lowest": Summary(lambda w: w.reduce(np.minimum, np.inf), "lowest"),
    "highest": Summary(lambda w: w.reduce(np.maximum, -np.inf), "highest"),
    "mean": Summary(lambda w: w.reduce(np.add, 0) / w.sizes, "mean"),
    "first": Summary(lambda w: w.values[w.first], "first"),
    "change": Summary(lambda w: w.values[w.last] - w.values[w.first], "change"),
    "count": Summary(lambda w: w.sizes.astype(float), "count", unit=""),
    "hours since": Summary(lambda w: w.hours_since, "since", unit="h"),
    "days since": Summary(lambda w: w.hours_since / 24, "since", unit="d"),
}
SUMMARIES |= {
    f"recent {name}": SUMMARIES[name]._replace(option=None, is_recent=True)
    for name in ("lowest", "highest", "mean")
}


def _among(names: Iterable[str | None]) -> AfterValidator:
    known = list(dict.fromkeys(filter(None, names)))

    def checked(name: str) -> str:
        if name not in known:
            raise ValueError(f"Choose among {', '.join(known)}")
        return name

    return AfterValidator(checked)


SummaryName = Annotated[str, _among(SUMMARIES)]
SummaryOption = Annotated[str, _among(each.option for each in SUMMARIES.values())]
