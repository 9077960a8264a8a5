"""For a model of histories: the facts are events, which the model's own summariser reads.

What never counts for a table does not count here. An event's time depends on its resource:

- Condition: the later of its onset and `recordedDate`.
- Observation, and its components: the later of `effective[x]` and `issued`. For a period, its end.
  Left out: one with no readable result.
- MedicationRequest: `authoredOn`.
- MedicationStatement: the later of its start and `dateAsserted`.
- MedicationAdministration: the start of `effective[x]`. Left out: `not-done`, `entered-in-error`.
- MedicationDispense: `whenHandedOver`, or else `whenPrepared`. Left out: any that was not picked
  up, such as `in-progress`, `on-hold`, `stopped` or `declined`.
- Procedure: the start of `performed[x]`. Left out: `preparation`, `not-done`, `entered-in-error`.
- Encounter, for its `class` and each `type`: `period.start`. Left out: `planned`, `cancelled`,
  `entered-in-error`.
- Immunization: the later of `occurrenceDateTime` and `recorded`. Left out: `not-done`,
  `entered-in-error`.
- Patient: `birthDate` gives the age, and `gender` always holds. Left out: a death.

- An event counts even if it has since abated, or is `resolved`, `remission`, `inactive`,
  `completed`, `stopped` or `on-hold`. Other doubtful statuses, such as `provisional`, count only if
  `[fhir]` lists them.
- A resource with no readable date is left out and reported. A prefetch misses a result that was
  taken before the look-back and issued within it.
- Codes are `system|code`. Of several codings, the first that the model knows is used, in this
  order: LOINC, SNOMED CT, RxNorm, CVX, ICD-10-CM, ICD-10, ICD-9-CM, CPT, NDC, ATC, others. Words
  are matched only if there is no such code.
- Quantities are converted, but one with no unit is taken to be in the model's unit.

A stay starts at an entry with a start code among its codings, however long ago. If that Encounter
has ended, a note says so. The classes `ACUTE` and `NONAC` are read as `IMP`. For a model that was
trained on a table of events, map the class in `[aliases]`:
`"http://terminology.hl7.org/CodeSystem/v3-ActCode|IMP" = "Hours in the stay"`.

The log keeps birth, sex, the starts of stays, lasting findings and the events inside the look-back.
Of the codes that the model lacks, it keeps up to 500 events in all.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import compress, islice
from typing import Any, cast

from aminet.codes import key_of
from aminet.events import Event
from aminet.fhir.codes import LeftOutError, displays_by_code
from aminet.fhir.facts import Fact, as_event, code_of
from aminet.fhir.resources import CodeableConcept
from aminet.findings.interpreter import ALSO, UNUSABLE
from aminet.findings.summariser import Summariser
from aminet.findings.vocabulary import Concept
from aminet.time import ALWAYS, Times
from service.ehr.charting.chart import MOST_LOGGED, NOT_A_FINDING, NOT_TAKEN, Chart, Grouped

MOST_UNKNOWN_EVENTS = 500
ONLY_PERSONAL = "Beyond age and sex, the record has nothing that the model knows in its look-back."
STAY_IS_OVER = "The latest stay has ended. The time in the stay is still counted from its start."


class HistoryChart(Chart):
    _events: list[Event]
    _is_eventless: bool  # Nothing but age and sex was used, and nothing was denied.

    @property
    def can_be_scored(self) -> bool:
        """With only age and sex, if training had patients with as little."""
        if self._is_eventless and not self.findings:
            return self._summariser.history.may_be_empty
        fewest = self.model.manifest.profile.bag_size[0]
        return not self._is_eventless or fewest <= len(self.findings)

    def request(self) -> dict[str, Any]:
        placed = dict.fromkeys((self._clock.place(e.time), e[1:]) for e in self._events)
        events = (
            dict(
                zip(
                    Event._fields,
                    (None if time.end == ALWAYS else self._clock.text(time), *rest),
                    strict=True,
                )
            )
            for time, rest in sorted(placed, key=lambda pair: (pair[0].end, pair[1][0]))
        )
        sent = [{k: v for k, v in event.items() if v is not None} for event in events]
        return super().request() | {"as_of": self._when.isoformat(), "events": sent}

    @property
    def _summariser(self) -> Summariser:
        return cast(Summariser, self._encoder.summariser)

    @cached_property
    def _concept(self) -> Callable[[str], Concept | None]:
        return cache(self._summariser.concept)

    @cached_property
    def _starts_stay(self) -> Callable[[str], bool]:
        return cache(self._summariser.starts_stay)

    def _start_code(self, fact: Fact) -> str | None:
        """If a stay starts with it, under any of its codings, as it does in training."""
        code, _ = code_of(fact, self._concept)
        if self._starts_stay(code):
            return code
        others = displays_by_code(fact.code) if code and len(fact.code.coding) > 1 else ()
        return next((ALSO + key_of(other) for other in others if self._starts_stay(other)), None)

    def _lasts(self, fact: Fact) -> bool:
        concept = self._concept(code_of(fact, self._concept)[0])
        return bool(concept and (concept.lasts or self._start_code(fact)))

    def _names(self, fact: Fact) -> tuple[Sequence[str], str | None]:
        code, _ = code_of(fact, self._concept)
        return [concept.name] if (concept := self._concept(code)) else [], code

    def _event(self, fact: Fact) -> Event:
        return as_event(fact, code_of(fact, self._concept)[0])[0]

    def _summarise(self, known: Grouped, personal: Sequence[Event]) -> None:
        read: list[tuple[Fact, Event]] = []
        for name, facts in known.items():
            for fact in facts:
                with self._or_left_out(name):
                    read.append((fact, self._event(fact)))
        clock = next(
            (concept for concept in self._summariser.history.concepts if concept.is_clock), None
        )
        starts = [
            (fact, event._replace(code=code))
            for fact, event in (read if clock else ())
            if (code := self._start_code(fact))
        ]
        self._events = [event for _, event in read]
        self._events += [event for _, event in starts if event.code.startswith(ALSO)]
        born = Times.of(self._clock.place(event.time) for event in personal)
        self._events += compress(personal, born.have_happened(self._time))
        summary = self._summariser.of_patient(self._events, self._when)
        for statement in summary.findings.statements:
            reading = self._encoder.read(statement)
            if reading and reading.instance:
                self.findings[statement[0]] = reading.meaning
            elif reading and reading.unknown:
                reason = NOT_A_FINDING if reading.unknown == "not_used" else NOT_TAKEN
                self.left_out[reason][statement[0]] = None
        used: defaultdict[tuple[str, str | None], list[Fact]] = defaultdict(list)
        has_denial = False
        for (fact, event), outcome in zip(read, summary.outcomes.tolist(), strict=False):
            concept = cast(Concept, self._concept(event.code))
            if outcome in UNUSABLE:
                self.left_out[UNUSABLE[outcome]][concept.name] = None
                continue
            has_denial |= event.value is False
            if outcome >= 0 and not self.findings.keys().isdisjoint(concept.findings):
                used[concept.name, concept.unit].append(fact)
        if clock and clock.name in self.findings:
            latest = max((fact for fact, _ in starts), key=lambda fact: fact.time)
            used[clock.name, None] = [latest]
            end = latest.end.time if latest.end and latest.source.kind == "Encounter" else None
            if end is not None and end < self._time.start:
                self.remarks.append(STAY_IS_OVER)
        for (name, unit), facts in used.items():
            self._cite(name, unit, facts, [max(reversed(facts), key=lambda fact: fact.time)])
        self._is_eventless = not (used or has_denial)
        if self._is_eventless:
            self.remarks.append(ONLY_PERSONAL)

    def _keep_for_log(self, unknown: Sequence[Sequence[Fact]]) -> None:
        """A code's events are kept whole or not at all, as a part would summarise wrongly."""
        room = MOST_UNKNOWN_EVENTS
        for events in islice(filter(None, map(self._loggable, unknown)), MOST_LOGGED):
            if len(events) <= room:
                self._events += events
                room -= len(events)

    def _loggable(self, facts: Sequence[Fact]) -> list[Event]:
        events = []
        for fact in facts:
            with suppress(LeftOutError):
                events.append(event := self._event(fact))
                is_text = isinstance(fact.value, CodeableConcept) and not fact.value.coding
                if is_text and isinstance(event.value, str):
                    return []  # Free text may be a name or an address.
        return events
