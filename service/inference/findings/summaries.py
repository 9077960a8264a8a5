"""The summaries of a repeated number. To add one, add an entry to `SUMMARIES`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

Array = NDArray[Any]
BLOCK = 256  # A longer window is reduced by doubling, in time that grows with its logarithm.


@dataclass(frozen=True)
class Windows:
    """Each window is some runs of `values`, which are in order of time. None is empty."""

    values: Array
    starts: Array  # (run, window)
    stops: Array

    @cached_property
    def sizes(self) -> Array:
        return np.asarray((self.stops - self.starts).sum(axis=0))

    @cached_property
    def last(self) -> Array:
        """The index of each window's latest value."""
        return np.asarray(np.where(self.stops > self.starts, self.stops, 0).max(axis=0) - 1)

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


SUMMARIES: dict[str, Callable[[Windows], Array]] = {
    "last": lambda w: w.values[w.last],
    "lowest": lambda w: w.reduce(np.minimum, np.inf),
    "highest": lambda w: w.reduce(np.maximum, -np.inf),
    "mean": lambda w: w.reduce(np.add, 0) / w.sizes,
}


def _known(name: str) -> str:
    if name not in SUMMARIES:
        raise ValueError(f"Choose among {', '.join(SUMMARIES)}")
    return name


SummaryName = Annotated[str, AfterValidator(_known)]
