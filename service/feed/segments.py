"""A message's bytes as segments, whose fields have names."""

import hashlib
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import hl7

from aminet.fields import MAX_NAME

MAX_BYTES = 2**24  # A result may come with its report as a PDF.
MAX_PARTS = 200_000  # Fields, components and repetitions, in the segments that are read.
DELETE = '""'

# By segment, each field's number and its component's.
FIELDS = {
    "MSH": {"sent": (7, 1), "type": (9, 1), "trigger": (9, 2)},
    "EVN": {"recorded": (2, 1), "occurred": (6, 1)},
    "PID": {
        "id": (3, 1),
        "authority": (3, 4),
        "id type": (3, 5),
        "family": (5, 1),
        "given": (5, 2),
        "born": (7, 1),
        "sex": (8, 1),
        "account": (18, 1),
        "died": (29, 1),
        "is dead": (30, 1),
    },
    "MRG": {"id": (1, 1), "authority": (1, 4), "id type": (1, 5)},
    "PV1": {
        "class": (2, 1),
        "ward": (3, 1),
        "room": (3, 2),
        "bed": (3, 3),
        "visit": (19, 1),
        "disposition": (36, 1),
        "admitted": (44, 1),
        "left": (45, 1),
    },
    "OBR": {"placer's order": (2, 1), "order": (3, 1), "time": (7, 1)},
    "OBX": {
        "type": (2, 1),
        "code": (3, 1),
        "sub-id": (4, 1),
        "value": (5, 1),
        "unit": (6, 1),
        "status": (11, 1),
        "time": (14, 1),
    },
    "DG1": {"system": (2, 1), "code": (3, 1), "name": (4, 1), "time": (5, 1), "action": (21, 1)},
}
# HL7's table 0211. ASCII is read as the default is, since senders that say so often send more.
_CHARACTER_SETS = {f"8859/{n}": f"iso8859-{n}" for n in (*range(1, 10), 15)}
_CHARACTER_SETS |= {"UNICODE UTF-8": "utf-8", "GB 18030-2000": "gb18030", "BIG-5": "big5"}
# A cause is told to the sender and counted, so it quotes nothing of the message.
CAUSES = {
    "not_hl7": "It does not start with an MSH segment that gives its delimiters and type",
    "several_messages": "Send each message in a block of its own",
    "too_large": f"It is over {MAX_BYTES >> 20} MiB, or has over {MAX_PARTS:,} parts",
    "no_patient": "It has no PID-3 or MRG-1 that can be read",
    "other_authority": "None of the patient's identifiers is of the listener's --authority",
    "no_visit": "It has no PV1 segment, or admits with no class in PV1-2",
    "unreadable_time": "A time is not written as YYYYMMDDHHMMSS",
    "mixed_times": "Some of its times have an offset, and MSH-7 has none: give --timezone",
    "internal_error": "The listener failed on it",
}
_HEADER = re.compile(rb"MSH([^\w\s])[^\r\n]*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]+")

logging.getLogger("hl7").setLevel(logging.CRITICAL)  # It quotes what it cannot unescape.


class UnreadableError(Exception):
    def __init__(self, cause: str, field: str = "") -> None:
        super().__init__(f"{CAUSES[cause]}{f', in {field}' * bool(field)}")
        self.cause = cause


class Header(NamedTuple):
    """MSH as it was sent, which can be had of a message that is too large or cannot be read."""

    fields: list[bytes]  # From MSH-1 on.

    @classmethod
    def of(cls, block: bytes) -> "Header | None":
        if found := _HEADER.match(block, 0, 4096):
            marks, *rest = found[0][4:].split(found[1])
            if re.fullmatch(rb"[^\w\s\x80-\xff]{2,5}", marks) and len(set(marks)) == len(marks):
                return cls([found[1], marks, *rest])
        return None

    def field(self, number: int) -> bytes:
        return self.fields[number - 1] if number <= len(self.fields) else b""

    @property
    def kind(self) -> tuple[str, str]:
        """Such as ADT and A01."""
        parts = [*self.field(9).split(self.field(2)[:1]), b""]
        return parts[0].strip().decode("latin-1"), parts[1].strip().decode("latin-1")


class Segment:
    def __init__(self, parsed: Any, message: Any) -> None:
        self._parsed, self._message, self.name = parsed, message, str(parsed[0])
        self._places = FIELDS[self.name]

    def __getitem__(self, name: str) -> str:
        return self.part(name)

    def repetitions(self, name: str) -> range:
        field = self._places[name][0]
        return range(len(self._parsed[field]) if field < len(self._parsed) else 0)

    def part(self, name: str, repetition: int = 0, *, after: int = 0, sub: int = 0) -> str:
        """Or the component so many `after` it. Whatever is long is cut short."""
        (field, component), node = self._places[name], self._parsed
        for index in (field, repetition, component - 1 + after, sub):
            parts = [node] if isinstance(node, str) else node
            if index >= len(parts):
                return ""
            node = list.__getitem__(parts, index)
        text = str(node)[: MAX_NAME + 1]
        if self._message.esc in text:
            # The library would make as many spaces as such a sequence asks for.
            text = self._message.unescape(re.sub(r"(\.[a-z]{2})[^\\]*", r"\1", text))
        return _CONTROL.sub(" ", text).strip()

    def label(self, name: str) -> str:
        return f"{self.name}-{self._places[name][0]}"


def digest_of(block: bytes, header: Header) -> bytes:
    """Equal for a repeat, which an interface engine may stamp with a new time."""
    lines = block.replace(header.field(7), b"", 1).splitlines()
    return hashlib.sha256(b"\r".join(filter(None, lines))).digest()


def segments_of(block: bytes, header: Header, encoding: str) -> Iterator[Segment]:
    """Those that are read. `encoding` is for a message that names none."""
    named = header.field(18).strip().upper().decode("latin-1")
    text = block.decode(_CHARACTER_SETS.get(named, encoding), errors="replace")
    marks = (header.field(1) + header.field(2)).decode("latin-1")
    starts = tuple(name + marks[0] for name in FIELDS)
    lines = [line for line in re.split(r"[\r\n]+", text) if line.startswith(starts)]
    if sum(line.startswith("MSH") for line in lines) > 1:
        raise UnreadableError("several_messages")
    text = "\r".join(lines)
    if sum(map(text.count, marks)) > MAX_PARTS:
        raise UnreadableError("too_large")
    message = hl7.parse(text)
    return (Segment(parsed, message) for parsed in message)
