"""When two spellings of an id surely name one patient, and when they only may."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

_REFERENCE = re.compile(r"(?:(?P<server>\w+://.*)/|/)?Patient/(?P<id>[^/]+)(?:/_history/[^/]+)?/?")
_HISTORY = re.compile(r"/_history\b.*")
_PREFIX = re.compile(r".*(\||patient/|urn:uuid:|identifier=)")
_PADDING = re.compile(r"[.,]0+$|(?<!\d)0+(?=\w)")


class PatientId(NamedTuple):
    value: str  # An identifier keeps its `system|`: one number in two systems is two people.
    server: str = ""  # Of a full FHIR URL.
    is_reference: bool = False

    @classmethod
    def of(cls, text: str) -> "PatientId":
        text = _visible(text)
        if parts := _REFERENCE.fullmatch(text):
            return cls(parts["id"].strip(), parts["server"] or "", is_reference=True)
        return cls(text)

    @property
    def canonical(self) -> str:
        return f"{self.server}/Patient/{self.value}" if self.server else self.value


def _core(text: str) -> str:
    """The id without a FHIR prefix or suffix, or the later components of an HL7 v2 identifier."""
    text = _HISTORY.sub("", unquote(_visible(text)).lower())
    return _PREFIX.sub("", text).partition("^")[0].strip()


def likeness(text: str) -> str:
    """Equal for ids that differ only in case, width, punctuation, leading zeros or system."""
    plain = unicodedata.normalize("NFKC", _core(text)).casefold()
    return "".join(filter(str.isalnum, _PADDING.sub("", plain))) or plain


def search_pattern(text: str) -> str:
    """A regular expression, for both databases, that finds ids like this one inside JSON."""
    letters, previous = [], ""
    for letter in filter(str.isalnum, likeness(text)):
        cases = (letter, letter.upper())
        forms = {unicodedata.normalize(form, case) for form in ("NFC", "NFD") for case in cases}
        may_be_padded = previous.isalpha() and letter.isdigit()
        letters.append(f"{'0*' * may_be_padded}(?:{'|'.join(sorted(forms))})")
        previous = letter
    return '[^a-zA-Z0-9"]*'.join(letters)


class Spellings:
    """Tells the spellings of the id `typed`, given the ids like it that are `logged`."""

    def __init__(self, typed: str, logged: Iterable[str]) -> None:
        self.id = PatientId.of(typed)
        known = (self.id, *map(PatientId.of, logged))
        servers = {each.server for each in known if each.value == self.id.value} - {""}
        # One id on two servers is two people, and then the bare id may be either.
        self._servers = {"", *servers} if len(servers) < 2 else {self.id.server}

    def is_same(self, text: str) -> bool:
        other = PatientId.of(text)
        return other.value == self.id.value and other.server in self._servers


def _visible(text: str) -> str:
    if not text.isascii():
        shown = (letter for letter in text if unicodedata.category(letter) != "Cf")
        text = unicodedata.normalize("NFC", "".join(shown))
    return text.strip()
