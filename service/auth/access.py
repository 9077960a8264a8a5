"""Who may call, and how often."""

import asyncio
import ipaddress
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from service.batching import Batcher
from service.db import keys
from service.db.database import Database, unavailable
from service.errors import RefusalError
from service.settings import Settings

HOW_TO_MAKE_A_KEY = "Make one with `aminet keys add NAME --scope predict`."
# A revocation cannot be seen while the database is away, so older keys are not trusted.
KEYS_TRUSTED_SECONDS = 10.0
MISS_RELOAD_SECONDS = 0.1


@lru_cache(256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def bearer(headers: dict[bytes, bytes]) -> str | None:
    kind, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    return secret.strip() if kind.lower() == "bearer" else None


class Access:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self._keys: dict[str, keys.Key] = {}
        self._ever_locked = False
        self._loaded_at = -KEYS_TRUSTED_SECONDS
        self._allowances: dict[str, tuple[float, float]] = {}
        self._reloads = Batcher(self._reload_for_misses, most=100_000)

    @property
    def fresh(self) -> bool:
        return time.monotonic() - self._loaded_at < KEYS_TRUSTED_SECONDS

    async def refresh(self) -> None:
        with suppress(RefusalError):
            self._keys = await self._database.key_reader.run(keys.by_digest)
            self._ever_locked |= bool(self._keys)
            self._loaded_at = time.monotonic()

    async def admit(
        self,
        scopes: Collection[keys.Scope],
        headers: dict[bytes, bytes],
        peer: str,
        origins: Collection[str] = (),
    ) -> str | None:
        """The name of the caller's key, or None while no key has ever been made.

        The key needs one of `scopes`, if there are any. Pages from `origins` may call with no key,
        as those from this machine may.
        """
        digest = keys.digest(secret) if (secret := bearer(headers)) else None
        if digest and digest not in self._keys and self.fresh:
            await self._reloads.submit(None)  # It may have been made a moment ago.
        if not self.fresh:
            raise unavailable()
        if not self._ever_locked:
            self._admit_without_key(headers, peer, origins)
            return None
        key = self._keys.get(digest or "")
        if key is None or key.revoked_at:
            raise RefusalError("unauthorized", "Send a valid key: `Authorization: Bearer KEY`.")
        if scopes and not any(scope in key.scopes for scope in scopes):
            wanted = " or ".join(f"`{scope}`" for scope in scopes)
            raise RefusalError("forbidden", f"This key lacks the scope {wanted}.")
        self.spend(key.name, key.rate_limit)
        return key.name

    def allows(self, caller: str | None, scope: keys.Scope) -> bool:
        """Whether a caller whom `admit` has named has this scope too."""
        if caller is None:
            return True
        return any(key.name == caller and scope in key.scopes for key in self._keys.values())

    async def _reload_for_misses(self, misses: list[None]) -> list[None]:
        """Unknown keys cost at most a few queries a second, however many are tried."""
        await asyncio.sleep(self._loaded_at + MISS_RELOAD_SECONDS - time.monotonic())
        await self.refresh()
        return misses

    def _admit_without_key(
        self, headers: dict[bytes, bytes], peer: str, origins: Collection[str]
    ) -> None:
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

    def spend(self, caller: str, own_rate: int | None = None) -> None:
        """A token bucket that holds one second's requests."""
        rate, now = own_rate or self._settings.rate_limit, time.monotonic()
        allowance, last = self._allowances.get(caller, (rate, now))
        allowance = min(rate, allowance + (now - last) * rate)
        if allowance < 1:
            raise RefusalError("rate_limited", f"This caller may make {rate} requests a second.")
        self._allowances[caller] = allowance - 1, now


@lru_cache(64)
def _host_of(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or "?"
    except ValueError:
        return "?"
