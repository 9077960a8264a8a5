"""What a resource's codes say: its name, whether it counts, and whether it affirms a finding.

An Observation says present or absent through `valueBoolean`, words such as "Yes" or "Negative", or
one of these codes. If it has no value, a positive or negative `interpretation` gives the answer. A
local code is read by its display, or else left out.

- SNOMED CT. Present: 373066001, 52101004, 410515003, 410605003, 10828004, 260373001, 31874001.
  Absent: 373067005, 2667000, 410516002, 410594000, 260385009, 260415000, 64100000.
- LOINC. Present: LA33-6, LA9633-4, LA6576-8, LA11882-0. Absent: LA32-8, LA9634-2, LA6577-6,
  LA11883-8.
- HL7 yes/no and interpretation. Present: `Y`, `POS`, `DET`. Absent: `N`, `NEG`, `ND`.

An Observation or component may name the finding in its value. Its code is then `ASSERTION`, or one
for a symptom, complaint, finding, problem or diagnosis, such as LOINC 75325-1. The finding is
present, unless an `interpretation`, component, extension or profile marks it absent. If those marks
are unsure or disagree, it is left out.
"""

import re
from collections.abc import Collection, Iterator

from pydantic import ValidationError

from aminet.codes import SYSTEMS
from aminet.fhir.resources import (
    Clinical,
    CodeableConcept,
    Coding,
    Condition,
    Extension,
    Marks,
    MedicationAdministration,
    MedicationDispense,
    MedicationUse,
    Observation,
    ObservedValue,
)
from aminet.fields import MAX_NAME
from aminet.findings.vocabulary import FhirPolicy
from aminet.language.answers import HL7, INTERPRETATION, SEMANTIC_TAG, answer_in
from aminet.text import normalise, tidy

# Whether a resource's status lets it count. A status that is not understood never does.

MODIFIED = "a modifier extension may change its meaning"
_UNPROVEN = ("differential", "provisional", "unconfirmed")
_FINAL = ("final", "amended", "corrected")
_ENDED = ("resolved", "remission", "inactive")
_ONGOING = ("active", "recurrence", "relapse")
_DISCONTINUED = ("completed", "stopped", "on-hold")
UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
_BEGUN = (*UNDER_WAY, "finished", "unknown", *_DISCONTINUED)
_NOT_BEGUN = ("registered", "intended", "draft", "planned", "preparation", "not-done", "not-taken")
# Only these are named in a reason. Any other is the sender's text.
_KNOWN = {*_UNPROVEN, *_ENDED, *_DISCONTINUED, *_NOT_BEGUN}
_KNOWN |= {"entered-in-error", "cancelled", "preliminary", "unknown", "declined", "in-progress"}


class LeftOutError(Exception):
    """With the reason, in words that hold nothing of the patient's."""


def check(resource: Clinical, policy: FhirPolicy, *, ended_counts: bool) -> None:
    """Raises `LeftOutError` unless `resource` counts. `policy` lists the doubtful statuses that
    do. With `ended_counts`, so do those of what once held, such as `resolved` and `stopped`."""
    if resource.modifier_extension:
        raise LeftOutError(MODIFIED)
    ended, discontinued = (_ENDED, _DISCONTINUED) if ended_counts else ((), ())
    match resource:
        case Condition() if not is_refuted(resource):
            _require(_verification(resource), ["confirmed", *policy.conditions])
            clinical = _status(resource.clinical_status, (*_ENDED, *_ONGOING)) or "active"
            if clinical == "active" and resource.abatement is not None:
                clinical = "resolved"
            _require(clinical, [*_ONGOING, *policy.conditions, *ended])
        case Condition():
            pass  # A refuted one is a denial, whatever its clinical status.
        case Observation():
            _require(resource.status, [*_FINAL, *policy.observations])
            if resource.focus:
                raise LeftOutError("about someone or something other than the patient")
        case MedicationAdministration():
            _require(resource.status, ["in-progress", *_DISCONTINUED, *policy.medications])
        case MedicationDispense():  # Only `completed` says that it was picked up.
            _require(resource.status, {"completed", *policy.medications} - {"on-hold", "stopped"})
        case MedicationUse():
            _require(resource.status, ["active", *policy.medications, *discontinued])
            if resource.do_not_perform:
                raise LeftOutError("an order not to give it")
            if resource.intent in ("proposal", "option"):
                raise LeftOutError("only proposed")
        case _:
            _require(resource.status, _BEGUN)


