"""From a note's text to marks: its cues, its findings' names, and the words between them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from service.parsing.cues import CUE, KINDS, Kind

Span = tuple[int, int]
_CONTENT = re.compile(r"\0+|[^\W_](?:[^\0]*[\w%°])?")
# A line that was wrapped, or that ends in mid-list, goes on in the next.
_WRAP = re.compile(r"(?:(?<=[^\n]{49}[a-z])|(?<=,)|(?<= or)|(?<= no)|(?<= and)) *\n(?= *[a-z])")
_HYPHENATED = re.compile(r"(?<=[a-z]{2})- ?\n(?=[a-z]{2})")  # Soft hyphens take its place.
_SAME = str.maketrans("’‘‐‑−_\0\t\r\u2028\x0b\x0c\x85", "''---   \n\n\n\n\n")


class Mark(NamedTuple):
    kind: Kind
    start: int
    end: int
    text: str


@lru_cache(4096)
def _plain_character(character: str) -> str:
    folded = unicodedata.normalize("NFKC", character).lower()
    return folded if len(folded) == 1 and character not in "º²³⁹" else character


def plain(text: str) -> str:
    """In lower case and without wrapped lines, and of the same length, so that offsets hold."""
    same = text.replace("\r\n", " \n").translate(_SAME)
    unwrapped = _WRAP.sub(lambda wrap: " " * len(wrap[0]), same)
    unwrapped = _HYPHENATED.sub(lambda wrap: "\u00ad" * len(wrap[0]), unwrapped)
    return "".join(map(_plain_character, unwrapped))


def marks(text: str, names: Sequence[Span] = ()) -> Iterator[Mark]:
    """The cues of a plain text and what lies between them. No cue is looked for inside `names`."""
    characters = list(text)
    for start, end in names:
        characters[start:end] = "\0" * (end - start)
    # Runs of spaces are closed up for the patterns, and `places` leads back.
    places = [i for i, c in enumerate(characters) if c != " " or (i and characters[i - 1] != " ")]
    masked, ends = "".join(characters[i] for i in places), dict(names)

    def mark(kind: Kind, start: int, end: int) -> Mark:
        start, end = places[start], places[end - 1] + 1
        return Mark(kind, start, end, text[start:end])

    def content(start: int, end: int) -> Iterator[Mark]:
        for each in _CONTENT.finditer(masked, start, end):
            whole = mark(Kind.WORDS, *each.span())
            if each[0][0] != "\0":
                yield whole
                continue
            at = whole.start
            while at < whole.end:  # Two names may touch.
                yield Mark(Kind.NAME, at, ends[at], text[at : ends[at]])
                at = ends[at]

    done = 0
    for cue in CUE.finditer(masked):
        yield from content(done, cue.start())
        yield mark(KINDS[(cue.lastindex or 1) - 1], *cue.span())
        done = cue.end()
    yield from content(done, len(masked))
