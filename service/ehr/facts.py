"""What each resource of a record says, and when. Nothing here knows of a model."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, Protocol, cast

from service.ehr import assertions, codes, statuses
from service.ehr.bundles import Item, item_of
from service.ehr.record import Whose
from service.ehr.resources import (
    UNREADABLE,
    Clinical,
    Concept,
    Condition,
    Encounter,
    Immunization,
    Marks,
    Medication,
    MedicationUse,
    Moment,
    Observation,
    Procedure,
    Reference,
    Result,
    read,
)
from service.ehr.statuses import LeftOutError
from service.inference.history.events import event_time

UCUM = "http://unitsofmeasure.org"


class Surroundings(Protocol):
    """What a resource's references lead to: one patient's record, or a bulk export."""

    def whose(self, subject: Reference) -> Whose: ...

    def find(self, address: str) -> Item | None: ...


class Fact(NamedTuple):
    source: Item
    code: Concept
    dates: Sequence[Moment | None]  # When it began, then when it was written down.
    value: bool | float | Concept | None = None  # None for a kind of value that is not read.
    unit: str | None = None
    doubts: Sequence[str] = ()  # Statuses, such as `provisional`, that a policy may count.
    void: str | None = None  # Why it counts under no policy.
    is_heading: bool = False  # A panel, or "Symptom": other facts hold what it says.
    end: Moment | None = None


def facts_in(item: Item, record: Surroundings) -> Iterator[Fact]:
    """Of a resource whose kind is in `READERS`."""
    return READERS[item.kind](item, record)


def time_of(fact: Fact) -> datetime:
    """An undated one is older than any other."""
    return next((each for each in fact.dates if each and each.text), UNREADABLE).start


def known_at(*dates: Moment | None) -> int | None:
    """The last of them, as an event's time. None if there is none, or one cannot be read."""
    times = [event_time(each.text) for each in dates if each]
    return None if None in times else max(cast(list[int], times), default=None)


def current(facts: Sequence[Fact]) -> list[Fact]:
    """Of the facts about one thing, all but the Observations that a later one has replaced."""
    observed = [fact for fact in facts if fact.source.kind == "Observation"]
    latest = max(map(time_of, observed), default=None)
    stated = [fact for fact in facts if fact.source.kind != "Observation"]
    return stated + [fact for fact in observed if time_of(fact) == latest]


def _checked(
    fact: Fact, resource: Clinical, record: Surroundings, doubts: Callable[[], list[str]]
) -> Fact:
    try:
        if resource.subject and record.whose(resource.subject) != "theirs":
            raise LeftOutError("not clearly about this patient")
        statuses.check_unmodified(resource)
        return fact._replace(doubts=doubts())
    except LeftOutError as reason:
        return fact._replace(void=str(reason))


def _condition(item: Item, record: Surroundings) -> Iterator[Fact]:
    condition = read(Condition, item.content, item.place)
    dates = condition.onset, condition.recorded_date
    fact = Fact(item, condition.code, dates, not statuses.is_refuted(condition), end=condition.end)
    yield _checked(fact, condition, record, partial(statuses.condition_doubts, condition))


def _procedure(item: Item, record: Surroundings) -> Iterator[Fact]:
    procedure = read(Procedure, item.content, item.place)
    fact = Fact(item, procedure.code, [procedure.start], True)
    yield _checked(fact, procedure, record, partial(statuses.act_doubts, procedure.status))


def _immunization(item: Item, record: Surroundings) -> Iterator[Fact]:
    dose = read(Immunization, item.content, item.place)
    fact = Fact(item, dose.vaccine_code, (dose.occurrence_date_time, dose.recorded), True)
    yield _checked(fact, dose, record, partial(statuses.act_doubts, dose.status))


def _encounter(item: Item, record: Surroundings) -> Iterator[Fact]:
    visit = read(Encounter, item.content, item.place)
    for kind in visit.type or [Concept()]:
        fact = Fact(item, kind, [visit.start], True, is_heading=not visit.type, end=visit.end)
        yield _checked(fact, visit, record, partial(statuses.act_doubts, visit.status))


def _medication(item: Item, record: Surroundings) -> Iterator[Fact]:
    use = read(MedicationUse, item.content, item.place)
    drug = use.medication_codeable_concept or _drug(use, item, record)
    fact = Fact(item, drug, (use.start, use.authored_on, use.date_asserted), True, end=use.end)
    yield _checked(fact, use, record, partial(statuses.medication_doubts, use))


def _drug(use: MedicationUse, item: Item, record: Surroundings) -> Concept:
    inside = (item_of(each, f"{item.place}.contained") for each in use.contained)
    wanted = use.medication_reference.reference or ""
    found = {f"#{each.id}": each for each in inside}.get(wanted) or record.find(wanted)
    if found and found.kind == "Medication":
        return read(Medication, found.content, found.place).code
    return Concept(text=use.medication_reference.display)


def _observation(item: Item, record: Surroundings) -> Iterator[Fact]:
    observation = read(Observation, item.content, item.place)
    whole = Fact(item, observation.code, [observation.moment])
    whole = _checked(whole, observation, record, partial(statuses.observation_doubts, observation))
    results = [_result(each, whole) for each in (observation, *observation.component)]
    if len(results) == 1 and not any(key.startswith("value") for key in item.content):
        yield _valued(results[0], partial(assertions.interpreted, _marks(item)))
        return
    naming = [each for each in results if _names_a_finding(each)]
    results[0] = results[0]._replace(is_heading=len(results) > 1)
    yield from (
        each._replace(is_heading=True) if _names_a_finding(each) else each for each in results
    )
    if naming:
        marked = assertions.Marked(observation, _marks(item), named=len(naming))
        for each in naming:
            named = cast(Concept, each.value)
            yield _valued(each._replace(code=named, value=None), partial(marked.is_present, named))


def _names_a_finding(fact: Fact) -> bool:
    return isinstance(fact.value, Concept) and codes.is_assertion(fact.code)


def _marks(item: Item) -> Marks:
    return read(Marks, item.content, item.place)


def _valued(fact: Fact, value: Callable[[], bool | None]) -> Fact:
    try:
        return fact._replace(value=value())
    except LeftOutError as reason:
        return fact._replace(void=fact.void or str(reason))


def _result(result: Result, whole: Fact) -> Fact:
    fact, quantity = whole._replace(code=result.code), result.value_quantity
    try:
        statuses.check_unmodified(result)
        if result.data_absent_reason:
            raise LeftOutError("no result")
    except LeftOutError as reason:
        fact = fact._replace(void=whole.void or str(reason))
    if result.value_boolean is not None:
        return fact._replace(value=result.value_boolean)
    if result.value_integer is not None:
        return fact._replace(value=float(result.value_integer))
    if quantity and quantity.value is not None:
        # A UCUM code is exact, and `unit` is only for people to read.
        exact = quantity.code if quantity.system == UCUM else None
        return fact._replace(value=quantity.value, unit=exact or quantity.unit or quantity.code)
    if result.value_string:
        return fact._replace(value=Concept(text=result.value_string))
    return fact._replace(value=result.value_codeable_concept)


READERS = {
    "Condition": _condition,
    "Observation": _observation,
    "MedicationRequest": _medication,
    "MedicationStatement": _medication,
    "Procedure": _procedure,
    "Immunization": _immunization,
    "Encounter": _encounter,
}
