"""Files of messages, as an interface engine archives them."""

from collections.abc import Iterator
from pathlib import Path

from aminet.errors import AminetError
from service.feed.segments import MAX_BYTES

_FRAMING = "\x0b\x1c\xef\xbb\xbf \t\r\n"  # MLLP's, and a byte-order mark.
_OF_BATCHES = ("FHS", "BHS", "BTS", "FTS")


def blocks_in(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each message, with the line that it starts on. Each names its own character set, so here a
    byte stands for itself."""
    lines, size, start, number = list[str](), 0, 0, 0
    with path.open(encoding="latin-1") as file:
        for number, read in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), ""), start=1):
            line = read.lstrip(_FRAMING).rstrip("\x1c\n")
            if line.startswith("MSH"):
                if lines:
                    yield start, "\r".join(lines).encode("latin-1")
                lines, size, start = [], 0, number
            if line and not line.startswith(_OF_BATCHES) and size <= MAX_BYTES:
                if not start:
                    break
                lines.append(line)
                size += len(line) + 1
    if not lines:
        raise AminetError(
            f"{path} does not start with an HL7 v2 message, whose first letters are MSH. If it is "
            "in UTF-16, save it as UTF-8."
        )
    yield start, "\r".join(lines).encode("latin-1")
