"""The one way from a record to findings: facts, those in time, those matched, their summary.

A resource is matched by `system|code`, then by the bare code, then by a coding's `display`, then by
the concept's `text`. There is no terminology server, so list each narrower code that should count.

- Nothing that began, or was recorded or issued, after `as_of` counts.
- Dates, and times with no offset, are in the model's zone, or else UTC. A model of histories counts
  an entry with only a date once that day is over, even without `as_of`.
- A year or a month alone is its last day, unless the entry's `recordedDate`, Encounter, abatement
  or `meta.lastUpdated` is sooner. Without `as_of`, this year and this month count at once.
- A Condition with no day of its own takes the end of its `encounter`. If that visit is under way or
  has no end, it takes the start.
- Age is in completed years at the as-of time. A `birthDate` of only a year is taken as 1 July, and
  one of only a month as the 15th, with a warning.
- A `birthDate` after the as-of time, or one that gives an age over 130, is left out with a warning.

Codes that the model lacks do not change the risk. The 100 most recent are logged, as `system|code`
or by name, for shadows and exports. Drift lists the commonest. A number is logged with its unit. A
result in free text, or of more than 64 characters, is not logged.

A quantity's unit is converted where it differs from the model's in spelling or scale, as `g/dL` and
`g/L` or `[degF]` and `°C` do. It is left out where they differ in another way, as `mg/dL` and
`mmol/L` do, or where only one of the two is stated.

`G/L` may be giga or grams, so it is never converted. A `comparator` is dropped, so `<0.5` counts as
0.5. A worker's first conversion takes about a second.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from aminet.codes import BIRTH, DEATH
from aminet.events import Event
from aminet.fhir import codes
from aminet.fhir.codes import LeftOutError
from aminet.fhir.facts import (
    GENDERS,
    SUPERSEDED,
    SUPPORTING,
    Fact,
    facts_in,
    kinds_read,
    personal_events,
)
from aminet.fhir.identity import Record
from aminet.fhir.resources import Person
from aminet.findings.plausibility import OLDEST
from aminet.findings.vocabulary import FhirPolicy
from aminet.model.scorer import Model
from aminet.time import ALWAYS, Times, When
from aminet.units import same_unit

NOT_A_FINDING = "not a finding of the model"
NOT_TAKEN = "a value that the model does not take"
UNDATED_COUNT = "Entries with no date were taken to be from before the as-of time."
MOST_KINDS = 20  # That a note names.
MOST_LOGGED = 100  # Of the codes that a model lacks.
FindingValue = bool | str | float
Grouped = dict[str, list[Fact]]


class Chart(ABC):
    """What a record says of a model's findings, and what was left out. Time, status and age are
    settled here. A subclass says what its model calls a fact, and how it summarises them."""

    def __init__(self, record: Record, model: Model, now: datetime, as_of: When | None) -> None:
        self.record, self.model, self._clock = record, model, model.manifest.clock
        self.findings: dict[str, FindingValue] = {}
        self.sources: dict[str, list[str]] = {}  # The resources behind each finding.
        self.converted: list[str] = []  # Findings that came in another unit.
        self.left_out: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Names, by reason.
        self.passed_over: Counter[str] = Counter()  # Entries that were not matched, by reason.
        self.remarks = list(record.gaps)
        self._encoder, self._history = model.encoder, model.manifest.vocabulary.history
        self._time = self._clock.place(self._clock.meant(as_of) if as_of else now)
        if self._history and as_of:
            self._time = self._history.as_of(as_of)
        self._when, self._now = as_of or now, self._clock.local(self._time.start)
        self.as_of = self._now if as_of else None
        if self.is_deceased:
            self.remarks.append("The record says that the patient has died.")
        known, unknown = self._matched(self._in_window(list(self._facts())))
        self._summarise(known, self._personal(record.person) if record.person else [])
        recency = {key: max(fact.time for fact in facts) for key, facts in unknown.items()}
        recent = sorted(unknown, key=lambda key: (-recency[key], key))
        self._keep_for_log([unknown[key] for key in recent])

    @property
    def is_deceased(self) -> bool:
        person = self.record.person
        if person and (died := person.deceased_date_time):
            return died.on(self._clock).start <= self._now
        return bool(person and person.deceased_boolean)

    @property
    @abstractmethod
    def can_be_scored(self) -> bool: ...

    def request(self) -> dict[str, Any]:
        """The `/predict` request that says the same, with codes that a later model may know."""
        manifest = self.model.manifest
        return {"model": manifest.name, "version": manifest.version, "patient_id": self.record.id}

    @abstractmethod
    def _names(self, fact: Fact) -> tuple[Sequence[str], str | None]:
        """What the model knows it as and, if nothing, what to log it under."""

    @abstractmethod
    def _summarise(self, known: Grouped, personal: Sequence[Event]) -> None:
        """Sets `findings`, from the facts under each of the model's names, and birth and gender."""

    @abstractmethod
    def _keep_for_log(self, unknown: Sequence[Sequence[Fact]]) -> None:
        """Takes the facts of each code that the model lacks, the most recent code first."""

    def _lasts(self, fact: Fact) -> bool:
        """Whether it may count even from before the look-back."""
        return False

    def _facts(self) -> Iterator[Fact]:
        policy, is_history = self.model.manifest.reading.fhir, self._history is not None
        kinds = kinds_read(policy, is_history=is_history)
        readable = kinds_read(FhirPolicy(), is_history=is_history)
        unread: Counter[str] = Counter()
        for item in self.record.items:
            if item.kind in kinds:
                yield from facts_in(
                    item, self.record, policy, self._clock, None if is_history else self._now
                )
            elif item.kind in readable:
                self.left_out["a kind of resource that the model does not read"][item.kind] = None
            elif item.kind not in SUPPORTING:
                unread[item.kind] += 1
        if unread:
            named = ", ".join(kind for kind, _ in unread.most_common(MOST_KINDS))
            self.passed_over[f"of a kind that is not read ({named})"] = unread.total()
        if self.record.superseded:
            self.passed_over[SUPERSEDED] = self.record.superseded

    def _by_now(self, fact: Fact) -> Fact:
        """What today's record dates only to this year or month has happened already."""
        start = fact.dates[0]
        if not start or start.known_to == "day" or start.time is None:
            return fact
        if start.start <= self._now and self._time.start < start.time:
            today = start._replace(when=self._now, time=self._time.start)
            return fact._replace(dates=(today, *fact.dates[1:]))
        return fact

    def _in_window(self, facts: Sequence[Fact]) -> Iterator[Fact]:
        if not (self._history or self.as_of):
            # With no as-of time to keep to, today's date in any time zone is not the future.
            tomorrow = self._now + timedelta(days=1)
            is_past = [all(d.start <= tomorrow for d in fact.dates if d) for fact in facts]
            is_inside = may_be_past = is_past
        else:
            facts = facts if self.as_of else list(map(self._by_now, facts))
            times = Times.of(self._clock.place(fact.when) for fact in facts)
            days = self._history.look_back_days if self._history else None
            is_past = times.have_happened(self._time).tolist()
            is_inside = self._clock.in_window(times, self._time, days).tolist()
            may_be_past = (times.starts <= self._time.start).tolist()
            if ALWAYS in times.ends and not self._history:
                self.remarks.append(UNDATED_COUNT)
        for index, fact in enumerate(facts):
            if is_inside[index] or (is_past[index] and (not fact.is_dated or self._lasts(fact))):
                yield fact
            elif is_past[index]:
                self.passed_over["older than the model's look-back"] += not fact.is_heading
            else:
                self.passed_over["later than the as-of time"] += not fact.is_heading
                if reason := self._vagueness(fact, is_that_day=may_be_past[index]):
                    for name in self._names(fact)[0]:
                        self.left_out[reason][name] = None

    def _vagueness(self, fact: Fact, *, is_that_day: bool) -> str | None:
        """Why a fact that does not count might have come by the as-of time after all."""
        dates = list(filter(None, fact.dates))
        if all(d.start <= self._now for d in dates) and any(d.known_to != "day" for d in dates):
            return "dated only by a year or month that was not over"
        return "dated that day, with no time" if is_that_day else None

    def _matched(self, facts: Iterator[Fact]) -> tuple[Grouped, Grouped]:
        known: Grouped = defaultdict(list)
        unknown: Grouped = defaultdict(list)
        for fact in facts:
            names, key = self._names(fact)
            for name in names:
                if fact.void:
                    self.left_out[fact.void][name] = None
                else:
                    known[name].append(fact)
            if not (names or fact.is_heading):
                self.left_out[NOT_A_FINDING][codes.label_of(fact.code) or "(unnamed)"] = None
                if key and not fact.void:
                    unknown[key].append(fact)
        return known, unknown

    def _personal(self, person: Person) -> list[Event]:
        found = {each.code: each for each in personal_events(person) if each.code != DEATH}
        if person.gender not in (None, "unknown", *GENDERS):
            self.left_out["not one of FHIR's codes"]["gender"] = None
        if born := person.birth_date:
            if (
                BIRTH not in found
                or born.on(self._clock).start > self._now
                or self._age(found[BIRTH]) > OLDEST
            ):
                found.pop(BIRTH, None)
                self.remarks.append("Age was left out, for a birth date that cannot be right.")
            elif born.known_to != "day":
                self.remarks.append(f"The birth date is only a {born.known_to}: age may be 1 off.")
        return list(found.values())

    def _age(self, birth: Event) -> int:
        born, now = np.array([[self._clock.place(birth.time).start], [self._time.start]])
        return max(int(self._clock.ages(born, now)[0]), 0)

    def _cite(
        self, name: str, unit: str | None, used: Sequence[Fact], cited: Sequence[Fact]
    ) -> None:
        """Says which resources stand for `name`, and whether any `used` was converted to `unit`."""
        self.sources[name] = list(dict.fromkeys(filter(None, (f.source.address for f in cited))))
        if unit and any(fact.unit and not same_unit(fact.unit, unit) for fact in used):
            self.converted.append(f"{name}, to {unit}")

    @contextmanager
    def _or_left_out(self, name: str) -> Iterator[None]:
        try:
            yield
        except LeftOutError as reason:
            self.left_out[str(reason)][name] = None
