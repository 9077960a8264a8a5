"""Signed tokens (JWTs), checked in one way for people and for CDS clients."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import jwt
import orjson

from aminet.errors import AminetError, RefusalError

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


LONGEST_LIFE = timedelta(days=1)
Clients = dict[str, dict[str, Jwk]]  # By issuer and key id.


class Token(NamedTuple):
    issuer: str
    sha256: str  # Of its issuer and jti.
    expires_at: datetime


def read_clients(path: Path) -> Clients:
    where = f"AMINET_CDS_CLIENTS, {path}"
    try:
        listed = orjson.loads(path.read_text(encoding="utf-8-sig"))
        clients = {iss: {key["kid"]: key for key in jwks["keys"]} for iss, jwks in listed.items()}
    except OSError as error:
        raise AminetError(f"{where}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise AminetError(
            f'{where}: it must be JSON such as {{"ISSUER": {{"keys": [JWK]}}}}, each with a kid.'
        ) from None
    for kid, key in (each for keys in clients.values() for each in keys.items()):
        if fault := fault_of(key):
            raise AminetError(f"{where}: the key {kid!r} {fault}.")
    return clients


def verify_client(sent: Unverified, clients: Clients, audience: str) -> Token:
    key = clients.get(sent.issuer or "", {}).get(sent.key_id or "")
    if key is None:
        raise refused("its issuer or its kid is not trusted")
    whose = "AMINET_PUBLIC_URL followed by this route"
    claims, expires_at = verify(sent, [key], audience, whose, ["iat", "jti"])
    if expires_at > datetime.now(UTC) + LONGEST_LIFE:
        raise refused("it lasts over a day")
    digest = hashlib.sha256(ascii((claims["iss"], claims["jti"])).encode()).hexdigest()
    return Token(claims["iss"], digest, expires_at + LEEWAY)
