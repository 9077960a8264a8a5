"""Which findings of a history's model no FHIR record can give."""

from collections import defaultdict

from service.ehr.reading.resources import CLINICAL
from service.inference.findings.vocabulary import Concept, Vocabulary
from service.inference.history.events import BIRTH, canonical
from service.inference.history.interpreter import Interpreter, start_codes
from service.parsing.errors import listed


def reach_cautions(vocabulary: Vocabulary) -> list[str]:
    if not vocabulary.history:
        return []
    interpreter = Interpreter(vocabulary.history.concepts, vocabulary.aliases)
    aliases = defaultdict(list)
    for alias in vocabulary.aliases:
        if concept := interpreter.concept(alias):
            aliases[concept.name].append(alias)
    for clock in (each for each in vocabulary.history.concepts if each.is_clock):
        aliases[clock.name] = start_codes(clock, vocabulary.aliases)
    kept = {finding.name for finding in vocabulary.findings}
    unreached = [
        concept.name
        for concept in vocabulary.history.concepts
        if kept.intersection(concept.findings) and not _is_reached(concept, aliases[concept.name])
    ]
    if not unreached:
        return []
    return [
        f"No coded FHIR record can give {listed(unreached)} ({len(unreached):,} in all), so "
        "$predict and CDS Hooks will score without them. If you serve FHIR, give each a "
        "system|code in [aliases], or leave it out with --drop."
    ]


def _is_reached(concept: Concept, aliases: list[str]) -> bool:
    if BIRTH in concept.codes:
        return True
    is_read = not concept.resources or not {*CLINICAL, "Patient"}.isdisjoint(concept.resources)
    return any(map(_has_system, [*aliases, *(concept.codes if is_read else ())]))


def _has_system(code: str) -> bool:
    system, bar, _ = canonical(code).partition("|")
    return bool(bar) and ":" in system  # FHIR's systems are URIs.