def is_refuted(condition: Condition) -> bool:
    return _verification(condition) == "refuted"


def _verification(condition: Condition) -> str:
    known = ("entered-in-error", "refuted", *_UNPROVEN, "confirmed")
    return _status(condition.verification_status, known) or "confirmed"


def _status(concept: CodeableConcept | None, gravest_first: tuple[str, ...]) -> str | None:
    if concept is None:
        return None
    written = [word for each in concept.coding for word in (each.code, each.display)]
    words = {"-".join(word.casefold().split()) for word in (concept.text, *written) if word}
    return next((status for status in gravest_first if status in words), "other")


def _require(status: str, counted: Collection[str]) -> None:
    if status not in counted:
        raise LeftOutError(f"status {status if status in _KNOWN else 'not understood'}")


SNOMED, LOINC, RXNORM = SYSTEMS["SNOMED"], SYSTEMS["LOINC"], SYSTEMS["RxNorm"]
ACT_CODE = HL7 + "v3-ActCode"
_SAME_SYSTEM = {
    "urn:oid:2.16.840.1.113883.6.96": SNOMED,
    "urn:oid:2.16.840.1.113883.6.1": LOINC,
    "urn:oid:2.16.840.1.113883.6.88": RXNORM,
    "urn:oid:2.16.840.1.113883.12.292": SYSTEMS["CVX"],
    "urn:oid:2.16.840.1.113883.5.4": ACT_CODE,
    "http://hl7.org/fhir/v3/ActCode": ACT_CODE,
    "http://hl7.org/fhir/v2/0136": HL7 + "v2-0136",
    "http://hl7.org/fhir/v2/0078": INTERPRETATION,
    HL7 + "v2-0078": INTERPRETATION,
}
_RANKS = {system: rank for rank, system in enumerate(SYSTEMS.values())}
# An Observation with such a code (symptom, complaint, finding, problem, diagnosis) names the
# finding in its value.
ASSERTIONS = {
    *((LOINC, code) for code in ("75325-1", "75322-8", "75321-0", "75323-6", "75326-9", "29308-4")),
    *((SNOMED, code) for code in ("418799008", "409586006", "404684003", "55607006", "282291009")),
    (ACT_CODE, "ASSERTION"),
    ("", "ASSERTION"),
}
_PRESENCE = {(SNOMED, code) for code in ("408729009", "260411009", "705057003")}
_CLASSES = {
    "IMP": "Inpatient encounter",
    "AMB": "Ambulatory encounter",
    "EMER": "Emergency encounter",
    "HH": "Home health encounter",
    "VR": "Virtual encounter",
}
_KINDS_OF_INPATIENT = ("ACUTE", "NONAC")
PATIENT_CLASS = HL7 + "v2-0004"
_PATIENT_CLASSES = {"I": "IMP", "E": "EMER", "O": "AMB", "R": "AMB", "P": "PRENC"}


def names_of(concept: CodeableConcept) -> list[list[str]]:
    """What a concept may be known by: `system|code`, bare codes, displays, then its text."""
    displays = [each.display for each in concept.coding]
    coded = [each for each in concept.coding if each.system and each.code]
    usual = ("|".join(_pair(each)) for each in coded if each.system in _SAME_SYSTEM)
    tiers: list[list[str | None]] = [
        [*(f"{each.system}|{each.code}" for each in coded), *usual],
        [each.code for each in concept.coding],
        [*displays, *(SEMANTIC_TAG.sub("", display) for display in displays if display)],
        [concept.text, SEMANTIC_TAG.sub("", concept.text or "")],
    ]
    return [[name for name in tier if name and len(name) <= MAX_NAME] for tier in tiers]


def label_of(concept: CodeableConcept) -> str | None:
    """Its most readable name."""
    return next((tidy(name) for tier in reversed(names_of(concept)) for name in tier), None)


