"""What tells two phrases apart although their embeddings are close.

A text model places a phrase by its topic. So one drug lies next to another, an itchy scalp next to
itchy eyes, and "eating well" next to "not eating".
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from rapidfuzz.distance import OSA

from service.inference.findings.wordings import groups
from service.parsing.text import are_opposed, stems

_WORD = re.compile(r"[a-z]{3,}")
_LETTER = re.compile(r"(?<!\S)[b-hj-vyz]\d*(?!\S)")  # As in "hepatitis b" and "vitamin b12".
_NORMAL = re.compile(
    r"^(?:good|healthy)\b|\b(?:normal(?:ly)?|unremarkable|intact|nad|wnl|weight stable)\b"
    r"|\b(?:(?<!as )well|fine|good|ok(?:ay)?|clear|comfortabl[ey])"
    r"(?:$| (?:now|today|again|overnight|bilaterally|at|in|on|to)\b)"
)
_NOT_QUITE = re.compile(
    r"n['’]t\b|\b(?:not?|never|cannot|cant|dont|unable|hardly|barely|rarely|less|than|above|below"
    r"|trouble|difficult\w*|hard|struggl\w+|but|otherwise|when|with|despite)\b|[,;]"
)
_SITES = [
    re.compile(rf"\b(?:{words})(?:s|ache)?\b")
    for words in (
        "eye|eyelid|eyeball",
        "ear",
        "nose|nasal|nostril",
        "head|scalp|forehead",
        "throat|neck|tonsil|mouth|tongue|tooth|teeth|gum|jaw",
        "chest|breast|breastbone|rib",
        "belly|tummy|stomach|abdomen|abdominal",
        "arm|hand|finger|wrist|elbow|shoulder",
        "leg|foot|feet|toe|ankle|knee|calf|thigh|hip",
    )
]


class Marks(NamedTuple):
    """What in a folded phrase can conflict with another."""

    folded: str
    rare: list[str]  # Words that may name a drug, a test or an organism.
    sites: set[int]

    @classmethod
    def of(cls, folded: str, is_split: Callable[[str], bool]) -> "Marks":
        """A word is rare if the table says so, or else if the table lacks it and the tokenizer
        splits it, as `is_split` tells."""
        named, ordinary = _table_words()
        words = _WORD.findall(folded)
        rare = [w for w in words if w in named or (stems(w) not in ordinary and is_split(w))]
        sites = {index for index, site in enumerate(_SITES) if site.search(folded)}
        return cls(folded, rare + _LETTER.findall(folded), sites)

    @property
    def is_all_rare(self) -> bool:
        return set(_WORD.findall(self.folded)) <= set(self.rare)

    def conflicts_with(self, other: "Marks") -> bool:
        """They point opposite ways, lie apart in the body, or each has a rare word of its own."""
        return (
            are_opposed(self.folded, other.folded)
            or bool(self.sites and other.sites and self.sites.isdisjoint(other.sites))
            or (_lacks_any(self.rare, other.rare) and _lacks_any(other.rare, self.rare))
        )


def says_normal(folded: str) -> bool:
    """True of "lungs clear", and not of "can't hear well" or "paler than normal"."""
    return bool(_NORMAL.search(folded)) and not _NOT_QUITE.search(folded)


def _lacks_any(wanted: list[str], words: list[str]) -> bool:
    return not all(any(_is_alike(each, word) for word in words) for each in wanted)


def _is_alike(one: str, other: str) -> bool:
    """The same word, perhaps cut short or with a slip. Prednisolone is not prednisone."""
    short, long = sorted((one, other), key=len)
    is_cut = len(short) > 2 and long.startswith(short)
    return is_cut or OSA.normalized_similarity(one, other) >= 0.85


@cache
def _table_words() -> tuple[set[str], set[tuple[str, ...]]]:
    named = {wording for group in groups() if group.is_named for wording in group.same}
    said = (wording for group in groups() if not group.is_named for wording in group.wordings)
    return named, set(map(stems, _WORD.findall(" ".join(said))))
