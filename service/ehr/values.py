"""From a fact's code and value to a model's finding, and a value that it takes."""

from datetime import datetime

from service.ehr.codes import answer_of, names_of
from service.ehr.facts import Fact
from service.ehr.resources import Concept, Moment
from service.ehr.statuses import LeftOutError
from service.errors import RefusalError
from service.inference.encoding.encoder import Encoder
from service.inference.findings.vocabulary import Finding
from service.parsing.text import fold, test_result
from service.parsing.units import convert, same_unit

FindingValue = bool | str | float
OLDEST = 130


def findings_for(concept: Concept, encoder: Encoder) -> list[Finding]:
    for names in names_of(concept):
        if found := {each.name: each for name in names if (each := encoder.finding(name))}:
            return list(found.values())
    return []


def understood(finding: Finding, spellings: list[str], encoder: Encoder) -> FindingValue:
    """The meaning of the first spelling that the finding takes."""
    for spelling in spellings:
        try:
            reading = encoder.read((finding.name, "value", spelling))
        except RefusalError:
            continue
        if reading is not None and reading.unknown is None:
            return reading.meaning
    raise LeftOutError("a value that the model does not take")


def value_of(fact: Fact, finding: Finding, encoder: Encoder) -> FindingValue:
    value, spellings = fact.value, []
    if finding.kind == "number":
        spellings = [repr(_number(fact, finding))]
    elif isinstance(value, bool):
        spellings = _spellings_of_answer(value, finding)
    elif isinstance(value, Concept):
        spellings = _spellings_of_concept(value, finding)
    elif value is not None and same_unit(fact.unit, None):
        spellings = [str(value).removesuffix(".0")]
    return understood(finding, spellings, encoder)


def _spellings_of_answer(answer: bool | None, finding: Finding) -> list[str]:
    if answer is None:
        return []
    # Not digits or letters: among other categories, 0 may be a grade and F a sex.
    words = [each for each in finding.categories if len(each) > 1 and not each[0].isdigit()]
    return [str(answer), *(each for each in words if test_result(fold(each)) is answer)]


def _spellings_of_concept(concept: Concept, finding: Finding) -> list[str]:
    answer = _spellings_of_answer(answer_of(concept), finding)
    if finding.kind == "symptom":
        return answer
    coded, bare, displays, texts = names_of(concept)
    if all(test_result(fold(each)) is not None for each in finding.categories):
        return coded + answer
    # A bare code comes last: it is a category only if the table was written in the same system.
    # So it never goes through the table's own codes, and `1` that reads "No" is not a grade.
    own = {fold(each) for each in finding.categories if not (answer and each[:1].isdigit())}
    return coded + displays + texts + answer + [each for each in bare if fold(each) in own]


def _number(fact: Fact, finding: Finding) -> float:
    if not isinstance(fact.value, float):
        raise LeftOutError("a value that is not a quantity")
    if finding.unit is None and not same_unit(fact.unit, None):
        raise LeftOutError("the model does not state its unit")
    if (value := convert(fact.value, fact.unit, finding.unit)) is None:
        raise LeftOutError(f"not in the model's unit, {finding.unit}")
    return value


def age_in_years(born: Moment, now: datetime, finding: Finding) -> int:
    """A date that is known only to its year or month is taken at its middle."""
    in_years = same_unit(finding.unit, "a") or not finding.unit
    if finding.kind != "number" or not in_years or finding.knots[-1] > OLDEST:
        raise LeftOutError("the model's age is not a number of years")
    month, day = born.start.month, born.start.day
    birthday = {"year": (7, 1), "month": (month, 15), "day": (month, day)}[born.known_to]
    age = now.year - born.start.year - ((now.month, now.day) < birthday)
    if born.start > now or age > OLDEST:
        raise LeftOutError("a birth date that cannot be right")
    return max(age, 0)
