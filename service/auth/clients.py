"""The CDS clients that are trusted, and their signed tokens."""

import hashlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import orjson

from service.auth import tokens
from service.errors import AminetError

LONGEST_LIFE = timedelta(days=1)
Clients = dict[str, dict[str, tokens.Jwk]]  # By issuer and key id.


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
        if fault := tokens.fault_of(key):
            raise AminetError(f"{where}: the key {kid!r} {fault}.")
    return clients


def verify(sent: tokens.Unverified, clients: Clients, audience: str) -> Token:
    key = clients.get(sent.issuer or "", {}).get(sent.key_id or "")
    if key is None:
        raise tokens.refused("its issuer or its kid is not trusted")
    whose = "AMINET_PUBLIC_URL followed by this route"
    claims, expires_at = tokens.verify(sent, [key], audience, whose, ["iat", "jti"])
    if expires_at > datetime.now(UTC) + LONGEST_LIFE:
        raise tokens.refused("it lasts over a day")
    digest = hashlib.sha256(ascii((claims["iss"], claims["jti"])).encode()).hexdigest()
    return Token(claims["iss"], digest, expires_at + tokens.LEEWAY)
