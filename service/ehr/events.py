"""FHIR resources as dated events. Training and serving both read them with this.

An event's time is when it was known. Nothing that can happen to a resource later, such as a
condition's end, changes its event.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, get_args

from service.ehr import codes, statuses
from service.ehr.bundles import Item
from service.ehr.facts import READERS, Fact, Surroundings, facts_in, known_at
from service.ehr.resources import Concept, Person
from service.ehr.statuses import LeftOutError
from service.inference.findings.aliases import ClinicalType, FhirPolicy
from service.inference.history.events import ALWAYS, BIRTH, DEATH, GENDER, Event
from service.parsing.fields import MAX_NAME
from service.parsing.text import fold

UNDATED = "no date that can be read"
# A resource that has only such words for a code is not the patient's birth or death.
_RESERVED = {"age", fold(BIRTH), fold(DEATH)}


class Stated(NamedTuple):
    """A fact as an event."""

    event: Event
    fact: Fact
    name: str | None = None  # Of its code.
    answer: str | None = None  # The name of its coded value.
    void: str | None = None  # Why it does not count. Its time is `ALWAYS` if it has none.


def personal_events(person: Person) -> Iterator[Event]:
    if person.gender in ("male", "female", "other"):
        yield Event(ALWAYS, f"{GENDER}|{person.gender}")
    for code, date in ((BIRTH, person.birth_date), (DEATH, person.deceased_date_time)):
        if (time := known_at(date)) is not None:
            yield Event(time, code)


def kinds_read(policy: FhirPolicy) -> list[str]:
    """By a model of histories. A policy can narrow only the kinds that a table's model reads."""
    unread = {*get_args(ClinicalType)} - {*policy.resources}
    return [kind for kind in READERS if kind not in unread]


class EventReader:
    def __init__(self, policy: FhirPolicy, knows: Callable[[str], bool]) -> None:
        """Of several codings, the first that `knows` accepts is chosen, or else the first."""
        self._policy, self._knows = policy, knows
        self.kinds = kinds_read(policy)

    def events_in(self, item: Item, record: Surroundings) -> Iterator[Stated]:
        """Of a resource whose kind is in `kinds`. A heading's event has no code."""
        for fact in facts_in(item, record):
            time = known_at(*fact.dates)
            code, name = ("", None) if _only_heads(fact) else self._code(fact.code)
            event = Event(ALWAYS if time is None else time, code)
            doubts = [each for each in fact.doubts if each not in statuses.OVER]
            try:
                if void := fact.void or statuses.objection(item.kind, doubts, self._policy):
                    raise LeftOutError(void)
                if time is None:
                    raise LeftOutError(UNDATED)
                if not (code or fact.is_heading):
                    raise LeftOutError("no code")
                value, answer = _value(fact) if code else (None, None)
                yield Stated(Event(time, code, value, fact.unit), fact, name, answer)
            except LeftOutError as reason:
                yield Stated(event, fact, name, void=str(reason))

    def _code(self, concept: Concept) -> tuple[str, str | None]:
        """Words stand for a code only where there is none: two tests may share a name."""
        if displays := codes.displays_by_code(concept):
            code = next(filter(self._knows, displays), next(iter(displays)))
            return code, displays[code] or concept.text
        words = codes.label_of(concept) or ""
        return "" if fold(words) in _RESERVED or "|" in words else words, words


def _only_heads(fact: Fact) -> bool:
    """A panel may have a result of its own."""
    is_empty = fact.value is None or (
        isinstance(fact.value, Concept) and codes.is_assertion(fact.code)
    )
    return fact.is_heading and is_empty


def _value(fact: Fact) -> tuple[float | str | bool | None, str | None]:
    value = fact.value
    if value is None or len(fact.unit or "") > MAX_NAME:
        raise LeftOutError("no result that can be read")
    if not isinstance(value, Concept):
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
