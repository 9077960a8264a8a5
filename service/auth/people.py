"""People who have signed in: from an OIDC token to a name and scopes."""

import hashlib
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from service.auth import tokens
from service.auth.callers import Caller, Headers
from service.auth.issuer import Issuer
from service.errors import RefusalError
from service.settings import Settings

REMEMBERED = 4096  # Tokens, so that a signature is checked once and not for each request.
LONGEST_NAME = 64  # As the log's `caller` column.


class People:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.issuer = Issuer(settings)
        self._checked: dict[str, Caller] = {}
        self._checked_with = self.issuer.keys

    async def identify(self, token: str, headers: Headers, origins: Collection[str]) -> Caller:
        """The token's person. Pages from `origins` may send it, as the service's own may."""
        if self._checked_with is not self.issuer.keys:
            self._checked, self._checked_with = {}, self.issuer.keys
        if (person := self._checked.get(token)) is None:
            person = await self._check(tokens.peek(token))
            if len(self._checked) >= REMEMBERED:
                del self._checked[next(iter(self._checked))]
            self._checked[token] = person
        if person.expires_at and person.expires_at <= datetime.now(UTC):
            raise tokens.expired()
        if _is_from_another_site(headers, origins):
            message = "A page on another site cannot act in your name."
            raise RefusalError("forbidden", message, reason="cross_site")
        return person

    async def _check(self, sent: tokens.Unverified) -> Caller:
        if not self.issuer.is_called(sent.issuer):
            raise tokens.refused("its iss must be AMINET_OIDC_ISSUER")
        try:
            return self._person(sent)
        except tokens.SignatureError:
            await self.issuer.refresh_for_miss()
        if not self.issuer.keys:
            message = "Nobody can sign in until the issuer's keys are fetched. The log says why."
            raise RefusalError("issuer_unavailable", message)
        try:
            person = self._person(sent)
        except tokens.SignatureError:
            if self.issuer.fault:
                why = "its signature fits no known key, and the issuer's latest cannot be fetched"
                raise tokens.refused(why) from None
            raise
        self.issuer.note_rotation()
        return person

    def _person(self, sent: tokens.Unverified) -> Caller:
        settings = self._settings
        keys = (key for key in self.issuer.keys if _may_have_signed(key, sent))
        claims, expires_at = tokens.verify(
            sent, keys, str(settings.oidc_audience), "AMINET_OIDC_AUDIENCE", ["sub"]
        )
        if claims["iss"] != self.issuer.name:
            raise tokens.refused("its iss must be AMINET_OIDC_ISSUER")
        names = (claims.get("preferred_username"), claims["sub"])
        name = next((each for each in names if isinstance(each, str) and each.strip()), None)
        if name is None:
            raise tokens.refused("it names nobody")
        groups = _groups(claims, settings.oidc_groups_claim)
        scopes = {scope for group in groups for scope in settings.oidc_scopes.get(group, ())}
        identity = f"person:{claims['sub']!a}"
        return Caller("person", _storable(name), identity, scopes, expires_at=expires_at)


def _may_have_signed(key: tokens.Jwk, sent: tokens.Unverified) -> bool:
    """A `kid` is optional on both sides."""
    return sent.key_id is None or key.get("kid") in (None, sent.key_id)


def _groups(claims: dict[str, Any], name: str) -> list[str]:
    """A name with dots may be a path, as Keycloak's `realm_access.roles` is."""
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return [g for g in (found if isinstance(found, list) else [found]) if isinstance(g, str)]


def _storable(name: str) -> str:
    """A name that had to be changed ends in its hash, so that two people stay apart."""
    printable = "".join(filter(str.isprintable, name))
    if printable == name and len(name) <= LONGEST_NAME:
        return name
    mark = "~" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
    return printable[: LONGEST_NAME - len(mark)] + mark


def _is_from_another_site(headers: Headers, origins: Collection[str]) -> bool:
    """The proxy adds the token to whatever a browser sends with its cookie, so this stops CSRF.

    `SameSite` alone would not: a hospital's other hosts are the same site.
    """
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site == b"same-origin" or (origin and origin.decode("latin-1") in origins):
        return False
    if site in (b"cross-site", b"same-site"):
        is_link = origin is None and headers.get(b"sec-fetch-mode") == b"navigate"
        return not is_link
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
