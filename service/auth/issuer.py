"""The signing keys of the OIDC issuer, kept current and fetched from nowhere else."""

import asyncio
import math
import ssl
import time
from typing import Any

import httpx
import orjson

from service.auth import tokens
from service.errors import AminetError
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
