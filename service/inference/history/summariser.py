"""From dated events to findings. Training and every way into the service use this one piece."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from service.inference.findings.bags import Array
from service.inference.findings.summaries import SUMMARIES, Windows
from service.inference.findings.vocabulary import Concept, History, State
from service.inference.history.events import (
    ALWAYS,
    BIRTH,
    DEATH,
    Event,
    canonical,
    has_happened,
    in_window,
    start_of,
)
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
    """The events of several records, as columns."""

    records: Array
    times: Array
    numbers: Array  # NaN where there is none.
    label_ids: Array
    labels: Sequence[Label]

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Events":
        """Of one record."""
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
    """A statement for each finding of each record, as columns."""

    records: list[int]
    names: list[str]
    states: list[State]
    texts: list[str]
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
        self._findings = [concept.findings for concept in self._concepts]
        self._remembered = lru_cache(8192)(self._meaning)

    def concept(self, code: str) -> Concept | None:
        index = self._index.get(key_of(code))
        return None if index is None else self._concepts[index]

    def summarise(self, events: Events, as_of: Array) -> Summarised:
        """`as_of` is by record. A code that the model does not know is stated as itself."""
        records, times, numbers, label_ids, labels = events
        meanings = []
        for label in labels:
            is_short = len(label[1] or "") <= 128
            meanings.append(self._remembered(label) if is_short else self._meaning(label))
        answers = sorted({each.answer for each in meanings})
        ranks = {answer: rank for rank, answer in enumerate(answers)}
        table = [(*each[:4], ranks[each.answer] if each.answer else np.nan) for each in meanings]
        concepts, stated, scale, shift, answer = np.reshape(table, (-1, 5))[label_ids].T
        concepts = concepts.astype(np.int64)

        def is_of(wanted: list[bool]) -> Array:
            return np.asarray(np.array([*wanted, False])[np.maximum(concepts, -1)])

        is_birth = is_of([BIRTH in each.codes for each in self._concepts])
        is_number = is_of([each.kind == "number" for each in self._concepts]) & ~is_birth
        is_category = is_of([each.kind == "category" for each in self._concepts])
        now = as_of[records]
        counts = in_window(times, now, self.history.look_back_days)
        counts[is_birth] = (has_happened(times, now) & (times != ALWAYS))[is_birth]

        values = np.where(np.isnan(numbers), stated, numbers)
        with np.errstate(over="ignore"):
            values = np.where(is_number, values * scale + shift, np.where(values == 0, np.nan, 1))
        values = np.where(is_category, answer, values)
        values[is_birth & counts] = _age(times[is_birth & counts], now[is_birth & counts])
        outcomes = np.where((concepts >= 0) & np.isnan(values), IGNORED, concepts)
        outcomes[(is_category & ~np.isnan(numbers)) | np.isinf(values)] = UNREADABLE
        outcomes[~counts] = IGNORED

        used = outcomes >= 0
        rows = list(self._rows(records[used], concepts[used], times[used], values[used], answers))
        unknown = np.unique((records * len(labels) + label_ids)[outcomes == UNKNOWN]).tolist()
        codes = {(each // len(labels), labels[each % len(labels)][0]) for each in unknown}
        rows += [(record, code, "present", "") for record, code in sorted(codes)]
        columns = [list(column) for column in zip(*rows, strict=True)] or [[], [], [], []]
        return Summarised(columns[0], columns[1], columns[2], columns[3], outcomes)

    def _rows(
        self, records: Array, concepts: Array, times: Array, values: Array, answers: list[str]
    ) -> Iterator[tuple[int, str, State, str]]:
        if not len(records):
            return
        # Of results at one time the highest is the last, and one that is sent twice counts once.
        keys = records * len(self._concepts) + concepts
        order = np.lexsort((values, times, keys))
        keys, times, values = keys[order], times[order], values[order]
        is_new = np.r_[True, (np.diff(keys) != 0) | (np.diff(times) != 0) | (np.diff(values) != 0)]
        keys, values = keys[is_new], values[is_new]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        windows = Windows(values, starts, np.r_[starts[1:], len(keys)])
        by_summary = {name: summarise(windows).tolist() for name, summarise in SUMMARIES.items()}
        for row, key in enumerate(keys[starts].tolist()):
            record, index = divmod(key, len(self._concepts))
            concept = self._concepts[index]
            if concept.kind == "symptom":
                yield record, concept.name, "present", ""
            elif concept.kind == "category":
                yield record, concept.name, "value", answers[int(by_summary["last"][row])]
            else:
                for name, how in zip(
                    self._findings[index], concept.summaries or ["last"], strict=True
                ):
                    yield record, name, "value", f"{by_summary[how][row]:.{DIGITS}g}"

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


def _age(births: Array, now: Array) -> Array:
    """In whole years, by the calendar."""

    def as_number(times: Array) -> Array:
        days = times.astype("datetime64[us]").astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        return np.asarray(months.astype(np.int64) * 31 + (days - months).astype(np.int64))

    return np.asarray((as_number(now) - as_number(start_of(births))) // (12 * 31))
