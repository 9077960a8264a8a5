"""A history's concepts, as a form that takes results needs them."""

from service.api import schemas
from service.inference.findings.summaries import SUMMARIES
from service.inference.findings.vocabulary import Concept, Vocabulary
from service.inference.history.events import BIRTH, GENDER, canonical
from service.parsing.text import fold


def known_concepts(vocabulary: Vocabulary) -> list[schemas.KnownConcept]:
    """Those that give at least one of the model's findings."""
    findings = {each.name: each for each in vocabulary.findings}
    known = []
    for concept in vocabulary.history.concepts if vocabulary.history else ():
        parts = [part for part in concept.parts if part.name in findings]
        if not parts:
            continue
        names = set(map(fold, [concept.name, *concept.findings]))
        entry = schemas.KnownConcept(
            name=concept.name,
            kind=concept.kind,
            findings=[part.name for part in parts],
            codes=concept.codes,
            aliases=[alias for alias, name in vocabulary.aliases.items() if fold(name) in names],
            unit=concept.unit,
            lasts=concept.lasts,
            role=_role(concept),
        )
        # A count, a change or a time since is not on the scale of a result.
        results = [
            findings[part.name]
            for part in parts
            if SUMMARIES[part.summary].unit is None and part.summary != "change"
        ]
        if knots := [knot for each in results for knot in each.knots]:
            entry.range = min(knots), max(knots)
        if categories := [category for each in results for category in each.categories]:
            entry.categories = categories
        known.append(entry)
    return known


def _role(concept: Concept) -> schemas.Role | None:
    if concept.is_clock:
        return "stay"
    if BIRTH in concept.codes:
        return "birth"
    is_sex = concept.kind == "symptom" and canonical(concept.codes[0]).startswith(f"{GENDER}|")
    return "sex" if is_sex else None
