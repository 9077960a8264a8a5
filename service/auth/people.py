"""People who have signed in: from an OIDC token to a name and scopes.

- Two people may share a name, so the audit trail, reviews and removals also keep their `sub`. A
  name of over 64 characters is cut, and ends in its hash. Give keys names that no person has.
- Entra leaves groups out of the token of someone who has over 200, and the 403 says so. Have it
  send only those that are assigned to this application.
- Tokens are signed with ES, RS or PS, and have at most 32,768 characters. One is refused from the
  moment that it expires. Until then it keeps its groups, so keep tokens short-lived.
- The issuer's keys are fetched each minute, and when a token fits none of them, with a pause of 5
  seconds in each worker after a fetch that did not help. The service starts without them. While the
  issuer is down, the last keys stay in use, `aminet_issuer_up` is 0, and the log line
  `issuer_unavailable` says why. A worker that has none answers tokens with 503.
- A sign-in ends 12 hours after its `auth_time`, or when the provider stops renewing it. "Sign out"
  ends it at once, by `POST /sign-out`, so a copy of its cookie no longer works. Every tab is then
  emptied. If tokens have neither `auth_time` nor `sid`, only those already issued are refused. The
  provider is asked to check who it is each time, as a ward's computers are shared.
- Other sites cannot act for a person. A browser's request from another origin gets 403, unless it
  follows a link.
"""

import asyncio
import hashlib
import math
import ssl
import time
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
import orjson

from aminet.errors import AminetError, RefusalError
from service.auth import tokens
from service.callers import Caller, Headers, Session
from service.logs import log
from service.settings import Settings, is_loopback

REFRESH_SECONDS = 60.0  # So a key that the issuer withdraws is trusted for this long at most.
RETRY_SECONDS = 5.0  # After a failure, and between the fetches that callers' tokens can cause.
TIMEOUT_SECONDS = 5.0
MOST_BYTES = 2**20


class Issuer:
    def __init__(self, settings: Settings) -> None:
        self.name = str(settings.oidc_issuer)  # As tokens spell it, once it has been discovered.
        self.keys: list[tokens.Jwk] = []  # A new list whenever they change.
        self.fault: str | None = None
        self._url, self._listed = httpx.URL(self.name), settings.oidc_jwks_url
        self._trusted = ssl.create_default_context()
        if settings.oidc_ca_file:
            self._trusted.load_verify_locations(settings.oidc_ca_file)
        self._fetching = asyncio.Lock()
        self._fetched_at = self._next_for_miss = -math.inf

    def is_called(self, name: str | None) -> bool:
        """With a trailing slash or without: only discovery settles which is right."""
        return (name or "").rstrip("/") == self.name.rstrip("/")

    async def refresh(self) -> None:
        async with self._fetching:
            pause = RETRY_SECONDS if self.fault else REFRESH_SECONDS
            if time.monotonic() >= self._fetched_at + pause:
                await self._fetch()

    async def refresh_for_miss(self) -> None:
        """For a token that no known key signed: the issuer may have rotated its keys."""
        asked_at = time.monotonic()
        async with self._fetching:
            failed_meanwhile = self.fault and self._fetched_at >= asked_at
            if time.monotonic() >= self._next_for_miss and not failed_meanwhile:
                await self._fetch()
                self._next_for_miss = time.monotonic() + RETRY_SECONDS

    def note_rotation(self) -> None:
        """A fetch that made a token good was no stranger's, so the next need not wait."""
        self._next_for_miss = -math.inf

    async def _fetch(self) -> None:
        """A failure keeps the keys that were fetched before."""
        fault = None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                self.name, keys = await self._discover()
            if keys != self.keys:
                self.keys = keys
            if not keys:  # This is the issuer's own word, so its old keys are withdrawn.
                fault = "it lists no EC key, and no RSA key of 2,048 bits or more"
        except AminetError as error:
            fault = str(error)
        except (httpx.HTTPError, TimeoutError) as error:
            fault = f"it cannot be reached ({str(error) or 'timed out'})"
        except (ValueError, TypeError, KeyError, AttributeError, httpx.InvalidURL):
            fault = "its discovery document or its key set is malformed"
        if fault and fault != self.fault:
            log.error("issuer_unavailable", reason=fault)
        self.fault, self._fetched_at = fault, time.monotonic()

    async def _discover(self) -> tuple[str, list[tokens.Jwk]]:
        base, use_proxy = self.name.rstrip("/"), not is_loopback(self._url.host)
        async with httpx.AsyncClient(verify=self._trusted, trust_env=use_proxy) as client:
            document = await _read(client, f"{base}/.well-known/openid-configuration")
            if not self.is_called(document["issuer"]):
                raise AminetError(f"it calls itself {document['issuer'][:200]!r}")
            address = document["jwks_uri"]
            if _origin(httpx.URL(address)) != _origin(self._url) and address != self._listed:
                raise AminetError(
                    f"its keys are on another server, at {address[:200]!r}. To allow that, put "
                    "this address in AMINET_OIDC_JWKS_URL"
                )
            listed = (await _read(client, address))["keys"]
        keys = [k for k in listed if k.get("use", "sig") == "sig" and not tokens.fault_of(k)]
        return document["issuer"], keys


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _read(client: httpx.AsyncClient, address: str) -> Any:
    """Redirects are not followed."""
    async with client.stream("GET", address) as response:
        if response.status_code != 200:
            raise AminetError(f"it answered {response.status_code} for {address}")
        body = b""
        async for part in response.aiter_bytes():
            if len(body := body + part) > MOST_BYTES:
                raise AminetError(f"its answer for {address} is over {MOST_BYTES:,} bytes")
    return orjson.loads(body)


