"""What each event means to a model: its concept, and its value in that concept's terms."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from aminet import text, units
from aminet.arrays import Array
from aminet.codes import BIRTH, DEATH, SYSTEMS, canonical, key_of, matcher
from aminet.events import Events, Label
from aminet.findings.plausibility import NOTHING, Limits, Span, is_within, limits_of
from aminet.findings.vocabulary import Concept
from aminet.language.answers import affirms, answer_in, is_unsure
from aminet.time import ALWAYS, UNDATED, Times

UNKNOWN, IGNORED, OTHER_UNIT, UNREADABLE, IMPOSSIBLE, NO_TIME = range(-1, -7, -1)
UNUSABLE = {
    OTHER_UNIT: "in a unit that cannot be converted",
    UNREADABLE: "not of the kind that the model reads",
    IMPOSSIBLE: "impossible in the model's unit",
    NO_TIME: "without a time",
}

# Marks a study's code among an event's other codings. It is never a finding, but may start a stay.
ALSO = "aminet|also "


class _Meaning(NamedTuple):
    concept: int
    number: float = np.nan  # What its text says, where the event has no number.
    scale: float = 1.0  # To the concept's unit.
    shift: float = 0.0
    answer: str = ""


class Interpreter:
    """`spans` are a trained model's `result_spans`. With None, no event is doubted."""

    def __init__(
        self,
        concepts: Sequence[Concept],
        aliases: Mapping[str, str],
        spans: Mapping[str, Span] | None = None,
    ) -> None:
        self._concepts, self._spans = concepts, spans
        self.clock = next((i for i, each in enumerate(concepts) if each.is_clock), None)
        starts = [] if self.clock is None else start_codes(concepts[self.clock], aliases)
        self.starts_stay = matcher(with_marks(starts))
        codes = {
            key_of(c): i for i, each in enumerate(concepts) for c in each.codes if i != self.clock
        }
        names = {
            text.normalise(each.name): i for i, each in enumerate(concepts) if i != self.clock
        } | codes
        others = {key_of(a): names[key_of(n)] for a, n in aliases.items() if key_of(n) in names}
        self._exact = names | others | codes
        wide = (key for key in sorted(others, key=len, reverse=True) if key.endswith("*"))
        self._prefixes = {key[:-1]: others[key] for key in wide}
        self._sharers: dict[str, list[str]] = {}
        for i, each in enumerate(self._concepts):
            for key in set(map(key_of, each.codes[1:] if each.kind == "symptom" else ())):
                if codes[key] != i:
                    self._sharers.setdefault(key, []).append(each.codes[0])
        self.births = [i for i, each in enumerate(self._concepts) if BIRTH in each.codes]
        # These are by concept, with one more place for what has none.
        kinds = np.array([*(concept.kind for concept in self._concepts), ""])
        self._is_number, self._is_category = kinds == "number", kinds == "category"
        self._is_number[self.births] = False
        self._is_dated = np.array([*(spans is not None and _is_dated(c) for c in concepts), False])
        self._remembered = lru_cache(8192)(self._meaning)

    def _index_of(self, code: str) -> int | None:
        if (key := key_of(code)) in self._exact:
            return self._exact[key]
        return next((i for prefix, i in self._prefixes.items() if key.startswith(prefix)), None)

    def concept(self, code: str) -> Concept | None:
        index = self._index_of(code)
        if index is None and self.starts_stay(code):
            index = self.clock
        return None if index is None else self._concepts[index]

    def limits(self, index: int) -> Limits | None:
        if self._spans is None or not self._is_number[index]:
            return None
        concept = self._concepts[index]
        return limits_of(concept.name, concept.unit, self._spans.get(concept.name, NOTHING))

    def with_shared(self, events: Events) -> Events:
        """`events`, and after them a copy for each further concept that has an event's code. One
        source code may map to several, as E11.22 does to diabetes and kidney disease."""
        if not self._sharers:
            return events
        labels, rows, ids = (
            list(events.labels),
            [np.arange(len(events.patients))],
            [events.label_ids],
        )
        for label_id, (code, word, unit) in enumerate(events.labels):
            for other in self._sharers.get(key_of(code), ()):
                rows.append(np.flatnonzero(events.label_ids == label_id))
                ids.append(np.full(len(rows[-1]), len(labels)))
                labels.append((other, word, unit))
        own = np.concatenate(rows)
        columns = events.patients[own], events.times.at(own), events.numbers[own]
        return Events(*columns, np.concatenate(ids), labels, events.late and events.late.at(own))

    def stay_starts(self, events: Events) -> Array:
        """By event, whether a stay starts with it."""
        by_label = [
            self.starts_stay(code) and affirms(word or "") for code, word, _ in events.labels
        ]
        is_start = np.array(by_label, bool)[events.label_ids] & (events.numbers != 0)
        return np.asarray(is_start & (events.times.ends != UNDATED))

    def usable(self, events: Events) -> tuple[Array, Array, list[str], Times]:
        """As `values`, with no concept for an event that cannot be true. Its time comes fourth."""
        outcomes, values, answers = self.values(events)
        for index in np.unique(outcomes[self._is_number[np.maximum(outcomes, -1)]]).tolist():
            (own,) = np.nonzero(outcomes == index)
            trained = (self._spans or {}).get(self._concepts[index].name, NOTHING)
            # Most results are inside the model's range, and the limits may take a conversion.
            if not is_within(values[own], trained).all() and (limits := self.limits(index)):
                outcomes[own[limits.is_impossible(values[own])]] = IMPOSSIBLE
        is_blank = events.times.ends == UNDATED
        outcomes[is_blank & self._is_dated[np.maximum(outcomes, -1)]] = NO_TIME
        return outcomes, values, answers, Times(*np.where(is_blank, ALWAYS, events.times))

    def values(self, events: Events) -> tuple[Array, Array, list[str]]:
        """By event, its concept or why it has none, and its value. That is a number in the
        concept's unit, or else an index into the answers, which come third."""
        meanings = [
            self._remembered(label) if len(label[1] or "") <= 128 else self._meaning(label)
            for label in events.labels
        ]
        answers = sorted({meaning.answer for meaning in meanings})
        ranks = {answer: rank for rank, answer in enumerate(answers)}
        table = [
            (*meaning[:4], ranks[meaning.answer] if meaning.answer else np.nan)
            for meaning in meanings
        ]
        concepts, stated, scale, shift, answer = np.reshape(table, (-1, 5))[events.label_ids].T
        concepts, numbers = concepts.astype(np.int64), events.numbers
        kinds = np.maximum(concepts, -1)
        is_number, is_category = self._is_number[kinds], self._is_category[kinds]
        values = np.where(np.isnan(numbers), stated, numbers)
        with np.errstate(over="ignore"):
            values = np.where(is_number, values * scale + shift, np.where(values == 0, np.nan, 1))
        values = np.where(is_category, answer, values)
        outcomes = np.where((concepts >= 0) & np.isnan(values), IGNORED, concepts)
        is_misfit = is_category & ~np.isnan(numbers) & np.isnan(answer)
        outcomes[is_misfit | np.isinf(values)] = UNREADABLE
        return outcomes, np.where(concepts == UNKNOWN, 1, values), answers

    def _meaning(self, label: Label) -> _Meaning:
        code, word, unit = label
        index, normalised = self._index_of(code), text.normalise(word or "")
        is_denied = answer_in(word or "") is False
        if index is None:
            is_expected = code in (BIRTH, DEATH) or self.starts_stay(code)
            return _Meaning(IGNORED if is_expected or is_denied else UNKNOWN)
        concept = self._concepts[index]
        if concept.kind == "symptom":
            if is_unsure(normalised):
                return _Meaning(UNREADABLE)
            return _Meaning(IGNORED if is_denied else index)
        if concept.kind == "category":
            word = "" if normalised in text.MISSING else text.tidy(word or "")
            return _Meaning(index, answer=concept.answers.get(word, word))
        number = np.nan
        if normalised not in text.MISSING | text.MISSING_NUMBER:
            # Words are unreadable, unless the event has its number too.
            number, written = text.quantity(normalised) or (np.inf, "")
            if written and not (unit or concept.unit):
                return _Meaning(UNREADABLE)
            if written and text.normalise(unit or "") != written:
                unit = text.tidy(word or "")[-len(written) :]
        if not (unit and concept.unit):
            return _Meaning(index, number)
        zero, one = (units.convert(each, unit, concept.unit) for each in (0.0, 1.0))
        if zero is None or one is None:
            return _Meaning(OTHER_UNIT)
        return _Meaning(index, number, one - zero, zero)


def _is_dated(concept: Concept) -> bool:
    """An earlier version does not say. Repeated results and clinical codes are surely dated."""
    if concept.is_dated is not None:
        return concept.is_dated
    is_clinical = any(canonical(c).partition("|")[0] in SYSTEMS.values() for c in concept.codes)
    return not concept.lasts and (is_clinical or bool(concept.summaries))


def start_codes(clock: Concept, aliases: Mapping[str, str]) -> list[str]:
    """The codes that start a stay, with their aliases and those of the clock itself."""
    is_own = matcher([clock.name, *clock.codes])
    return [*clock.codes, *(alias for alias, name in aliases.items() if is_own(name))]


def with_marks(codes: Sequence[str]) -> list[str]:
    return [*codes, *(ALSO + key_of(code) for code in codes)]
