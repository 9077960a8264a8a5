"""Who may call, and how often.

With no key made and no issuer set, the service answers only its own machine. It checks the `Host`
and `Origin` headers, and refuses to listen on any other address. `AMINET_ALLOW_NO_KEY=true` lifts
the rule on addresses. Compose sets it, because its ports are on loopback already.

After that, nobody is anonymous, even if you revoke every key. A revocation takes effect within a
second by default. If the service cannot read the keys for 10 seconds, every key gets 503.

A 401's `reason` is `missing`, `unknown` or `revoked`, and a 403 names the scope that the caller
lacks.

Scoring needs the scope `predict`, and reporting outcomes `outcomes`. The log and monitoring need
`read`. A worklist needs `worklist` or `read`, and a review `worklist`. Any scope will do for a
model's description, vocabulary, report, mentions and suggestions. Health, `/metrics`,
`/fhir/metadata`, the page's files and `/docs` need no key.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aminet.errors import RefusalError
from service.batching import Batcher
from service.callers import ANONYMOUS, Caller, Headers, Session, bearer, is_jwt
from service.db import keys
from service.db.database import Database, unavailable
from service.settings import Settings, is_loopback

if TYPE_CHECKING:
    from service.auth.people import People

HOW_TO_MAKE_A_KEY = "Make one with `aminet keys add NAME --scope predict`."
# A revocation cannot be seen while the database is away, so older keys are not trusted.
KEYS_TRUSTED_SECONDS = 10.0
MISS_RELOAD_SECONDS = 0.1


class Access:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._keys: dict[str, keys.Key] = {}
        self._ever_locked, self._signed_out = False, dict[str, datetime]()
        self._loaded_at = -KEYS_TRUSTED_SECONDS
        self._allowances: dict[str, tuple[float, float]] = {}
        self._reloads = Batcher(self._reload_for_misses, most=100_000)
        self.people = _people(settings)

    @property
    def fresh(self) -> bool:
        return time.monotonic() - self._loaded_at < KEYS_TRUSTED_SECONDS

    async def refresh(self) -> None:
        with suppress(RefusalError):
            self._keys = await self._database.key_reader.run(keys.by_digest)
            if self.people:
                self._signed_out |= await self._database.key_reader.run(keys.sign_outs)
            self._ever_locked |= bool(self._keys)
            self._loaded_at = time.monotonic()

    async def identify(self, headers: Headers, peer: str, origins: Collection[str] = ()) -> Caller:
        """Who is calling, within their rate. Anonymous only with no issuer, and no key ever made.

        Pages from `origins` may call as the service's own page may.
        """
        secret = bearer(headers) or ""
        if self.people and is_jwt(secret):
            caller = await self.people.identify(secret, headers, origins)
            self._check_session(caller.session)
        elif key := await self._key(secret):
            caller = Caller("key", key.name, key.name, key.scopes, key.rate_limit)
        else:
            self._admit_without_key(headers, peer, origins)
            return ANONYMOUS
        self.spend(caller)
        return caller

    async def sign_out(self, session: Session) -> None:
        """Other workers and replicas follow at their next poll."""
        self._signed_out[session.sha256] = now = datetime.now(UTC)
        await self._database.writer.run(partial(keys.sign_out, session=session.sha256, at=now))

    def _check_session(self, session: Session | None) -> None:
        ended = session and self._signed_out.get(session.sha256)
        if session and ended and (session.issued_at or 0) <= ended.timestamp():
            raise RefusalError("unauthorized", "You have signed out.", reason="expired")

    async def _key(self, secret: str) -> keys.Key | None:
        digest = keys.digest(secret)
        if secret and digest not in self._keys and self.fresh:
            await self._reloads.submit(None)  # It may have been made a moment ago.
        if not self.fresh:
            raise unavailable()
        if not (self._ever_locked or self.people):
            return None
        key = self._keys.get(digest)
        if key and not key.revoked_at:
            return key
        if key:
            reason = "revoked"
            message = f"This key was revoked on {key.revoked_at:%Y-%m-%d}. Ask for a new one."
        elif secret:
            reason = "unknown"
            message = "This key is not known here. Check that it is whole, and for this service."
        else:
            reason = "missing"
            message = "Sign in, or send a key" if self.people else "Send a key"
            message += ": `Authorization: Bearer KEY`."
        raise RefusalError("unauthorized", message, reason=reason)

    async def _reload_for_misses(self, misses: list[None]) -> list[None]:
        """Unknown keys cost at most a few queries a second, however many are tried."""
        await asyncio.sleep(self._loaded_at + MISS_RELOAD_SECONDS - time.monotonic())
        await self.refresh()
        return misses

    def _admit_without_key(self, headers: Headers, peer: str, origins: Collection[str]) -> None:
        if not (self._settings.allow_no_key or is_loopback(peer)):
            raise RefusalError(
                "loopback_only", f"With no API key, only this machine may call. {HOW_TO_MAKE_A_KEY}"
            )
        # A web page can reach loopback through a name that it controls, or by a cross-site POST.
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if origin and origin.decode("latin-1") in origins:
            origin = None
        if not self._is_ours(b"//" + host) or (origin and not self._is_ours(origin)):
            raise RefusalError(
                "host_not_allowed",
                "With no API key, the Host and Origin must be localhost or in "
                f"AMINET_ALLOWED_HOSTS. {HOW_TO_MAKE_A_KEY}",
            )

    def _is_ours(self, url: bytes) -> bool:
        host = _host_of(url)
        return is_loopback(host) or host in self._settings.allowed_hosts

    def spend(self, caller: Caller) -> None:
        """A token bucket that holds one second's requests."""
        rate, now = caller.rate_limit or self._settings.rate_limit, time.monotonic()
        allowance, last = self._allowances.get(caller.identity, (rate, now))
        allowance = min(rate, allowance + (now - last) * rate)
        if allowance < 1:
            raise RefusalError("rate_limited", f"This caller may make {rate} requests a second.")
        self._allowances[caller.identity] = allowance - 1, now


def _people(settings: Settings) -> "People | None":
    if not settings.oidc_issuer:
        return None
    from service.auth.people import People  # Other workers are spared the cryptography.

    return People(settings)


@lru_cache(64)
def _host_of(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or "?"
    except ValueError:
        return "?"
