"""Which findings tell of the same thing, so that a consultation asks about it once."""

import re
from collections.abc import Hashable

from service.inference.findings.vocabulary import Concept, Kind, Vocabulary
from service.inference.history.interpreter import matcher
from service.parsing import text

_SEX = re.compile(r"(?:(?:sex|gender|is)\W+)?(?:fe)?male(?: sex)?|(?:sex|gender)(?:\W+[fm])?")


def topics(vocabulary: Vocabulary) -> dict[str, int]:
    """By folded name, a number that findings share if they are summaries of one concept, the
    sexes, a stay and its start, or two names for one thing."""
    meanings = {each.name: _meaning(each.name, each.kind) for each in vocabulary.findings}
    if vocabulary.history:
        meanings |= _by_concept(vocabulary.history.concepts)
    numbers = {meaning: number for number, meaning in enumerate(meanings.values())}
    return {text.fold(name): numbers[meaning] for name, meaning in meanings.items()}


def _by_concept(concepts: list[Concept]) -> dict[str, Hashable]:
    starts_stay = matcher([code for each in concepts if each.is_clock for code in each.codes])
    return {
        name: "stay" if any(map(starts_stay, each.codes)) else _meaning(each.name, each.kind)
        for each in concepts
        for name in each.findings
    }


def _meaning(name: str, kind: Kind) -> Hashable:
    folded = text.fold(name)
    return "sex" if _SEX.fullmatch(folded) else (kind, text.stems(folded))
