"""From dated events to findings. Training and every way into the service use this one piece."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.summaries import SUMMARIES, Windows
from service.inference.findings.vocabulary import Concept, History, Kind, Statement
from service.inference.history.events import (
    ALWAYS,
    BIRTH,
    DAY,
    DEATH,
    Event,
    age_in_years,
    canonical,
)
from service.inference.history.windows import Series, in_any_window
from service.parsing import text, units

# Findings are rounded, so that the same events give the same text however they are summed.
DIGITS = 4
UNKNOWN, IGNORED, OTHER_UNIT, UNREADABLE = -1, -2, -3, -4
UNUSABLE = {
    OTHER_UNIT: "in a unit that cannot be converted",
    UNREADABLE: "not of the kind that the model reads",
}
_UNSURE = text.NOT_KNOWN | {"indeterminate", "equivocal", "inconclusive", "not done", "cancelled"}

Label = tuple[str, str | None, str | None]  # An event's code, text and unit.


class Events(NamedTuple):
    """The events of several patients, as columns."""

    patients: Array
    times: Array
    numbers: Array  # NaN where there is none.
    label_ids: Array
    labels: Sequence[Label]

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Events":
        """Of one patient."""
        labels: dict[Label, int] = {}
        numbers, label_ids = [], []
        for _, code, value, unit in events:
            word = ("yes" if value else "no") if isinstance(value, bool) else value
            label = code, word if isinstance(word, str) else None, unit
            label_ids.append(labels.setdefault(label, len(labels)))
            numbers.append(np.nan if word is None or isinstance(word, str) else word)
        times = np.array([event.time for event in events], np.int64)
        columns = np.array(numbers, np.float64), np.array(label_ids, np.int64)
        return cls(np.zeros(len(events), np.int64), times, *columns, list(labels))


class Summarised(NamedTuple):
    """Prediction `rows[i]` has the statement `statement_ids[i]`. `rows` is sorted."""

    statements: list[Statement]  # Each once, so for one prediction these are all that it has.
    rows: Array
    statement_ids: Array
    outcomes: Array  # By event: the index of its concept, or why it was not used.


class _Meaning(NamedTuple):
    concept: int
    number: float = np.nan  # What its text says, where the event has no number.
    scale: float = 1.0  # To the concept's unit.
    shift: float = 0.0
    answer: str = ""


class Summariser:
    def __init__(self, history: History, aliases: Mapping[str, str]) -> None:
        self.history, self._concepts = history, history.concepts
        codes = {key_of(code): i for i, each in enumerate(self._concepts) for code in each.codes}
        names = {text.fold(each.name): i for i, each in enumerate(self._concepts)} | codes
        others = {key_of(a): names[key_of(n)] for a, n in aliases.items() if key_of(n) in names}
        self._index = names | others | codes
        self._births = [i for i, each in enumerate(self._concepts) if BIRTH in each.codes]
        # These are by concept, with one more place for what has none.
        kinds = np.array([*(each.kind for each in self._concepts), ""])
        self._is_number, self._is_category = kinds == "number", kinds == "category"
        self._is_number[self._births] = False
        self._by_summary = {name: np.full(len(kinds), -1) for name in SUMMARIES}
        self._findings: list[tuple[str, Kind]] = []
        for index, concept in enumerate(self._concepts):
            for name, summary in zip(concept.findings, concept.summaries or ["last"], strict=True):
                self._by_summary[summary][index] = len(self._findings)
                self._findings.append((name, concept.kind))
        self._remembered = lru_cache(8192)(self._meaning)

    def concept(self, code: str) -> Concept | None:
        index = self._index.get(key_of(code))
        return None if index is None else self._concepts[index]

    def summarise(self, events: Events, as_of: Array, owners: Array | None = None) -> Summarised:
        """A code that the model does not know is stated as itself.

        Args:
            as_of: (prediction,) its time.
            owners: (prediction,) its patient, in rising order. Default: all are patient 0's.
        """
        owners = np.zeros(len(as_of), np.int64) if owners is None else owners
        outcomes, values, answers = self._values(events)
        patients, times = events.patients, events.times
        is_birth = np.isin(outcomes, self._births)
        counts = in_any_window(patients, times, owners, as_of, self.earliest(as_of))
        outcomes[np.where(is_birth, times == ALWAYS, ~counts)] = IGNORED

        # Each unknown code is a symptom of its own, numbered after the concepts.
        concepts, is_unknown = outcomes.copy(), outcomes == UNKNOWN
        codes = np.array([code for code, _, _ in events.labels], object)
        strange_labels, label_of = np.unique(events.label_ids[is_unknown], return_inverse=True)
        strange, code_of = np.unique(codes[strange_labels], return_inverse=True)
        concepts[is_unknown] = len(self._concepts) + code_of[label_of]
        if not (used := concepts >= 0).any():
            return Summarised([], concepts[used], concepts[used], outcomes)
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
        return Summarised(list(numbers), rows[order], ids[pair_ids[order]], outcomes)

    def earliest(self, as_of: Array) -> Array:
        """The start of each look-back."""
        days = self.history.look_back_days
        return np.full(len(as_of), ALWAYS) if days is None else as_of - days * DAY

    def _values(self, events: Events) -> tuple[Array, Array, list[str]]:
        """By event, its concept or why it has none, and its value. That is a number in the
        concept's unit, or else an index into the answers, which come third."""
        meanings = [
            self._remembered(label) if len(label[1] or "") <= 128 else self._meaning(label)
            for label in events.labels
        ]
        answers = sorted({each.answer for each in meanings})
        ranks = {answer: rank for rank, answer in enumerate(answers)}
        table = [(*each[:4], ranks[each.answer] if each.answer else np.nan) for each in meanings]
        concepts, stated, scale, shift, answer = np.reshape(table, (-1, 5))[events.label_ids].T
        concepts, numbers = concepts.astype(np.int64), events.numbers
        kinds = np.maximum(concepts, -1)
        is_number, is_category = self._is_number[kinds], self._is_category[kinds]
        values = np.where(np.isnan(numbers), stated, numbers)
        with np.errstate(over="ignore"):
            values = np.where(is_number, values * scale + shift, np.where(values == 0, np.nan, 1))
        values = np.where(is_category, answer, values)
        outcomes = np.where((concepts >= 0) & np.isnan(values), IGNORED, concepts)
        outcomes[(is_category & ~np.isnan(numbers)) | np.isinf(values)] = UNREADABLE
        return outcomes, np.where(concepts == UNKNOWN, 1, values), answers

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
        earliest = np.where(is_birth, ALWAYS, self.earliest(as_of)[rows])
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

    def _meaning(self, label: Label) -> _Meaning:
        code, word, unit = label
        index, folded = self._index.get(key_of(code)), text.fold(word or "")
        is_denied = text.test_result(folded) is False
        if index is None:
            return _Meaning(IGNORED if code in (BIRTH, DEATH) or is_denied else UNKNOWN)
        concept = self._concepts[index]
        if concept.kind == "symptom":
            if folded in _UNSURE:
                return _Meaning(UNREADABLE)
            return _Meaning(IGNORED if is_denied else index)
        if concept.kind == "category":
            word = "" if folded in text.MISSING else text.tidy(word or "")
            return _Meaning(index, answer=concept.answers.get(word, word))
        number = np.nan
        if folded not in text.MISSING | text.MISSING_NUMBER:
            if (found := text.quantity(folded)) is None:
                return _Meaning(UNREADABLE)
            number, written = found
            if written and not (unit or concept.unit):
                return _Meaning(UNREADABLE)
            if written and text.fold(unit or "") != written:
                unit = text.tidy(word or "")[-len(written) :]
        if not (unit and concept.unit):
            return _Meaning(index, number)
        zero, one = (units.convert(each, unit, concept.unit) for each in (0.0, 1.0))
        if zero is None or one is None:
            return _Meaning(OTHER_UNIT)
        return _Meaning(index, number, one - zero, zero)


def key_of(code: str) -> str:
    return text.fold(canonical(code))