REMEMBERED = 4096  # Tokens, so that a signature is checked once and not for each request.
SHIFT = timedelta(hours=12)  # After it a sign-in ends, however often it has been renewed.
OVERAGE = (
    "You are in too many groups, so your provider left them all out of your token. Whoever runs "
    "this service can have it send only the groups that are assigned to this application."
)
LONGEST_SUB = 255  # As OIDC allows.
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
        if claims.get("azp") not in (None, settings.oidc_audience, *settings.oidc_clients):
            raise tokens.refused(
                "its azp is another client, which AMINET_OIDC_CLIENTS does not list"
            )
        names = map(
            claims.get, (settings.oidc_name_claim or "", "preferred_username", "upn", "sub")
        )
        name = next((name for name in names if isinstance(name, str) and name.strip()), None)
        if name is None:
            raise tokens.refused("it names nobody")
        groups = _groups(claims, settings.oidc_groups_claim)
        scopes = {scope for group in groups for scope in settings.oidc_scopes.get(group, ())}
        identity = f"person:{claims['sub']!a}"
        signed_in = claims.get("auth_time")
        if isinstance(signed_in, int | float):
            end = min(signed_in + SHIFT.total_seconds(), expires_at.timestamp())
            expires_at = datetime.fromtimestamp(max(end, 0), UTC)
        return Caller(
            "person",
            _storable(name),
            identity,
            scopes,
            expires_at=expires_at,
            sub=ascii(claims["sub"])[1:-1][:LONGEST_SUB],
            session=_session(claims),
            scopeless=OVERAGE if not groups and _has_overage(claims) else None,
        )


def _session(claims: dict[str, Any]) -> Session:
    marks = claims.get("sid"), claims.get("auth_time")
    digest = hashlib.sha256(ascii((claims["sub"], *marks)).encode()).hexdigest()
    return Session(digest, None if any(marks) else float(claims.get("iat") or 0))


def _has_overage(claims: dict[str, Any]) -> bool:
    """Entra leaves the groups out where there are over 200, and says so in one of these."""
    return bool(claims.get("hasgroups")) or "groups" in str(claims.get("_claim_names"))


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
