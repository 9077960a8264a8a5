"""Who may call `/cds-services`: whoever may predict, or a trusted client with its own token.

- A change to the file of `AMINET_CDS_CLIENTS` needs no restart. While the file cannot be read, no
  JWT is trusted.
- A token needs `kid`, `iss`, `aud`, `iat`, an `exp` within a day, and a `jti` that was never used
  before. Clocks may differ by a minute. `jku` is ignored.
- The algorithms are ES, RS and PS, each at 256, 384 and 512. An RSA key needs 2,048 bits or more.
- Until you make a key or set that file, pages of `AMINET_CDS_ORIGINS` can call from the service's
  own machine with no credentials.
"""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from aminet.errors import AminetError, RefusalError
from service.auth.access import Access
from service.callers import Caller, Headers, Scope, bearer, is_jwt, require
from service.db import cds
from service.db.database import Database
from service.logs import log
from service.settings import Settings

if TYPE_CHECKING:
    from service.auth.tokens import Clients


class CdsAccess:
    """The cryptography is imported only where clients are configured: it weighs 8 MB."""

    def __init__(self, settings: Settings, access: Access, database: Database) -> None:
        self._settings, self._access, self._database = settings, access, database
        self._clients: Clients = {}
        self._fault = ""

    async def refresh(self) -> None:
        """A file that cannot be read trusts no one, as it may have been meant to revoke a key."""
        if self._settings.cds_clients is None:
            return
        from service.auth.tokens import read_clients

        try:
            self._clients = await asyncio.to_thread(read_clients, self._settings.cds_clients)
            self._fault = ""
        except AminetError as error:
            if self._fault != str(error):
                log.error("cds_clients_unreadable", reason=str(error))
            self._clients, self._fault = {}, str(error)

    async def admit(self, headers: Headers, peer: str, path: str) -> Caller:
        if self._settings.cds_clients is None:
            return await self._admit_as_elsewhere(headers, peer)
        from service.auth import tokens

        sent = tokens.peek(secret) if is_jwt(secret := bearer(headers) or "") else None
        people = self._access.people
        is_person = sent and people and people.issuer.is_called(sent.issuer)
        if sent is None or (is_person and sent.issuer not in self._clients):
            if (caller := await self._admit_as_elsewhere(headers, peer)).name:
                return caller
            raise RefusalError("unauthorized", "Send the client's JWT, as a Bearer token.")
        base = str(self._settings.public_url).rstrip("/")
        token = tokens.verify_client(sent, self._clients, base + path)
        name = f"cds:{token.issuer}"[:64]
        self._access.spend(caller := Caller("cds", name, name, [Scope.PREDICT]))
        spend = partial(cds.spend_token, sha256=token.sha256, expires_at=token.expires_at)
        if not await self._database.writer.run(spend):
            raise tokens.refused("its jti has been used")
        return caller

    async def _admit_as_elsewhere(self, headers: Headers, peer: str) -> Caller:
        origins = [origin.rstrip("/") for origin in self._settings.cds_origins]
        try:
            caller = await self._access.identify(headers, peer, origins)
        except RefusalError as refusal:
            if self._settings.cds_clients or refusal.code not in ("unauthorized", "loopback_only"):
                raise
            advice = "To trust a client's own JWT, set AMINET_CDS_CLIENTS and AMINET_PUBLIC_URL."
            raise RefusalError(refusal.code, f"{refusal} {advice}", **refusal.details) from None
        require(caller, [Scope.PREDICT])
        return caller
