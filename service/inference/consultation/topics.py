"""Which findings tell of the same thing, so that a consultation asks about it once."""

import re
from collections.abc import Hashable

from service.inference.findings.vocabulary import Concept, Finding, Vocabulary
from service.inference.findings.wordings import everyday_wordings, plain_name
from service.inference.history.interpreter import matcher
from service.parsing import text

_SEX = re.compile(r"(?:(?:sex|gender|is)\W+)?(?:fe)?male(?: sex)?|(?:sex|gender)(?:\W+[fm])?")


def topics(vocabulary: Vocabulary) -> dict[str, int]:
    """By folded name, a number that findings share if they are summaries of one concept, the
    sexes, a stay and its start, or two names for one thing."""
    concepts = vocabulary.history.concepts if vocabulary.history else []
    sources: dict[str, Finding | Concept] = {each.name: each for each in vocabulary.findings}
    sources |= {name: each for each in concepts for name in each.findings}
    starts_stay = matcher([code for each in concepts if each.is_clock for code in each.codes])
    wordings = everyday_wordings(each.name for each in sources.values())

    def meaning(source: Finding | Concept) -> Hashable:
        if isinstance(source, Concept) and any(map(starts_stay, source.codes)):
            return "stay"
        if _SEX.fullmatch(name := plain_name(source.name)):
            return "sex"
        # Synonyms have the same list of wordings. A yes or no is not the same as a measurement.
        return source.kind, text.stems(wordings.get(source.name, [name])[0])

    numbers: dict[Hashable, int] = {}
    return {
        text.fold(name): numbers.setdefault(meaning(source), len(numbers))
        for name, source in sources.items()
    }
