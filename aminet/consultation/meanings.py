"""A phrase's nearest findings, by the cosine similarity of embeddings.

The phrase is compared with anchors: each finding's own wordings, and the whole table of everyday
ones. A group of the table that stands for none of the model's findings is a decoy.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import OSA

from aminet.arrays import Array
from aminet.consultation.text_model import TextModel
from aminet.findings.spelling import MOST_SUGGESTIONS, known_spellings
from aminet.findings.vocabulary import Vocabulary
from aminet.language.wordings import Group, everyday_wordings, groups, plain_name
from aminet.text import are_opposed, normalise, stems

# What tells two phrases apart although their embeddings are close.
# A text model places a phrase by its topic. So one drug lies next to another, an itchy scalp next
# to itchy eyes, and "eating well" next to "not eating".

_LONG_WORD = re.compile(r"[a-z]{3,}")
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
    """What in a normalised phrase can conflict with another."""

    normalised: str
    rare: list[str]  # Words that may name a drug, a test or an organism.
    sites: set[int]

    @classmethod
    def of(cls, normalised: str, is_split: Callable[[str], bool]) -> "Marks":
        """A word is rare if the table says so, or else if the table lacks it and the tokenizer
        splits it, as `is_split` tells."""
        named, ordinary = _table_words()
        words = _LONG_WORD.findall(normalised)
        rare = [w for w in words if w in named or (stems(w) not in ordinary and is_split(w))]
        sites = {index for index, site in enumerate(_SITES) if site.search(normalised)}
        return cls(normalised, rare + _LETTER.findall(normalised), sites)

    @property
    def is_all_rare(self) -> bool:
        return set(_LONG_WORD.findall(self.normalised)) <= set(self.rare)

    def conflicts_with(self, other: "Marks") -> bool:
        """They point opposite ways, lie apart in the body, or each has a rare word of its own."""
        return (
            are_opposed(self.normalised, other.normalised)
            or bool(self.sites and other.sites and self.sites.isdisjoint(other.sites))
            or (_lacks_any(self.rare, other.rare) and _lacks_any(other.rare, self.rare))
        )


def says_normal(normalised: str) -> bool:
    """True of "lungs clear", and not of "can't hear well" or "paler than normal"."""
    return bool(_NORMAL.search(normalised)) and not _NOT_QUITE.search(normalised)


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
    return named, set(map(stems, _LONG_WORD.findall(" ".join(said))))


NEIGHBOURS = 40  # The anchors that are looked at for a phrase.
# A name that the table lacks is linked to its nearest groups, and to wordings that it holds.
LEAST_LINK = 0.6
LINK_MARGIN = 0.1
LEAST_HELD = 0.55
LOOSE_PENALTY = 0.1  # Puts a finding that a group only describes after one that it names.

_WORD = re.compile(r"[\w']+")


def is_words(name: str) -> bool:
    """A code, such as `http://loinc.org|2951-2`, means nothing to a text model."""
    return "|" not in name and any(map(str.isalpha, name))


class Anchors(NamedTuple):
    """A row for each wording of some groups, and one for each group's centroid."""

    groups: list[Group]
    owners: list[int]  # Each row's group.
    marks: list[Marks]
    vectors: Array  # (row, dimension)

    @classmethod
    def of(cls, said: list[Group], model: TextModel) -> "Anchors":
        owners, marks, vectors = list[int](), list[Marks](), list[Array]()
        for owner, group in enumerate(said):
            own = [model.embed(wording) for wording in group.wordings]
            total = np.sum(own, axis=0)
            vectors += [*own, total / np.linalg.norm(total)]
            marks += [Marks.of(each, model.splits) for each in [*group.wordings, group.wordings[0]]]
            owners += [owner] * (len(own) + 1)
        return cls(said, owners, marks, np.array(vectors, np.float32).reshape(-1, model.size))

    def head(self, group: int) -> Marks:
        """Those of a group's first wording."""
        return self.marks[bisect_left(self.owners, group)]

    def near(self, vector: Array, marks: Marks) -> dict[int, float]:
        """The nearest groups, each with the cosine of its best row that does not conflict."""
        # Not `@`, which would wake a pool of BLAS threads.
        cosines = np.einsum("wd,d->w", self.vectors, vector)
        found: dict[int, float] = {}
        for row in np.argsort(-cosines)[:NEIGHBOURS].tolist():
            if self.owners[row] not in found and not marks.conflicts_with(self.marks[row]):
                found[self.owners[row]] = float(cosines[row])
        return found


