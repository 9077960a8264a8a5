"""What each resource says, and when. Training and both kinds of model read FHIR through this.

A fact's time is when it became known, so that nothing later leaks into an earlier prediction.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol, cast, get_args

from aminet.codes import BIRTH, DEATH, GENDER
from aminet.dates import iso_time, mid_span
from aminet.errors import RefusalError
from aminet.events import Event
from aminet.fhir import codes, resources
from aminet.fhir.bundles import Item, item_of, last_updated
from aminet.fhir.codes import LeftOutError
from aminet.fhir.identity import Whose
from aminet.fhir.resources import (
    CLINICAL,
    CodeableConcept,
    Marks,
    Moment,
    Reference,
    moment_of,
    read,
)
from aminet.fields import MAX_NAME
from aminet.findings.vocabulary import ClinicalType, FhirPolicy
from aminet.text import normalise
from aminet.time import ALWAYS, Clock, When

UCUM = "http://unitsofmeasure.org"
GENDERS = ("male", "female", "other")
# A resource that has only such words for a code is not the patient's birth or death.
_RESERVED = {"age", normalise(BIRTH), normalise(DEATH)}
# These hold no event, but are read for what refers to them or for what they say of the record.
SUPPORTING = ("Patient", "Medication", "OperationOutcome")
SUPERSEDED = "deleted, or replaced by a later version"


class Surroundings(Protocol):
    """What a resource's references lead to: one patient's record, or a bulk export."""

    def whose(self, subject: Reference) -> Whose: ...

    def find(self, address: str) -> Item | None: ...


class Fact(NamedTuple):
    """A dated event that still has all its codings, as no model has yet chosen among them."""

    source: Item
    code: CodeableConcept
    dates: Sequence[Moment | None]  # When it began, then when it was recorded or corrected.
    value: bool | float | CodeableConcept | None = True  # None for a value[x] that is not read.
    unit: str | None = None
    end: Moment | None = None
    void: str | None = None  # Why it does not count.
    is_heading: bool = False  # A panel, or "Symptom": other facts hold what it says.

    @property
    def time(self) -> int:
        """The last of its dates. An undated fact is older than any other."""
        return max((d.time for d in self.dates if d and d.time is not None), default=ALWAYS)

    @property
    def when(self) -> When | int:
        """That date, as it was written."""
        return next((d.when for d in self.dates if d and d.when and d.time == self.time), ALWAYS)

    @property
    def is_dated(self) -> bool:
        return any(self.dates) and all(date.time is not None for date in self.dates if date)


def kinds_read(policy: FhirPolicy, *, is_history: bool) -> list[str]:
    """A table's model reads the kinds that `policy` lists. A history's also reads those that no
    policy can list, such as Procedure, but no drugs if `policy` lists none."""
    others = [kind for kind in CLINICAL if kind not in get_args(ClinicalType)]
    if set(policy.resources).isdisjoint(resources.ORDERED_DRUGS):
        others = [kind for kind in others if kind not in resources.GIVEN_DRUGS]
    return [*policy.resources, *(others if is_history else ())]


def facts_in(
    item: Item,
    record: Surroundings,
    policy: FhirPolicy,
    clock: Clock,
    ongoing_at: datetime | None = None,
) -> Iterator[Fact]:
    """Of `item`, whose kind is in `CLINICAL` and whose references lead into `record`.

    A fact is void if `policy` does not count its status, or if it had ended by `ongoing_at`.
    With no such time, as in a history, what has ended still counts.
    """
    resource = read(CLINICAL[item.kind], item.content, item.place)
    for fact in (_as_known(said, clock) for said in _said(resource, item, record)):
        ended_counts = ongoing_at is None or bool(fact.end and fact.end.start > ongoing_at)
        try:
            if resource.subject and record.whose(resource.subject) != "theirs":
                raise LeftOutError("not clearly about this patient")
            codes.check(resource, policy, ended_counts=ended_counts)
            yield fact
        except LeftOutError as reason:
            yield fact._replace(void=str(reason))


def _as_known(fact: Fact, clock: Clock) -> Fact:
    """A start that is only a year or a month is no later than when it was written down."""
    start, *later = dates = [date and date.on(clock) for date in fact.dates]
    fact = fact._replace(dates=dates, end=fact.end and fact.end.on(clock))
    if start and start.known_to != "day" and start.time is not None:
        written = filter(None, (*later, fact.end, last_updated(fact.source)))
        bounds = (each for each in written if each.start >= start.start and each.time is not None)
        start = min((start, *bounds), key=lambda each: each.time or 0)
        fact = fact._replace(dates=(start, *later))
    if fact.source.corrected and any(fact.dates):
        fact = fact._replace(dates=(*fact.dates, fact.source.corrected))
    return fact


def _said(it: resources.Clinical, item: Item, record: Surroundings) -> Iterator[Fact]:
    """Which elements give the code and the dates, for each kind of resource."""
    match it:
        case resources.Condition():
            is_present = not codes.is_refuted(it)
            recorded = it.recorded_date or _at_visit(it, record)
            yield Fact(item, it.code, (it.onset, recorded), is_present, end=it.end)
        case resources.Observation():
            yield from _observed(it, Fact(item, it.code, (it.moment, _to_the_second(it.issued))))
        case resources.MedicationUse():
            drug = it.medication_codeable_concept or _drug(it, item, record)
            yield Fact(item, drug, (it.start, it.authored_on, it.date_asserted), end=it.end)
        case resources.Procedure():
            yield Fact(item, it.code, [it.start])
        case resources.Immunization():
            yield Fact(item, it.vaccine_code, (it.occurrence_date_time, it.recorded))
        case resources.Encounter():
            yield from _visited(it, item)


def _at_visit(condition: resources.Condition, record: Surroundings) -> Moment | None:
    """For a Condition with no day of its own. A stay's diagnoses are often coded as it ends."""
    onset, address = condition.onset, condition.encounter
    if (onset and onset.known_to == "day") or not isinstance(address, str):
        return None
    if (found := record.find(address)) and found.kind == "Encounter":
        with suppress(RefusalError):  # The Condition is then reported as undated.
            visit = read(resources.Encounter, found.content, found.place)
            when = visit.start if visit.status in codes.UNDER_WAY else visit.end or visit.start
            # A visit after the onset's year would only hide what that year already dates.
            return None if onset and when and (when.time or 0) > (onset.time or 0) else when
    return None


