"""Whether a finding that an Observation names in its value is present, or marked absent."""

import re
from collections.abc import Iterator

from service.ehr.reading import codes
from service.ehr.reading.resources import (
    CodeableConcept,
    Extension,
    Marks,
    Observation,
    ObservedValue,
)
from service.ehr.reading.statuses import LeftOutError

_ABSENCE = re.compile(r"absen[tc]|negat|denie[ds]|refuted|ruled.?out", re.I)
_DENIAL = re.compile(r"^\W*(?:no|not|never|without)\b|\b(?:absent|denie[ds]|ruled.out)\b", re.I)
_UNSURE = re.compile(r"possible|suspected|unknown|equivocal|indeterminate|inconclusive", re.I)
# Indeterminate, equivocal and normal; SNOMED CT's known possible, suspected and unknown.
_UNSURE_CODES = ("IND", "E", "N", "410590009", "415684004", "261665006")


class Marked:
    """FHIR has no one place for a denial, so each that is in use is looked at."""

    def __init__(self, observation: Observation, marks: Marks, *, named: int) -> None:
        """`named` is how many findings it names. A denial among several could be of any."""
        try:
            self._said = set(_marks(observation, marks)) - {None}
            # A "no" to a question that is not understood may be of the finding, or of a detail.
            has_a_no = any(_answer(each) is False for each in observation.component)
            self._is_unclear = (has_a_no and not self._said) or (named > 1 and False in self._said)
        except LeftOutError:
            self._said, self._is_unclear = set(), True

    def is_present(self, named: CodeableConcept) -> bool:
        said = (self._said | {codes.answer_of(named)}) - {None}
        if said == {False} and not self._is_unclear:
            return False
        displays = [each.display or "" for each in named.coding]
        is_denied_in_words = (
            displays and _DENIAL.search(named.text or "") and not any(map(_DENIAL.search, displays))
        )
        if self._is_unclear or len(said) > 1 or is_denied_in_words:
            raise _unclear()
        return True


def interpreted(marks: Marks) -> bool | None:
    """Positive or negative, which is all that some Observations say."""
    said = {codes.answer_of(each) for each in marks.interpretation} - {None}
    return said.pop() if len(said) == 1 else None


def _marks(observation: Observation, marks: Marks) -> Iterator[bool | None]:
    for each in marks.interpretation:
        words = [name for tier in codes.names_of(each) for name in tier]
        if any(word in _UNSURE_CODES or _UNSURE.search(word) for word in words):
            raise _unclear()
        yield codes.answer_of(each)
    if _speaks_of_absence(observation.code) or any(
        _ABSENCE.search(each or "") for each in marks.meta.profile
    ):
        yield False
    for part in observation.component:
        if _speaks_of_absence(part.code):
            yield _is_not_denied(part)
        elif codes.asks_presence(part.code):
            yield _certain(_answer(part))
    for extension in marks.extension:
        name = extension.url.rpartition("/")[2]
        if _ABSENCE.search(name):
            yield _is_not_denied(_as_result(extension))
        elif "presen" in name.casefold():
            yield _certain(_answer(_as_result(extension)))


def _speaks_of_absence(concept: CodeableConcept) -> bool:
    return any(_ABSENCE.search(name) for tier in codes.names_of(concept) for name in tier)


def _is_not_denied(result: ObservedValue) -> bool:
    """Under "absent", true denies. A coded "absent" or "no" there could mean either."""
    return not _certain(result.value_boolean)


def _as_result(extension: Extension) -> ObservedValue:
    coding = [extension.value_coding] if extension.value_coding else []
    concept = extension.value_codeable_concept or CodeableConcept(
        coding=coding, text=extension.value_code
    )
    return ObservedValue.model_construct(
        value_boolean=extension.value_boolean, value_codeable_concept=concept
    )


def _answer(result: ObservedValue) -> bool | None:
    if result.value_boolean is not None:
        return result.value_boolean
    return codes.answer_of(
        result.value_codeable_concept or CodeableConcept(text=result.value_string)
    )


def _certain(answer: bool | None) -> bool:
    if answer is None:
        raise _unclear()
    return answer


def _unclear() -> LeftOutError:
    return LeftOutError("not clearly present or absent")
