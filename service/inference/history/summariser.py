"""From dated events to findings. Training and every way into the service use this one piece."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.summaries import SUMMARIES, Windows
from service.inference.findings.vocabulary import History, Kind, Statement
from service.inference.history.events import (
    ALWAYS,
    age_in_years,
    look_back_start,
)
from service.inference.history.interpreter import IGNORED, UNKNOWN, Events, Interpreter
from service.inference.history.windows import Series, in_any_window

# Findings are rounded, so that the same events give the same text however they are summed.
DIGITS = 4


class Summarised(NamedTuple):
    """Prediction `rows[i]` has the statement `statement_ids[i]`. `rows` is sorted."""

    statements: list[Statement]  # Each once, so for one prediction these are all that it has.
    rows: Array
    statement_ids: Array
    outcomes: Array  # By event: the index of its concept, or why it was not used.


class Summariser:
    def __init__(self, history: History, aliases: Mapping[str, str]) -> None:
        self.history, self._concepts = history, history.concepts
        self._interpreter = Interpreter(history.concepts, aliases)
        self.concept, self._births = self._interpreter.concept, self._interpreter.births
        self._by_summary = {name: np.full(len(self._concepts) + 1, -1) for name in SUMMARIES}
        self._findings: list[tuple[str, Kind]] = []
        for index, concept in enumerate(self._concepts):
            for name, summary in zip(concept.findings, concept.summaries or ["last"], strict=True):
                self._by_summary[summary][index] = len(self._findings)
                self._findings.append((name, concept.kind))

    def summarise(self, events: Events, as_of: Array, owners: Array | None = None) -> Summarised:
        """A code that the model does not know is stated as itself.

        Args:
            as_of: (prediction,) its time.
            owners: (prediction,) its patient, in rising order. Default: all are patient 0's.
        """
        owners = np.zeros(len(as_of), np.int64) if owners is None else owners
        sent, events = len(events.times), self._interpreter.with_shared(events)
        outcomes, values, answers = self._interpreter.values(events)
        patients, times = events.patients, events.times
        is_birth = np.isin(outcomes, self._births)
        earliest = look_back_start(as_of, self.history.look_back_days)
        counts = in_any_window(patients, times, owners, as_of, earliest)
        outcomes[np.where(is_birth, times == ALWAYS, ~counts)] = IGNORED

        # Each unknown code is a symptom of its own, numbered after the concepts.
        concepts, is_unknown = outcomes.copy(), outcomes == UNKNOWN
        codes = np.array([code for code, _, _ in events.labels], object)
        strange_labels, label_of = np.unique(events.label_ids[is_unknown], return_inverse=True)
        strange, code_of = np.unique(codes[strange_labels], return_inverse=True)
        concepts[is_unknown] = len(self._concepts) + code_of[label_of]
        if not (used := concepts >= 0).any():
            return Summarised([], concepts[used], concepts[used], outcomes[:sent])
        columns = (each[used] for each in (patients, concepts, times, values))
        rows, findings, values = self._findings_of(*columns, as_of=as_of, owners=owners)

        def statement(finding: int, value: float) -> Statement:
            if finding >= len(self._findings):
                return strange[finding - len(self._findings)], "present", ""
            name, kind = self._findings[finding]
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
        is_birth = np.isin(concepts, self._births)
        earliest = np.where(
            is_birth, ALWAYS, look_back_start(as_of[rows], self.history.look_back_days)
        )
        starts, stops = Series(series, times).windows(own, as_of[rows], earliest)
        (filled,) = np.nonzero((stops > starts).any(axis=0))
        rows, concepts, is_birth = rows[filled], concepts[filled], is_birth[filled]
        windows = Windows(values, starts[:, filled], stops[:, filled])

        (strange,) = np.nonzero(concepts >= len(self._concepts))
        after = concepts[strange] - len(self._concepts) + len(self._findings)
        parts = [(rows[strange], after, np.ones(len(strange)))]
        for name, by_concept in self._by_summary.items():
            findings = by_concept[np.minimum(concepts, len(self._concepts))]
            if (wanted := findings >= 0).any():
                found = SUMMARIES[name](windows)
                found[is_birth] = age_in_years(times[windows.last[is_birth]], as_of[rows[is_birth]])
                parts.append((rows[wanted], findings[wanted], found[wanted]))
        rows, findings, values = map(np.concatenate, zip(*parts, strict=True))
        return rows, findings, values
