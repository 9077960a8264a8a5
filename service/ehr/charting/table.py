"""For a model of a table: a history with one summary, the latest, and findings known by name.

A symptom that the record does not mention is not present. A result that is over a year old, or
impossible, is left out and reported. `look_back_days` under `[fhir]` says how old it may be.

- A Condition counts if it is ongoing, and confirmed or with no verification status. `refuted` means
  absent.
- Of Observations and their components, the latest counts that is `final`, `amended` or `corrected`.
  One with a `dataAbsentReason` or `focus` never does.
- A MedicationRequest or MedicationStatement counts if it is `active`, and is no proposal or
  `doNotPerform`.
- A Patient's `birthDate` is the finding `age`, and `gender` is `gender` or `sex`.
- `[fhir]` in the config may list doubtful statuses that count too. `entered-in-error`, `cancelled`,
  `registered`, `draft`, `not-taken` and `intended` never count.

- The latest Observation is found by `effective[x]`, or else `issued`. A period or a Timing is dated
  by its end. An undated Observation is the oldest.
- If the latest result cannot be used, an older one does not take its place.
- With `as_of`, a Condition or MedicationStatement that ended later is ongoing. An undated entry
  counts, with a warning.
- Without `as_of`, an entry may be dated up to a day ahead.
- A finding is left out if the record contradicts itself about it. A resource is left out if it has
  an unknown status or a modifier extension.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from aminet.codes import BIRTH, SEX_COLUMNS, SEXES
from aminet.errors import RefusalError
from aminet.events import Event
from aminet.fhir.codes import LeftOutError, answer_of, key_of, names_of
from aminet.fhir.facts import Fact
from aminet.fhir.resources import CodeableConcept
from aminet.findings.encoder import Encoder
from aminet.findings.interpreter import IMPOSSIBLE, UNUSABLE
from aminet.findings.plausibility import OLDEST
from aminet.findings.vocabulary import Finding, Statement
from aminet.model.targets import span
from aminet.text import normalise, test_result
from aminet.time import ALWAYS, Times
from aminet.units import convert, same_unit
from service.ehr.charting.chart import MOST_LOGGED, NOT_TAKEN, Chart, FindingValue, Grouped

LONGEST_LOGGED = 64  # Characters of a value.


class TableChart(Chart):
    unknown: dict[str, FindingValue]  # To be logged, and not scored.

    @property
    def can_be_scored(self) -> bool:
        """With only age and gender, the model would take every symptom to be lacking.
        A denial says something, even where the model scores it as it does silence."""
        personal = {each.name for each in self._columns("age", *SEX_COLUMNS)}
        if len(personal) == len(self.model.manifest.vocabulary.findings):
            personal = set()
        return not personal.issuperset(self.findings)

    def request(self) -> dict[str, Any]:
        found = sorted((self.unknown | self.findings).items())
        return super().request() | {
            "as_of": self.as_of and self._when.isoformat(),
            "symptoms": [name for name, value in found if value is True],
            "absent": [name for name, value in found if value is False],
            "values": {name: value for name, value in found if not isinstance(value, bool)},
        }

    def _columns(self, *names: str) -> list[Finding]:
        return list(filter(None, map(self._encoder.finding, names)))

    def _names(self, fact: Fact) -> tuple[Sequence[str], str | None]:
        for names in names_of(fact.code):
            if found := self._columns(*names):
                return list(dict.fromkeys(each.name for each in found)), None
        return [], normalise(key_of(fact.code) or "")

    def _summarise(self, known: Grouped, personal: Sequence[Event]) -> None:
        for name, facts in known.items():
            with self._or_left_out(name):
                self._settle(cast(Finding, self._encoder.finding(name)), self._current(facts))
        for event in personal:
            for each in self._columns(*(["age"] if event.code == BIRTH else SEX_COLUMNS)):
                with self._or_left_out(each.name):
                    self.findings[each.name] = self._personal_value(event, each)
                    self.sources.pop(each.name, None)

    def _current(self, facts: Sequence[Fact]) -> list[Fact]:
        """A table's row describes a patient now, which a result from years ago does not."""
        days = self.model.manifest.reading.fhir.look_back_days
        earliest = self._clock.look_back(Times.of([self._time]), days)[0]
        current = [
            fact
            for fact in _latest(facts)
            if fact.source.kind != "Observation" or not ALWAYS < _held(fact) < earliest
        ]
        if not current:
            raise LeftOutError(f"a result that is over {span(days)} old")
        return current

    def _settle(self, finding: Finding, facts: Sequence[Fact]) -> None:
        """A result that cannot be used has still replaced older ones, which may no longer hold."""
        values, usable, reasons = set(), [], []
        for fact in facts:
            try:
                values.add(value_of(fact, finding, self._encoder))
                usable.append(fact)
            except LeftOutError as reason:
                reasons.append(str(reason))
        if len(values) != 1:
            raise LeftOutError("the record contradicts itself" if values else reasons[0])
        self.findings[finding.name] = values.pop()
        self._cite(finding.name, finding.unit, usable, usable)

    def _personal_value(self, event: Event, finding: Finding) -> FindingValue:
        if event.code == BIRTH:
            in_years = same_unit(finding.unit, "a") or not finding.unit
            if finding.kind != "number" or not in_years or finding.knots[-1] > OLDEST:
                raise LeftOutError("the model's age is not a number of years")
            return self._age(event)
        if finding.kind != "category":
            raise LeftOutError("the model has it as a code, whose meaning is not known")
        gender = event.code.rpartition("|")[2]
        return _understood(finding, [*SEXES.get(gender, [gender])], self._encoder)

    def _keep_for_log(self, unknown: Sequence[Sequence[Fact]]) -> None:
        """As values of the request, none of which can change this model's risk."""
        found: dict[str, tuple[str, FindingValue]] = {}
        for facts in unknown[:MOST_LOGGED]:
            with suppress(LeftOutError, RefusalError):
                value, *others = set(map(_loggable, _latest(facts)))
                if value is None or others:
                    continue
                name = min(key_of(fact.code) or "" for fact in facts)
                statement: Statement = name, "value", str(value)
                # A list column's value would be read as symptoms, and two aliases may disagree.
                is_plain = list(self._encoder.value_statements({name: value})) == [statement]
                if is_plain and (reading := self._encoder.read(statement)):
                    found.setdefault(reading.subject, (name, value))
        self.unknown = dict(found.values())


