"""A patient's record as the events of a model that was trained on histories."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np

from service.ehr.chart import LATER, NOT_A_FINDING, Chart
from service.ehr.events import EventReader, Stated, personal_events
from service.ehr.facts import READERS
from service.ehr.record import Record
from service.ehr.resources import Concept as Coded
from service.ehr.unknown import LONGEST_VALUE, MOST_LOGGED
from service.inference.history.events import (
    ALWAYS,
    DEATH,
    Event,
    has_happened,
    in_window,
    start_of,
    time_text,
)
from service.inference.history.summariser import UNUSABLE, Events, Summariser
from service.inference.model import Model
from service.parsing.text import tidy
from service.parsing.units import same_unit

MOST_UNKNOWN_EVENTS = 500
ONLY_PERSONAL = "Beyond age and sex, the record has nothing that the model knows in its look-back."


def charted(record: Record, model: Model, now: datetime, as_of: datetime | None = None) -> Chart:
    summariser = model.encoder.summariser
    if summariser is None:
        chart = Chart(record, model, now, as_of)
    else:
        chart = Timeline(record, model, now, as_of, summariser)
    chart.fill()
    return chart


class Timeline(Chart):
    def __init__(
        self,
        record: Record,
        model: Model,
        now: datetime,
        as_of: datetime | None,
        summariser: Summariser,
    ) -> None:
        super().__init__(record, model, now, as_of)
        self._summariser, self._concept = summariser, cache(summariser.concept)
        self._events: list[Event] = []
        self._is_eventless = True

    def fill(self) -> None:
        reader = EventReader(self._policy, lambda code: self._concept(code) is not None)
        found: list[Stated] = []
        for item in self.record.items:
            if item.kind in reader.kinds:
                for stated in reader.events_in(item, self.record):
                    if stated.event.code or not stated.fact.is_heading:
                        found.append(stated)
            elif item.kind in READERS:
                self.left_out["a kind of resource that the model does not read"][item.kind] = None
        known, unknown = [], []
        for stated in self._in_time(found):
            concept = self._concept(stated.event.code)
            if concept and stated.void:
                self.left_out[stated.void][concept.name] = None
            elif concept:
                known.append(stated)
            else:
                name = tidy(stated.name or stated.event.code)[: LONGEST_VALUE * 2] or "(unnamed)"
                self.left_out[NOT_A_FINDING][name] = None
                unknown.append(stated)
        personal = self._personal_events()
        self._cover(known, personal)
        self._events = [*personal, *(each.event for each in known), *_for_the_log(unknown)]
        if self._is_eventless:
            self.remarks.append(ONLY_PERSONAL)

    @property
    def can_be_scored(self) -> bool:
        """With only age and sex, if training had patients with as little."""
        if self._is_eventless and not self.findings:
            return self._summariser.history.may_be_empty
        return not self._is_eventless or self.model.manifest.profile.bag_size[0] <= len(
            self.findings
        )

    def request(self) -> dict[str, Any]:
        events = [
            {"time": time_text(time), "code": code, "value": value, "unit": unit}
            for time, code, value, unit in sorted(dict.fromkeys(self._events), key=lambda e: e[:2])
        ]
        return {
            "model": self.model.manifest.name,
            "version": self.model.manifest.version,
            "patient_id": self.record.id,
            "as_of": self._now.isoformat(),
            "events": [{k: v for k, v in each.items() if v is not None} for each in events],
        }

    def _in_time(self, found: Sequence[Stated]) -> Iterable[Stated]:
        times = np.array([each.event.time for each in found], np.int64)
        counts = in_window(times, self._instant, self._summariser.history.look_back_days)
        is_past = has_happened(times, self._instant)
        self.passed_over[LATER] = int((~is_past).sum())
        self.passed_over["older than the model's look-back"] = int((is_past & ~counts).sum())
        for index in np.flatnonzero(~is_past & (start_of(times) <= self._instant)).tolist():
            if concept := self._concept(found[index].event.code):
                self.left_out["dated that day, with no time"][concept.name] = None
        return [found[index] for index in np.flatnonzero(counts).tolist()]

    def _personal_events(self) -> list[Event]:
        if (person := self.record.person) is None:
            return []
        if person.birth_date:
            self._remark_on_birth(person.birth_date)
        return [
            each
            for each in personal_events(person)
            if each.code != DEATH and has_happened(np.array(each.time), self._instant)
        ]

    def _cover(self, known: Sequence[Stated], personal: Sequence[Event]) -> None:
        """What the events will be summarised as, in order to say what was used."""
        events = Events.of([*(each.event for each in known), *personal])
        summary = self._summariser.summarise(events, np.array([self._instant]))
        for statement in summary.statements:
            reading = self._encoder.read(statement)
            if reading and reading.instance:
                self.findings[statement[0]] = reading.meaning
            elif reading and reading.unknown == "not_used":
                self.left_out[NOT_A_FINDING][statement[0]] = None
            elif reading and reading.unknown:
                self.left_out["a value that the model does not take"][statement[0]] = None
        latest: dict[str, Stated] = {}
        converted: dict[str, None] = {}
        for stated, outcome in zip(known, summary.outcomes.tolist(), strict=False):
            event, concept = stated.event, self._concept(stated.event.code)
            assert concept is not None
            if outcome in UNUSABLE:
                self.left_out[UNUSABLE[outcome]][concept.name] = None
            elif event.value is False:
                self._is_eventless = False  # A denial says something.
            if outcome >= 0 and not self.findings.keys().isdisjoint(concept.findings):
                self._is_eventless = False
                if event.time >= latest.get(concept.name, stated).event.time:
                    latest[concept.name] = stated
                if event.unit and concept.unit and not same_unit(event.unit, concept.unit):
                    converted[f"{concept.name}, to {concept.unit}"] = None
        self.converted = list(converted)
        for name, stated in latest.items():
            self.sources[name] = list(filter(None, [stated.fact.source.address]))


def _for_the_log(unknown: Iterable[Stated]) -> list[Event]:
    """The most recent codes that the model lacks, for a later model. Each is whole or not there."""
    by_code: defaultdict[str, list[Event]] = defaultdict(list)
    unfit = set()
    for event, fact, _, _, void in unknown:
        if not void and event.time != ALWAYS:
            by_code[event.code].append(event)
            # Free text may be a name or an address.
            is_free = isinstance(fact.value, Coded) and not fact.value.coding
            if is_free and isinstance(event.value, str):
                unfit.add(event.code)
    recency = {code: max(each.time for each in own) for code, own in by_code.items()}
    kept: list[Event] = []
    for code in sorted(recency.keys() - unfit, key=lambda c: (-recency[c], c))[:MOST_LOGGED]:
        if len(kept) + len(by_code[code]) <= MOST_UNKNOWN_EVENTS:
            kept += by_code[code]
    return kept