def _to_the_second(issued: Moment | None) -> Moment | None:
    """`issued` often has a fraction of a second that `effective[x]` leaves off."""
    if not issued or issued.time is None:
        return None
    if not issued.start.microsecond:
        return issued
    return moment_of(re.sub(r"[.,]\d+", "", issued.text))


def _visited(visit: resources.Encounter, item: Item) -> Iterator[Fact]:
    """Its types, and each class that it had unless a type has that code too."""
    end = visit.end
    if visit.status == "finished" and not end:  # It is over, even if nobody says when.
        finished = (phase.start for phase in visit.status_history if phase.status == "finished")
        ended = (phase.end for phase in (*visit.status_history, *visit.class_history))
        known = filter(None, (*finished, *ended, visit.start))
        end = max(known, key=lambda moment: moment.start, default=None)
    facts = [Fact(item, kind, [visit.start], end=end) for kind in visit.type]
    typed = {code for each in visit.type for code in codes.displays_by_code(each)}
    for setting, start, until in _classes(visit, end):
        if typed.isdisjoint(codes.displays_by_code(setting)):
            facts.append(Fact(item, setting, [start], end=until))
    yield from facts or [Fact(item, CodeableConcept(), [visit.start], end=end, is_heading=True)]


def _classes(
    visit: resources.Encounter, end: Moment | None
) -> Iterator[tuple[CodeableConcept, Moment | None, Moment | None]]:
    """Each from its start until the next. The history need not hold the present one."""
    dated = sorted(
        ((phase.start.start, n) for n, phase in enumerate(visit.class_history) if phase.start)
    )
    past = [visit.class_history[n] for _, n in dated]
    begins = [(phase.setting, phase.start) for phase in past]
    begins.append((visit.setting, past[-1].end or past[-1].start if past else visit.start))
    changes: list[tuple[CodeableConcept, Moment | None]] = []
    for written, start in begins:
        setting = codes.encounter_class(written)
        if setting and not (changes and codes.key_of(changes[-1][0]) == codes.key_of(setting)):
            changes.append((setting, start))
    for (setting, start), (_, until) in pairwise([*changes, (CodeableConcept(), end)]):
        yield setting, start, until


