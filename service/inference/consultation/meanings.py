"""Embeddings of a model's findings, to find a phrase's nearest neighbours by cosine similarity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from service.inference.consultation.text_model import TextModel
from service.inference.encoding.spelling import MOST_SUGGESTIONS, known_spellings
from service.inference.findings.bags import Array
from service.inference.findings.vocabulary import Vocabulary
from service.parsing.text import are_opposed, fold


def is_words(name: str) -> bool:
    """A code, such as `http://loinc.org|2951-2`, means nothing to a text model."""
    return "|" not in name and any(map(str.isalpha, name))


@dataclass(frozen=True)
class Meanings:
    embed: Callable[[str], Array]
    wordings: list[tuple[str, str]]  # A finding's name, and one way to say it.
    vectors: Array  # (wording, dimension)
    # Chosen on the development phrases of benchmarks/phrases.py.
    least: float = 0.5  # The cosine that a suggestion needs.
    margin: float = 0.15  # How far it may lie below the best.

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, model: TextModel, synonyms: Mapping[str, Sequence[str]]
    ) -> "Meanings":
        pairs = [(name, spelling) for spelling, name in known_spellings(vocabulary)]
        pairs += [(f.name, each) for f in vocabulary.findings for each in synonyms.get(f.name, ())]
        wordings = sorted({(name, fold(each)) for name, each in pairs if is_words(each)})
        vectors = np.zeros((len(wordings), model.size), np.float32)
        for row, (_, wording) in enumerate(wordings):
            vectors[row] = model.embed(wording)
        return cls(lru_cache(1024)(model.embed), wordings, vectors)

    def __call__(self, folded: str, spelt_alike: list[str]) -> list[str]:
        """Best first. A misspelt word has no meaning, so names that are spelt alike always stay."""
        if not (is_words(folded) and self.wordings):
            return spelt_alike
        # Not `@`, which would wake a pool of BLAS threads.
        cosines = np.einsum("wd,d->w", self.vectors, self.embed(folded))
        rows = np.flatnonzero(cosines >= max(self.least, cosines.max() - self.margin))
        nearest = (self.wordings[row] for row in rows[np.argsort(-cosines[rows], kind="stable")])
        near = list(dict.fromkeys(name for name, said in nearest if not are_opposed(folded, said)))
        both = [name for name in near if name in spelt_alike]
        ranked = [*near[:1], *both, *spelt_alike, *near] if both else [*spelt_alike[:2], *near]
        return list(dict.fromkeys([*ranked, *spelt_alike]))[:MOST_SUGGESTIONS]
