"""The codes of events: their systems, their spellings, and those whose meaning is built in."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

from aminet import text
from aminet.time import HOUR

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"

GENDER = "http://hl7.org/fhir/administrative-gender"

# By their names in OMOP and MEDS, in the order in which one of several codings is preferred.
SYSTEMS = {
    "LOINC": "http://loinc.org",
    "SNOMED": "http://snomed.info/sct",
    "RxNorm": "http://www.nlm.nih.gov/research/umls/rxnorm",
    "CVX": "http://hl7.org/fhir/sid/cvx",
    "ICD10CM": "http://hl7.org/fhir/sid/icd-10-cm",
    "ICD10": "http://hl7.org/fhir/sid/icd-10",
    "ICD9CM": "http://hl7.org/fhir/sid/icd-9-cm",
    "CPT4": "http://www.ama-assn.org/go/cpt",
    "NDC": "http://hl7.org/fhir/sid/ndc",
    "ATC": "http://www.whocc.no/atc",
}

SEX_COLUMNS = ("sex", "gender")
# As tables, codes and notes write each.
SEXES = {
    "female": ("female", "f", "woman", "lady", "girl", "女"),
    "male": ("male", "m", "man", "gentleman", "boy", "男"),
}
SEX_BY_WORD = {word: sex for sex, words in SEXES.items() for word in words}
SEX_FINDING = "Sex: "  # How a history states one, as in "Sex: female".
_GENDER = re.compile(r"(?:gender|sex)/+(\w+)", re.IGNORECASE)
_SYSTEMS = {name.casefold(): system for name, system in SYSTEMS.items()}


# MEDS lets a source qualify these codes, and its first versions used SNOMED's.
_VITAL = re.compile(rf"({BIRTH}(?://.*)?|SNOMED/+184099003)|{DEATH}(?://.*)?|SNOMED/+419620001")


def birth_or_death(code: str) -> str | None:
    """`BIRTH` or `DEATH`, if the code is one of MEDS's ways to write it."""
    found = _VITAL.fullmatch(code.strip())
    return (BIRTH if found[1] else DEATH) if found else None


def canonical(code: str) -> str:
    """`LOINC/2160-0` and `GENDER//F`, as MEDS has them, in FHIR's spelling."""
    code = birth_or_death(code) or code.strip()
    if (gender := _GENDER.fullmatch(code)) and (sex := SEX_BY_WORD.get(gender[1].lower())):
        return f"{GENDER}|{sex}"
    name, _, rest = code.partition("/")
    system = _SYSTEMS.get(name.casefold())
    return f"{system}|{rest.lstrip('/')}" if system and rest else code


def key_of(code: str) -> str:
    return text.normalise(canonical(code))


def matcher(codes: Iterable[str]) -> Callable[[str], bool]:
    """Whether a code is among these. One that ends in `*` stands for every code that begins so.

    >>> matcher(["ICD10CM/I21*"])("http://hl7.org/fhir/sid/icd-10-cm|I21.4")
    True
    """
    keys = set(map(key_of, codes))
    prefixes = tuple(key[:-1] for key in keys if key.endswith("*"))
    return lambda code: (key := key_of(code)) in keys or key.startswith(prefixes)


def lags(hours: Mapping[str, float]) -> Callable[[str], int | None]:
    """By code, how long after its time an event is known. The longest code or prefix decides."""
    rules = [(matcher([code]), round(hours[code] * HOUR)) for code in sorted(hours, key=len)]
    return lambda code: next((lag for matches, lag in reversed(rules) if matches(code)), None)


def is_diagnosis(code: str, resources: Collection[str] = ()) -> bool:
    """By its code, or the kinds of FHIR resource that hold it."""
    return "Condition" in resources or bool(
        re.search(r"(?i)^(diagnos|dx\b|drg\b|icd)|/sid/icd", code)
    )


def sex_coded_by(code: str) -> str | None:
    system, _, sex = canonical(code).partition("|")
    return sex if system == GENDER else None


def sex_stated_by(finding: str) -> str | None:
    return finding.removeprefix(SEX_FINDING) if finding.startswith(SEX_FINDING) else None


def is_age(finding: str) -> bool:
    return bool(
        re.fullmatch(
            r"(patient )?age( in)?( \(?(years?|yrs?|y)\)?)?(, last)?", text.normalise(finding)
        )
    )


def is_personal(finding: str) -> bool:
    """Whether it is an age or a sex."""
    return (
        is_age(finding)
        or bool(sex_stated_by(finding))
        or text.normalise(finding) in (*SEX_COLUMNS, *SEXES)
    )
