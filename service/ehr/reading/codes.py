"""What a coded concept is called, and the standard codes whose meaning is built in."""

import re

from pydantic import ValidationError

from service.ehr.reading.resources import CodeableConcept, Coding
from service.ehr.reading.statuses import LeftOutError
from service.inference.history.events import SYSTEMS
from service.parsing.answers import HL7, INTERPRETATION, SEMANTIC_TAG, answer_in
from service.parsing.fields import MAX_NAME
from service.parsing.text import fold, tidy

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


def names_of(concept: CodeableConcept) -> list[list[str]]:
    """What a concept may be known by: `system|code`, bare codes, displays, then its text."""
    displays = [each.display for each in concept.coding]
    coded = [each for each in concept.coding if each.system and each.code]
    usual = ("|".join(_pair(each)) for each in coded if each.system in _SAME_SYSTEM)
    tiers: list[list[str | None]] = [
        [*(f"{each.system}|{each.code}" for each in coded), *usual],
        [each.code for each in concept.coding],
        [*displays, *(SEMANTIC_TAG.sub("", each) for each in displays if each)],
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
    ranked = sorted(pairs, key=lambda pair: (_RANKS.get(pair[0], len(_RANKS)), pair))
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
    return CodeableConcept(coding=[coding]) if code else None


def is_assertion(concept: CodeableConcept) -> bool:
    return any(_pair(each) in ASSERTIONS for each in concept.coding)


def asks_presence(concept: CodeableConcept) -> bool:
    return any(_pair(each) in _PRESENCE for each in concept.coding) or any(
        re.search("presen(ce|t)$|^presence", fold(name)) for t in names_of(concept) for name in t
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