def key_of(concept: CodeableConcept) -> str | None:
    """The name that other records of the same thing are likeliest to share."""
    coded, bare, displays, texts = names_of(concept)
    standard = [name for name in coded if name.partition("|")[0] in (SNOMED, LOINC, RXNORM)]
    return next(iter(standard or coded or displays or texts or bare), None)


def displays_by_code(concept: CodeableConcept) -> dict[str, str | None]:
    """By `system|code`, the most widely shared system first, whatever order they came in."""
    pairs = {_pair(each): each.display for each in concept.coding if each.system and each.code}
    ranked = sorted(pairs, key=lambda p: (_RANKS.get(p[0], len(_RANKS)), p[0] == PATIENT_CLASS, p))
    return {code: pairs[pair] for pair in ranked if len(code := "|".join(pair)) <= MAX_NAME}


def encounter_class(written: object) -> CodeableConcept | None:
    """From the JSON of `Encounter.class`. None if that has no code."""
    try:
        system, code = _pair(coding := Coding.model_validate(written))
    except ValidationError:
        return None
    if system in ("", ACT_CODE):
        code = "IMP" if code in _KINDS_OF_INPATIENT else code
        coding = Coding(system=ACT_CODE, code=code, display=_CLASSES.get(code, coding.display))
    elif system == PATIENT_CLASS and (own := _PATIENT_CLASSES.get(code)):
        # As it was written too, for a version that learned it so.
        same = Coding(system=ACT_CODE, code=own, display=_CLASSES.get(own))
        return CodeableConcept(coding=[same, coding])
    return CodeableConcept(coding=[coding]) if code else None


def is_assertion(concept: CodeableConcept) -> bool:
    return any(_pair(each) in ASSERTIONS for each in concept.coding)


def asks_presence(concept: CodeableConcept) -> bool:
    return any(_pair(each) in _PRESENCE for each in concept.coding) or any(
        re.search("presen(ce|t)$|^presence", normalise(name))
        for t in names_of(concept)
        for name in t
    )


def answer_of(concept: CodeableConcept) -> bool | None:
    """Yes or no, by a standard code or in words. A local `1` or `N` could be anything."""
    _, bare, displays, texts = names_of(concept)
    words = [word for word in displays + texts if not (concept.coding and word.strip().isdigit())]
    spelt_out = [code for code in bare if len(code) > 1 and not code[0].isdigit()]
    answers = {answer_in("|".join(_pair(each))) for each in concept.coding}
    answers |= set(map(answer_in, words or spelt_out))
    answers.discard(None)
    if len(answers) > 1:
        raise LeftOutError("a value that says both yes and no")
    return answers.pop() if answers else None


def _pair(coding: Coding) -> tuple[str, str]:
    system = coding.system or ""
    return _SAME_SYSTEM.get(system, system), coding.code or ""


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
        said = (self._said | {answer_of(named)}) - {None}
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
    said = {answer_of(each) for each in marks.interpretation} - {None}
    return said.pop() if len(said) == 1 else None


def _marks(observation: Observation, marks: Marks) -> Iterator[bool | None]:
    for each in marks.interpretation:
        words = [name for tier in names_of(each) for name in tier]
        if any(word in _UNSURE_CODES or _UNSURE.search(word) for word in words):
            raise _unclear()
        yield answer_of(each)
    if _speaks_of_absence(observation.code) or any(
        _ABSENCE.search(each or "") for each in marks.meta.profile
    ):
        yield False
    for part in observation.component:
        if _speaks_of_absence(part.code):
            yield _is_not_denied(part)
        elif asks_presence(part.code):
            yield _certain(_answer(part))
    for extension in marks.extension:
        name = extension.url.rpartition("/")[2]
        if _ABSENCE.search(name):
            yield _is_not_denied(_as_result(extension))
        elif "presen" in name.casefold():
            yield _certain(_answer(_as_result(extension)))


def _speaks_of_absence(concept: CodeableConcept) -> bool:
    return any(_ABSENCE.search(name) for tier in names_of(concept) for name in tier)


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
    return answer_of(result.value_codeable_concept or CodeableConcept(text=result.value_string))


def _certain(answer: bool | None) -> bool:
    if answer is None:
        raise _unclear()
    return answer


def _unclear() -> LeftOutError:
    return LeftOutError("not clearly present or absent")
