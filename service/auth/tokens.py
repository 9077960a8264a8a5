"""Signed tokens (JWTs), checked in one way for people and for CDS clients."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import jwt

from service.errors import RefusalError

ALGORITHMS = [family + bits for family in ("ES", "RS", "PS") for bits in ("256", "384", "512")]
LEEWAY = timedelta(seconds=60)
MAX_TOKEN = 32_768  # Room for some hundreds of groups.
FEWEST_RSA_BITS = 2048
Jwk = dict[str, Any]
_MALFORMED = (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError, OSError)


class Unverified(NamedTuple):
    """What a token says of itself, which may only choose among keys that are already trusted."""

    token: str
    issuer: str | None
    key_id: str | None
    algorithm: str


class SignatureError(RefusalError):
    """None of the given keys signed it."""


def fault_of(key: Jwk) -> str | None:
    """Why a key cannot be trusted to check signatures."""
    if key.get("kty") not in ("EC", "RSA") or "d" in key:
        return "must be a public EC or RSA key"
    try:
        loaded = jwt.PyJWK(key).key
    except _MALFORMED:
        return "cannot be read"
    is_weak = key["kty"] == "RSA" and loaded.key_size < FEWEST_RSA_BITS
    return f"has under {FEWEST_RSA_BITS} bits" if is_weak else None


def peek(token: str) -> Unverified:
    if len(token) > MAX_TOKEN:
        raise refused(f"it has over {MAX_TOKEN:,} characters")
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except _MALFORMED:
        raise refused("it is not a well-formed JWT") from None
    header = parts["header"]
    if header.get("alg") not in ALGORITHMS:
        raise refused("its alg is not allowed")
    named = parts["payload"].get("iss"), header.get("kid")
    issuer, key_id = (each if isinstance(each, str) else None for each in named)
    return Unverified(token, issuer, key_id, header["alg"])


def verify(
    sent: Unverified, keys: Iterable[Jwk], audience: str, whose: str, required: Sequence[str]
) -> tuple[dict[str, Any], datetime]:
    """The claims of a token that one of `keys` signed, and its expiry.

    No other key is ever used, whatever its `jku` or `jwk` offers. `whose` tells a caller where
    the right `audience` is set.
    """
    for key in keys:
        if key.get("alg", sent.algorithm) != sent.algorithm:
            continue
        try:
            claims = jwt.decode(
                sent.token,
                jwt.PyJWK(key, sent.algorithm),
                algorithms=ALGORITHMS,
                audience=audience,
                leeway=LEEWAY,
                options={"require": ["iss", "aud", "exp", *required]},
            )
            return claims, datetime.fromtimestamp(claims["exp"], UTC)
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
            continue
        except jwt.ExpiredSignatureError:
            raise expired() from None
        except jwt.InvalidAudienceError:
            raise refused(f"its aud must be {whose}") from None
        except jwt.MissingRequiredClaimError as error:
            raise refused(f"it lacks {error.claim}") from None
        except _MALFORMED:
            raise refused("its form or times are wrong") from None
    message = "The JWT is refused: its signature and alg fit no trusted key."
    raise SignatureError("unauthorized", message, reason="invalid")


def refused(why: str) -> RefusalError:
    return RefusalError("unauthorized", f"The JWT is refused: {why}.", reason="invalid")


def expired() -> RefusalError:
    return RefusalError("unauthorized", "The JWT is refused: it has expired.", reason="expired")
