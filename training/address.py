"""A database's URL, which prints without its secrets."""

import re
from dataclasses import dataclass, field
from pathlib import Path

_URL = re.compile(r"[A-Za-z][\w+]+://")


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)

    def __str__(self) -> str:
        return without_secrets(self.url.replace(" ", "%20"))


Location = Path | Address


def location_of(text: str) -> Location:
    return Address(text) if _URL.match(text) else Path(text)


def without_secrets(text: str) -> str:
    """Each URL loses its user, its password and its query, which may hold one too."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))