@dataclass(frozen=True)
class Meanings:
    model: TextModel
    embed: Callable[[str], Array]
    names: list[str]
    own: Anchors  # A group for each of `names`.
    table: Anchors
    links: Mapping[int, list[int]]  # From a group of the table to those of `own`, best first.
    # Chosen on the development phrases of benchmarks/phrases.py.
    least: float = 0.48  # The cosine that a suggestion needs.
    margin: float = 0.12  # How far it may lie below the best finding.
    decoy_margin: float = 0.15  # The same below a decoy, as a share of that one's distance.
    least_if_rare: float = 0.6  # Rare words lie close to one another, whatever they mean.

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, model: TextModel, synonyms: Mapping[str, Sequence[str]]
    ) -> "Meanings":
        """Embeds the findings. `synonyms` has more wordings for some of them, by name."""
        spellings = _spellings(vocabulary)
        said = [
            Group(same, [normalise(each) for each in synonyms.get(name, ())], is_named=False)
            for name, same in spellings.items()
        ]
        own, table = Anchors.of(said, model), _table(model)
        embed = lru_cache(1024)(model.embed)
        return cls(model, embed, list(spellings), own, table, _links(own, table))

    def __call__(self, normalised: str, spelt_alike: list[str]) -> list[str]:
        """Best first. A misspelt word has no meaning, so names that are spelt alike stay, unless
        they conflict with the phrase."""
        if not (is_words(normalised) and self.names):
            return spelt_alike
        if says_normal(normalised):
            return [name for name in spelt_alike if says_normal(normalise(name))]
        marks = Marks.of(normalised, self.model.splits)
        alike = [
            name
            for name in spelt_alike
            if not marks.conflicts_with(Marks.of(plain_name(name), self.model.splits))
        ]
        near = self._nearest(self.embed(normalised), marks)
        both = [name for name in near if name in alike]
        ranked = [*near[:1], *both, *alike, *near] if both else [*alike[:2], *near]
        return list(dict.fromkeys([*ranked, *alike]))[:MOST_SUGGESTIONS]

    def _nearest(self, vector: Array, marks: Marks) -> list[str]:
        in_table = self.table.near(vector, marks)
        found = list(self.own.near(vector, marks).items())
        for group, cosine in in_table.items():
            # A brand is its drug, but Klebsiella is not Streptococcus by way of "pneumonia".
            is_named = self.table.groups[group].is_named
            for each in self.links.get(group, ()):
                if is_named or not marks.conflicts_with(self.own.head(each)):
                    found.append((each, cosine))
        found.sort(key=lambda each: -each[1])
        least = self.least_if_rare if marks.is_all_rare else self.least
        floors = [least, *(cosine - self.margin for _, cosine in found[:1])]
        for group, cosine in in_table.items():
            if self.table.groups[group].is_named:
                floors.append(cosine)  # No other test or drug will do in its place.
            elif group not in self.links:
                floors.append(cosine - self.decoy_margin * (1 - cosine))
        floor = max(floors)
        return list(dict.fromkeys(self.names[each] for each, cosine in found if cosine >= floor))


@lru_cache(1)
def _table(model: TextModel) -> Anchors:
    """Embedded once, for all versions."""
    return Anchors.of(groups(), model)


def _spellings(vocabulary: Vocabulary) -> dict[str, list[str]]:
    """Each finding's plain name and aliases. For a summary, its concept's name comes first."""
    spellings = defaultdict[str, list[str]](list)
    concepts = vocabulary.history.concepts if vocabulary.history else []
    known = {finding.name for finding in vocabulary.findings}
    pairs = [
        (concept.name, name) for concept in concepts for name in concept.findings if name in known
    ]
    for spelling, name in pairs + known_spellings(vocabulary):
        if is_words(spelling) and (plain := plain_name(spelling)) not in spellings[name]:
            spellings[name].append(plain)
    return spellings


def _links(own: Anchors, table: Anchors) -> dict[int, list[int]]:
    """For each group of the table that stands for any findings, their groups, best first."""
    keys = [_words(mark.normalised) for mark in table.marks]
    strengths = defaultdict[int, dict[int, float]](dict)
    for finding, marks, vector in zip(own.owners, own.marks, own.vectors, strict=True):
        # Its name, aliases and centroid. One synonym alone may stray too far.
        if marks.normalised in own.groups[finding].same:
            for group, strength in _matches(marks, vector, keys, table):
                strengths[group][finding] = max(strength, strengths[group].get(finding, 0))
    return {group: sorted(of, key=lambda each: -of[each]) for group, of in strengths.items()}


def _matches(
    name: Marks, vector: Array, keys: list[frozenset[str]], table: Anchors
) -> Iterator[tuple[int, float]]:
    """The groups of the table that a name matches, each with a strength of at most 1."""
    words = _words(name.normalised)
    held = {key for key in keys if key <= words}
    # "Itchy eyes" is not linked to "itchy", since a longer wording accounts for that word.
    longest = {key for key in held if not any(key < other for other in held)}
    # A broader finding takes in the groups that give one of its wordings as a description.
    same = {_words(each) for said in everyday_wordings([name.normalised]).values() for each in said}
    cosines = np.einsum("wd,d->w", table.vectors, vector).tolist()
    for key, group, marks, cosine in zip(keys, table.owners, table.marks, cosines, strict=True):
        if key in same or (key in longest and cosine >= LEAST_HELD):
            yield group, cosine - LOOSE_PENALTY * (marks.normalised in table.groups[group].loose)
    if words not in held:
        near = table.near(vector, name)
        floor = max(LEAST_LINK, max(near.values(), default=0) - LINK_MARGIN)
        for group, cosine in near.items():
            if cosine >= floor and table.groups[group].same and not table.groups[group].is_named:
                yield group, cosine - LOOSE_PENALTY


@lru_cache(8192)
def _words(normalised: str) -> frozenset[str]:
    return frozenset(stems(" ".join(_WORD.findall(normalised))))
