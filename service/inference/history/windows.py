"""Which events fall in which prediction's look-back, without listing every such pair."""

import numpy as np

from service.inference.findings.bags import Array
from service.inference.history.events import ALWAYS, DAY


class Series:
    """Events in order of series and then of time. A series is any run that is searched alone, such
    as one patient's results of one test."""

    def __init__(self, series: Array, times: Array) -> None:
        self._times, ranks = np.unique(times, return_inverse=True)
        self._keys = series * (len(self._times) + 1) + ranks

    def windows(self, series: Array, as_of: Array, earliest: Array) -> tuple[Array, Array]:
        """For each window, the events that `in_window` accepts, as three runs of indices.

        Args:
            series, as_of, earliest: (window,) its series, and its two ends.

        Returns:
            The runs' starts and stops, each (3, window): the events with no time, those within
            the look-back and, as of a date, those that have only that date.
        """
        first = series * (len(self._times) + 1)

        def before(time: Array | int, rows: Array | slice = slice(None)) -> Array:
            ranks = np.searchsorted(self._times, time)
            return np.asarray(np.searchsorted(self._keys, first[rows] + ranks))

        starts, stops = np.zeros((2, 3, len(series)), np.int64)
        if self._times[0] == ALWAYS:
            starts[0], stops[0] = before(ALWAYS), before(ALWAYS + 1)
        starts[1], stops[1] = before(np.maximum(earliest, ALWAYS + 1)), before(as_of + 1)
        (dates,) = np.nonzero(as_of % DAY == 0)
        for ends, time in ((starts, DAY - 1), (stops, DAY)):
            ends[2, dates] = before(as_of[dates] + time, dates)
        return starts, stops


def in_any_window(
    patients: Array, times: Array, owners: Array, as_of: Array, earliest: Array
) -> Array:
    """(event,): whether it counts for any prediction. `owners` are the predictions' patients."""
    if not len(times):
        return np.zeros(0, bool)
    order = np.lexsort((times, patients))
    starts, stops = Series(patients[order], times[order]).windows(owners, as_of, earliest)
    opened, closed = (np.bincount(e.ravel(), minlength=len(times) + 1) for e in (starts, stops))
    counts = np.empty(len(times), bool)
    counts[order] = np.cumsum(opened - closed)[:-1] > 0
    return counts
