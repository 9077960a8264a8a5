"""Whether a value affirms or denies what it is the value of.

This one rule decides for a study's codes, for findings and for FHIR.
"""

import re
from functools import lru_cache

from aminet.language.denials import is_denial
from aminet.text import NOT_KNOWN, normalise, test_result

SNOMED, LOINC = "http://snomed.info/sct", "http://loinc.org"
HL7 = "http://terminology.hl7.org/CodeSystem/"
INTERPRETATION = HL7 + "v3-ObservationInterpretation"
_RESULT_CODES = (
    (SNOMED, "10828004", "260385009"),  # Positive, negative.
    (SNOMED, "260373001", "260415000"),  # Detected, not detected.
    (SNOMED, "11214006", "131194007"),  # Reactive, non-reactive.
    (LOINC, "LA6576-8", "LA6577-6"),  # Positive, negative.
    (LOINC, "LA11882-0", "LA11883-8"),  # Detected, not detected.
    (INTERPRETATION, "POS", "NEG"),
    (INTERPRETATION, "DET", "ND"),
)
_YES_AND_NO = (
    *_RESULT_CODES,
    (SNOMED, "373066001", "373067005"),  # Yes, no.
    (SNOMED, "52101004", "2667000"),  # Present, absent.
    (SNOMED, "410515003", "410516002"),  # Known present, known absent.
    (SNOMED, "410605003", "410594000"),  # Confirmed present, definitely not present.
    (SNOMED, "31874001", "64100000"),  # True, false.
    (LOINC, "LA33-6", "LA32-8"),  # Yes, no.
    (LOINC, "LA9633-4", "LA9634-2"),  # Present, absent.
    (HL7 + "v2-0136", "Y", "N"),
    (HL7 + "v2-0532", "Y", "N"),
)
_CODED = {f"{s}|{code}": code == yes for s, yes, no in _YES_AND_NO for code in (yes, no)}
_CODED |= {f"{SNOMED}|{code}": False for code in ("260413007", "264868006")}  # None, no growth.
_CODED_RESULTS = {f"{s}|{code}" for s, *codes in _RESULT_CODES for code in codes}
_RESULT = re.compile(r"(pos|neg|positive|negative|(not )?detected|(non[ -]?)?reactive)\b")
_AFFIRMS = re.compile(
    r"(known |confirmed )?present|confirmed|reactive|(positive|detected)( ?[,:;(-]| for | result).*"
)
_DENIES = re.compile(
    r"none( seen| detected)?|nil|never( had| used)?|denie[sd]|refuted|excluded|ruled[ -]out"
    r"|undetected|non[ -]?reactive|known absent|-ve"
    r"|(no|neg|negative|absent)( ?[,:;(-]| for | result).*"
    r"|(definitely )?not (present|detected|seen|found|isolated|given|taken|administered)\b.*"
)
_UNSURE = NOT_KNOWN | {"indeterminate", "equivocal", "inconclusive", "not done", "cancelled"}
_UNSURE |= {"no result", "no data", "no information", "no answer", "no sample", "not performed"}
_UNSURE |= {"no change", "no improvement", "no better", "no worse"}
# SNOMED CT's full names end in their kind, as in "Polyuria (finding)".
SEMANTIC_TAG = re.compile(
    r" \((?:disorder|finding|qualifier value|observable entity|product|substance|procedure)\)$"
)


@lru_cache(4096)
def _answer(value: str) -> bool | None:
    if value in _CODED:
        return _CODED[value]
    if is_unsure(normalised := SEMANTIC_TAG.sub("", normalise(value))):
        return None
    if _DENIES.fullmatch(normalised) or (normalised.startswith("no ") and is_denial(normalised)):
        return False
    return True if _AFFIRMS.fullmatch(normalised) else test_result(normalised)


def answer_in(value: str) -> bool | None:
    """Yes or no, from words or a standard `system|code`. None if it says neither."""
    return _answer(value[:128])


def affirms(value: str) -> bool:
    """Whether an event with this value happened: it is no denial, and is not still unknown."""
    return answer_in(value) is not False and not is_unsure(normalise(value))


def is_test_result(value: str) -> bool:
    """Whether it is a laboratory's yes or no, such as "positive" or "not detected"."""
    return value in _CODED_RESULTS or bool(_RESULT.match(normalise(value)))


def is_unsure(normalised: str) -> bool:
    """Whether it says that there is no answer."""
    return normalised in _UNSURE
