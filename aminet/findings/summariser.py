"""From dated events to findings. Training and every way into the service use this one piece."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.events import ALWAYS, BIRTH, DAY, HOUR, age_in_years, exact, look_back_start, start_of
from aminet.findings.interpreter import IGNORED, UNKNOWN, Events, Interpreter
from aminet.findings.plausibility import Span
from aminet.findings.summaries import SUMMARIES, Windows
from aminet.findings.vocabulary import History, Part, Statement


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


# Findings are rounded, so that the same events give the same text however they are summed.
DIGITS = 4


class Summarised(NamedTuple):
    """Prediction `rows[i]` has the statement `statement_ids[i]`. `rows` is sorted."""

    statements: list[Statement]  # Each once, so for one prediction these are all that it has.
    rows: Array
    statement_ids: Array
    outcomes: Array  # By event: the index of its concept, or why it was not used.


class Summariser:
    def __init__(
        self, history: History, aliases: Mapping[str, str], spans: Mapping[str, Span] | None = None
    ) -> None:
        self.history, self._concepts = history, history.concepts
        self.interpreter = Interpreter(history.concepts, aliases, spans)
        self.concept, self._births = self.interpreter.concept, self.interpreter.births
        self.starts_stay = self.interpreter.starts_stay
        # These are by concept, with one more place for what has none.
        self._lasts = np.array([*(c.lasts or BIRTH in c.codes for c in self._concepts), False])
        self._by_summary = defaultdict[str, Array](lambda: np.full(len(self._lasts), -1))
        self._findings: list[Part] = []
        for index, concept in enumerate(self._concepts):
            for part in concept.parts:
                self._by_summary[part.summary][index] = len(self._findings)
                self._findings.append(part)

    def summarise(self, events: Events, as_of: Array, owners: Array | None = None) -> Summarised:
        """A code that the model does not know is stated as itself.

        Args:
            as_of: (prediction,) its time.
            owners: (prediction,) its patient, in rising order. Default: all are patient 0's.
        """
        owners = np.zeros(len(as_of), np.int64) if owners is None else owners
        sent, events = len(events.times), self.interpreter.with_shared(events)
        outcomes, values, answers, times = self.interpreter.usable(events)
        patients = events.patients
        is_birth = np.isin(outcomes, self._births)
        earliest = look_back_start(as_of, self.history.look_back_days)
        counts = in_any_window(patients, times, owners, as_of, earliest)
        counts |= self._lasts[np.maximum(outcomes, -1)]
        outcomes[~counts | (is_birth & (times == ALWAYS))] = IGNORED

        # Each unknown code is a symptom of its own, numbered after the concepts.
        concepts, is_unknown = outcomes.copy(), outcomes == UNKNOWN
        codes = np.array([code for code, _, _ in events.labels], object)
        strange_labels, label_of = np.unique(events.label_ids[is_unknown], return_inverse=True)
        strange, code_of = np.unique(codes[strange_labels], return_inverse=True)
        concepts[is_unknown] = len(self._concepts) + code_of[label_of]
        columns = [each[concepts >= 0] for each in (patients, concepts, times, values)]
        if (clock := self.interpreter.clock) is not None:
            own = self.interpreter.stay_starts(events)
            starts = patients[own], np.full(own.sum(), clock), times[own], np.ones(own.sum())
            columns = [np.r_[pair] for pair in zip(columns, starts, strict=True)]
        if not len(none := columns[0]):
            return Summarised([], none, none, outcomes[:sent])
        rows, findings, values = self._findings_of(*columns, as_of=as_of, owners=owners)

        def statement(finding: int, value: float) -> Statement:
            if finding >= len(self._findings):
                return strange[finding - len(self._findings)], "present", ""
            name, kind, _, _ = self._findings[finding]
            if kind == "symptom":
                return name, "present", ""
            shown = answers[int(value)] if kind == "category" else f"{value:.{DIGITS}g}"
            return name, "value", shown

        values, value_ids = np.unique(values, return_inverse=True)
        pairs, pair_ids = np.unique(findings * len(values) + value_ids, return_inverse=True)
        stated = map(
            statement, (pairs // len(values)).tolist(), values[pairs % len(values)].tolist()
        )
        numbers: dict[Statement, int] = {}
        ids = np.array([numbers.setdefault(each, len(numbers)) for each in stated], np.int64)
        order = np.argsort(rows, kind="stable")
        return Summarised(list(numbers), rows[order], ids[pair_ids[order]], outcomes[:sent])

    def _findings_of(
        self,
        patients: Array,
        concepts: Array,
        times: Array,
        values: Array,
        *,
        as_of: Array,
        owners: Array,
    ) -> tuple[Array, Array, Array]:
        """From usable events to each finding of each prediction: its row, its index, its value."""
        # Of results at one time the highest is the last, and one that is sent twice counts once.
        width = concepts.max() + 1
        keys = patients * width + concepts
        order = np.lexsort((values, times, keys))
        keys, times, values = keys[order], times[order], values[order]
        is_new = np.r_[True, (np.diff(keys) != 0) | (np.diff(times) != 0) | (np.diff(values) != 0)]
        times, values = times[is_new], values[is_new]
        keys, series = np.unique(keys[is_new], return_inverse=True)

        # A window for each of a patient's concepts, at each of their predictions.
        first, stop = (np.searchsorted(owners, keys // width + n) for n in (0, 1))
        own = np.repeat(np.arange(len(keys)), stop - first)
        rows = np.arange(len(own)) + (stop - np.cumsum(stop - first))[own]
        concepts = (keys % width)[own]
        search, hours = (
            Series(series, times),
            np.where(times == ALWAYS, np.nan, start_of(times) / HOUR),
        )
        known = np.minimum(concepts, len(self._concepts))

        @cache
        def windows(is_recent: bool) -> tuple[Array, Windows]:
            """Those that hold an event, and which they are."""
            history, now = self.history, as_of[rows]
            days = (history.recent_hours or 0) / 24 if is_recent else history.look_back_days
            earliest = np.where(self._lasts[known], ALWAYS, look_back_start(now, days))
            starts, stops = search.windows(own, now, earliest)
            (filled,) = np.nonzero((stops > starts).any(axis=0))
            now_hours = exact(now[filled]) / HOUR
            return filled, Windows(values, hours, starts[:, filled], stops[:, filled], now_hours)

        filled, whole = windows(False)
        strange = filled[concepts[filled] >= len(self._concepts)]
        after = concepts[strange] - len(self._concepts) + len(self._findings)
        parts = [(rows[strange], after, np.ones(len(strange)))]
        for name, by_concept in self._by_summary.items():
            filled, own_windows = windows(SUMMARIES[name].is_recent)
            findings, found = by_concept[known[filled]], SUMMARIES[name].of(own_windows)
            if name == "last" and (born := np.isin(concepts[filled], self._births)).any():
                found[born] = age_in_years(times[whole.last[born]], as_of[rows[filled[born]]])
            wanted = (findings >= 0) & ~np.isnan(found)
            parts.append((rows[filled[wanted]], findings[wanted], found[wanted]))
        found_rows, findings, found = map(np.concatenate, zip(*parts, strict=True))
        return found_rows, findings, found
