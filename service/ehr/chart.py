"""What a patient's record says of one model's findings, and what in it was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, get_args

import numpy as np

from service.ehr import codes, statuses, values
from service.ehr.facts import Fact, current, facts_in, known_at, time_of
from service.ehr.record import Record
from service.ehr.resources import Moment, Person
from service.ehr.statuses import LeftOutError
from service.ehr.unknown import unknown_findings
from service.inference.findings.aliases import ClinicalType, FhirPolicy
from service.inference.findings.vocabulary import Finding
from service.inference.history.events import has_happened, instant
from service.inference.model import Model
from service.inference.network.manifest import Manifest
from service.parsing.units import same_unit

NOT_A_FINDING = "not a finding of the model"
LATER = "later than the as-of time"
UNDATED_COUNT = "Entries with no date were taken to be from before the as-of time."
_READABLE = get_args(ClinicalType)
_SPELLINGS = {"male": ["male", "m", "man", "男"], "female": ["female", "f", "woman", "女"]}


def policy_of(manifest: Manifest) -> FhirPolicy:
    return FhirPolicy.model_validate(manifest.options.get("fhir", {}))


class Chart:
    """For a model that was trained on a table."""

    def __init__(
        self, record: Record, model: Model, now: datetime, as_of: datetime | None = None
    ) -> None:
        self.record, self.model = record, model
        self.as_of, self._now = as_of, as_of or now
        self._instant = instant(self._now)
        self.passed_over: Counter[str] = Counter()  # Entries outside the time, by reason.
        self.findings: dict[str, values.FindingValue] = {}  # By finding.
        self.sources: dict[str, list[str]] = {}  # The resources that say so.
        self.left_out: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Names, by reason.
        self.converted: list[str] = []  # Findings that came in another unit.
        self.unknown: dict[str, values.FindingValue] = {}  # To be logged, and not scored.
        self.remarks = list(record.gaps)
        self._encoder, self._policy = model.encoder, policy_of(model.manifest)
        self._facts: defaultdict[str, list[Fact]] = defaultdict(list)  # By finding.
        self._known: dict[str, Finding] = {}
        self._unmatched: list[Fact] = []
        if self.is_deceased:
            self.remarks.append("The record says that the patient has died.")
        self._personal = [f for n in ("age", "gender", "sex") if (f := self._encoder.finding(n))]

    def fill(self) -> None:
        record = self.record
        for item in record.items:
            if item.kind in self._policy.resources:
                for fact in facts_in(item, record):
                    if self._is_later(fact):
                        self.passed_over[LATER] += 1
                    else:
                        self._match(fact)
            elif item.kind in _READABLE:
                self.left_out["a kind of resource that the model does not read"][item.kind] = None
        for name, facts in self._facts.items():
            with self._or_left_out(name):
                self._settle(self._known[name], current(facts))
        if record.person:
            self._person(record.person, self._now)
        self.unknown = unknown_findings(self._unmatched, self._encoder)

    @property
    def is_deceased(self) -> bool:
        person = self.record.person
        if person and (died := person.deceased_date_time):
            return died.start <= self._now
        return bool(person and person.deceased_boolean)

    @property
    def can_be_scored(self) -> bool:
        """With only age and gender, the model would take every symptom to be lacking.
        A denial says something, even where the model scores it as it does silence."""
        personal = {finding.name for finding in self._personal}
        if len(personal) == len(self.model.manifest.vocabulary.findings):
            personal = set()
        return not personal.issuperset(self.findings)

    def request(self) -> dict[str, Any]:
        """The `/predict` request that says the same, with codes that a later model may know."""
        manifest, found = self.model.manifest, sorted((self.unknown | self.findings).items())
        return {
            "model": manifest.name,
            "version": manifest.version,
            "patient_id": self.record.id,
            "as_of": self.as_of and self.as_of.isoformat(),
            "symptoms": [name for name, value in found if value is True],
            "absent": [name for name, value in found if value is False],
            "values": {name: value for name, value in found if not isinstance(value, bool)},
        }

    @contextmanager
    def _or_left_out(self, *names: str) -> Iterator[None]:
        try:
            yield
        except LeftOutError as reason:
            self.left_out[str(reason)].update(dict.fromkeys(names))

    def _is_later(self, fact: Fact) -> bool:
        if self.as_of is None:  # Today's date, in any time zone, is not the future.
            return time_of(fact) - self._now > timedelta(days=1)
        times = [time for date in fact.dates if (time := known_at(date)) is not None]
        if not times and UNDATED_COUNT not in self.remarks:
            self.remarks.append(UNDATED_COUNT)
        return not has_happened(np.array(times, np.int64), self._instant).all()

    def _match(self, fact: Fact) -> None:
        findings = values.findings_for(fact.code, self._encoder)
        objection = fact.void or self._doubt(fact)
        for finding in findings:
            if objection:
                self.left_out[objection][finding.name] = None
            else:
                self._known[finding.name] = finding
                self._facts[finding.name].append(fact)
        if not findings and not fact.is_heading:
            self.left_out[NOT_A_FINDING][codes.label_of(fact.code) or "(unnamed)"] = None
            if not objection:
                self._unmatched.append(fact)

    def _doubt(self, fact: Fact) -> str | None:
        doubts = fact.doubts
        if fact.end and fact.end.start > self._now:  # It had not ended yet.
            doubts = [each for each in doubts if each not in statuses.OVER]
        return statuses.objection(fact.source.kind, doubts, self._policy)

    def _settle(self, finding: Finding, facts: list[Fact]) -> None:
        """A result that cannot be used has still replaced older ones, which may no longer hold."""
        usable, reasons = [], []
        for fact in facts:
            try:
                usable.append((values.value_of(fact, finding, self._encoder), fact))
            except LeftOutError as reason:
                reasons.append(str(reason))
        if not usable:
            raise LeftOutError(reasons[0])
        if len({value for value, _ in usable}) > 1:
            raise LeftOutError("the record contradicts itself")
        self.findings[finding.name] = usable[0][0]
        addresses = (fact.source.address for _, fact in usable)
        self.sources[finding.name] = list(dict.fromkeys(filter(None, addresses)))
        if finding.unit and not any(same_unit(fact.unit, finding.unit) for _, fact in usable):
            self.converted.append(f"{finding.name}, to {finding.unit}")

    def _person(self, person: Person, now: datetime) -> None:
        for finding in self._personal:
            with self._or_left_out(finding.name):
                if finding is self._encoder.finding("age"):
                    self._age(finding, person, now)
                elif person.gender not in (None, "unknown"):
                    spellings = _SPELLINGS.get(person.gender or "", ["other"])
                    if finding.kind != "category":
                        raise LeftOutError("the model has it as a code, whose meaning is not known")
                    self.findings[finding.name] = values.understood(
                        finding, spellings, self._encoder
                    )
                    self.sources.pop(finding.name, None)

    def _age(self, finding: Finding, person: Person, now: datetime) -> None:
        if born := person.birth_date:
            self.findings[finding.name] = values.age_in_years(born, now, finding)
            self.sources.pop(finding.name, None)
            self._remark_on_birth(born)

    def _remark_on_birth(self, born: Moment) -> None:
        if born.known_to != "day":
            self.remarks.append(f"The birth date is only a {born.known_to}: age may be 1 off.")