def _held(fact: Fact) -> int:
    """Not when it was issued, so that an old result which is issued again stays old."""
    return fact._replace(dates=fact.dates[:1]).time


def _latest(facts: Sequence[Fact]) -> list[Fact]:
    """An Observation replaces earlier ones. Any other fact holds until its status says not."""
    observed = [fact for fact in facts if fact.source.kind == "Observation"]
    held = list(map(_held, observed))
    latest = max(held, default=None)
    stated = [fact for fact in facts if fact.source.kind != "Observation"]
    return stated + [fact for fact, time in zip(observed, held, strict=True) if time == latest]


def _loggable(fact: Fact) -> FindingValue | None:
    value: FindingValue | None
    if isinstance(fact.value, CodeableConcept):
        coded, _, displays, _ = names_of(fact.value)  # Free text may be a name or an address.
        answer = answer_of(fact.value)
        value = next(iter(displays or coded), None) if answer is None else answer
    elif isinstance(fact.value, float) and not same_unit(fact.unit, None):
        value = f"{fact.value:.12g} {fact.unit}"  # A later model must not guess the unit.
    else:
        value = fact.value
    return value if len(str(value)) <= LONGEST_LOGGED else None


def value_of(fact: Fact, finding: Finding, encoder: Encoder) -> FindingValue:
    """`fact`'s value as `encoder` takes it for `finding`. Raises `LeftOutError` if it cannot."""
    value, spellings = fact.value, []
    if finding.kind == "number":
        spellings = [repr(_number(fact, finding))]
    elif isinstance(value, bool):
        spellings = _spellings_of_answer(value, finding)
    elif isinstance(value, CodeableConcept):
        spellings = _spellings_of_concept(value, finding)
    elif value is not None and same_unit(fact.unit, None):
        spellings = [str(value).removesuffix(".0")]
    return _understood(finding, spellings, encoder)


def _understood(finding: Finding, spellings: list[str], encoder: Encoder) -> FindingValue:
    """The meaning of the first spelling that the finding takes."""
    for spelling in spellings:
        try:
            reading = encoder.read((finding.name, "value", spelling))
        except RefusalError:
            continue
        if reading is not None and reading.impossible:
            raise LeftOutError(UNUSABLE[IMPOSSIBLE])
        if reading is not None and reading.unknown is None:
            return reading.meaning
    raise LeftOutError(NOT_TAKEN)


def _spellings_of_answer(answer: bool | None, finding: Finding) -> list[str]:
    if answer is None:
        return []
    # Not digits or letters: among other categories, 0 may be a grade and F a sex.
    words = [
        category
        for category in finding.categories
        if len(category) > 1 and not category[0].isdigit()
    ]
    return [str(answer), *(word for word in words if test_result(normalise(word)) is answer)]


def _spellings_of_concept(concept: CodeableConcept, finding: Finding) -> list[str]:
    answer = _spellings_of_answer(answer_of(concept), finding)
    if finding.kind == "symptom":
        return answer
    coded, bare, displays, texts = names_of(concept)
    if all(test_result(normalise(category)) is not None for category in finding.categories):
        return coded + answer
    # A bare code comes last: it is a category only if the table was written in the same system.
    # So it never goes through the table's own codes, and `1` that reads "No" is not a grade.
    own = {
        normalise(category)
        for category in finding.categories
        if not (answer and category[:1].isdigit())
    }
    return coded + displays + texts + answer + [each for each in bare if normalise(each) in own]


def _number(fact: Fact, finding: Finding) -> float:
    if not isinstance(fact.value, float):
        raise LeftOutError("a value that is not a quantity")
    if finding.unit is None and not same_unit(fact.unit, None):
        raise LeftOutError("the model does not state its unit")
    if (value := convert(fact.value, fact.unit, finding.unit)) is None:
        raise LeftOutError(f"not in the model's unit, {finding.unit}")
    return value
