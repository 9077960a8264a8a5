"""Who made a request, and what they may do."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import Literal, NamedTuple

from aminet.errors import RefusalError


class Scope(StrEnum):
    PREDICT = "predict"
    OUTCOMES = "outcomes"
    READ = "read"
    WORKLIST = "worklist"


Headers = dict[bytes, bytes]


class Session(NamedTuple):
    """One sign-in, which outlasts the tokens that renew it."""

    sha256: str
    # Where tokens do not say which sign-in they are of, signing out ends those issued before.
    issued_at: float | None = None


class Caller(NamedTuple):
    kind: Literal["anonymous", "key", "person", "cds"]
    name: str | None  # For the log and the audit trail. A person and a key may share one.
    identity: str  # Unique: whose rate limit and idempotency keys these are.
    scopes: Collection[str]
    rate_limit: int | None = None
    expires_at: datetime | None = None
    sub: str | None = None  # A person's id at their issuer.
    session: Session | None = None
    scopeless: str | None = None  # Why a person's token may lack their groups.


ANONYMOUS = Caller("anonymous", None, "", tuple(Scope))


def bearer(headers: Headers) -> str | None:
    kind, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    return secret.strip() if kind.lower() == "bearer" else None


def is_jwt(secret: str) -> bool:
    """A key never has a dot."""
    return "." in secret


def require(caller: Caller, any_of: Collection[Scope]) -> None:
    if any(scope in caller.scopes for scope in any_of):
        return
    wanted = " or ".join(f"`{scope}`" for scope in any_of)
    held = ", ".join(f"`{scope}`" for scope in sorted(caller.scopes)) or "none"
    if caller.kind == "person":
        advice = caller.scopeless or "Scopes come from your groups: ask whoever runs this service."
        message = f"You are signed in, but lack the scope {wanted}. You have {held}. {advice}"
    else:
        message = f"This key is valid, but lacks the scope {wanted}. It has {held}."
    raise RefusalError("forbidden", message)