def _drug(use: resources.MedicationUse, item: Item, record: Surroundings) -> CodeableConcept:
    inside = (item_of(each, f"{item.place}.contained") for each in use.contained)
    wanted = use.medication_reference.reference or ""
    found = {f"#{each.id}": each for each in inside}.get(wanted) or record.find(wanted)
    if found and found.kind == "Medication":
        return read(resources.Medication, found.content, found.place).code
    return CodeableConcept(text=use.medication_reference.display)


def _observed(observation: resources.Observation, whole: Fact) -> Iterator[Fact]:
    marks = partial(read, Marks, whole.source.content, whole.source.place)
    own, *parts = (_result(each, whole) for each in (observation, *observation.component))
    if not (parts or any(key.startswith("value") for key in whole.source.content)):
        yield _valued(own, partial(codes.interpreted, marks()))
        return
    own = own._replace(is_heading=own.is_heading or (bool(parts) and own.value is None))
    yield from (own, *parts)
    if naming := [each for each in (own, *parts) if each.is_heading and each.value]:
        marked = codes.Marked(observation, marks(), named=len(naming))
        for each in naming:
            named = cast(CodeableConcept, each.value)
            fact = each._replace(code=named, value=None, is_heading=False)
            yield _valued(fact, partial(marked.is_present, named))


def _valued(fact: Fact, value: Callable[[], bool | None]) -> Fact:
    try:
        return fact._replace(value=value())
    except LeftOutError as reason:
        return fact._replace(void=fact.void or str(reason))


def _result(result: resources.ObservedValue, whole: Fact) -> Fact:
    void = codes.MODIFIED if result.modifier_extension else None
    void = void or ("no result" if result.data_absent_reason else None)
    fact, quantity = whole._replace(code=result.code, void=void), result.value_quantity
    if result.value_boolean is not None:
        return fact._replace(value=result.value_boolean)
    if result.value_integer is not None:
        return fact._replace(value=float(result.value_integer))
    if quantity and quantity.value is not None:
        # A UCUM code is exact, and `unit` is only for people to read.
        exact = quantity.code if quantity.system == UCUM else None
        return fact._replace(value=quantity.value, unit=exact or quantity.unit or quantity.code)
    text = result.value_string
    value = CodeableConcept(text=text) if text else result.value_codeable_concept
    return fact._replace(value=value, is_heading=bool(value) and codes.is_assertion(result.code))


def personal_events(person: resources.Person) -> Iterator[Event]:
    """Gender, birth and death, where the Patient resource gives them."""
    if person.gender in GENDERS:
        yield Event(ALWAYS, f"{GENDER}|{person.gender}")
    if person.birth_date and (born := iso_time(mid_span(person.birth_date.text))):
        yield Event(born, BIRTH)
    if (died := person.deceased_date_time) and died.when:
        yield Event(died.when, DEATH)


def code_of(fact: Fact, knows: Callable[[str], object]) -> tuple[str, str | None]:
    """Its event's code, and that code's name: the first coding that `knows` accepts, or else the
    first. Words stand for a code only where there is none, as two tests may share a name."""
    if fact.is_heading:
        return "", None
    if displays := codes.displays_by_code(fact.code):
        code = next(filter(knows, displays), next(iter(displays)))
        return code, displays[code] or fact.code.text
    words = codes.label_of(fact.code) or ""
    return "" if normalise(words) in _RESERVED or "|" in words else words, words


def as_event(fact: Fact, code: str) -> tuple[Event, str | None]:
    """`fact` in a history, under the code from `code_of`, and the name of its coded value.
    Raises `LeftOutError` if it cannot be in one."""
    if fact.void or not fact.is_dated:
        raise LeftOutError(fact.void or "no date that can be read")
    if not (code or fact.is_heading):
        raise LeftOutError("no code")
    value, answer = _plain_value(fact) if code else (None, None)
    return Event(fact.when, code, value, fact.unit), answer


def _plain_value(fact: Fact) -> tuple[float | str | bool | None, str | None]:
    value = fact.value
    if value is None or len(fact.unit or "") > MAX_NAME:
        raise LeftOutError("no result that can be read")
    if not isinstance(value, CodeableConcept):
        # Only a result answers yes. Any other resource is there or not.
        return None if value is True and fact.source.kind != "Observation" else value, None
    is_number = not value.coding and (value.text or "").strip()[:1].isdigit()
    if not is_number and (answer := codes.answer_of(value)) is not None:
        return answer, None
    for code, display in codes.displays_by_code(value).items():
        return code, display or value.text
    if words := codes.label_of(value):
        return words, None
    raise LeftOutError("no result that can be read")
