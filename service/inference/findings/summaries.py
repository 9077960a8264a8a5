"""The summaries of a repeated number. To add one, add an entry to `SUMMARIES`."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator


class Windows(NamedTuple):
    """Window `i` holds `values[starts[i] : stops[i]]`, in order of time. None is empty."""

    values: NDArray[Any]
    starts: NDArray[Any]
    stops: NDArray[Any]

    def reduce(self, operation: np.ufunc) -> NDArray[Any]:
        return np.asarray(operation.reduceat(self.values, self.starts))


SUMMARIES: dict[str, Callable[[Windows], NDArray[Any]]] = {
    "last": lambda w: w.values[w.stops - 1],
    "lowest": lambda w: w.reduce(np.minimum),
    "highest": lambda w: w.reduce(np.maximum),
    "mean": lambda w: w.reduce(np.add) / (w.stops - w.starts),
}


def _known(name: str) -> str:
    if name not in SUMMARIES:
        raise ValueError(f"Choose among {', '.join(SUMMARIES)}")
    return name


SummaryName = Annotated[str, AfterValidator(_known)]
