"""Who may call `/cds-services`: a key's holder, or a trusted client with a token of its own."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from service.auth.access import Access, bearer
from service.db import cds
from service.db.database import Database
from service.db.keys import Scope
from service.errors import AminetError, RefusalError
from service.logs import log
from service.settings import Settings

if TYPE_CHECKING:
    from service.auth.clients import Clients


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
        from service.auth.clients import read_clients

        try:
            self._clients = await asyncio.to_thread(read_clients, self._settings.cds_clients)
            self._fault = ""
        except AminetError as error:
            if self._fault != str(error):
                log.error("cds_clients_unreadable", reason=str(error))
            self._clients, self._fault = {}, str(error)

    async def admit(self, headers: dict[bytes, bytes], peer: str, path: str) -> str | None:
        if self._settings.cds_clients is None:
            return await self._admit_by_key(headers, peer)
        from service.auth.clients import refused, verify

        if "." not in (secret := bearer(headers) or ""):
            if caller := await self._admit_by_key(headers, peer):
                return caller
            raise RefusalError("unauthorized", "Send the client's JWT, as a Bearer token.")
        base = str(self._settings.public_url).rstrip("/")
        token = verify(secret, self._clients, base + path)
        caller = f"cds:{token.issuer}"[:64]
        self._access.spend(caller)
        spend = partial(cds.spend_token, sha256=token.sha256, expires_at=token.expires_at)
        if not await self._database.writer.run(spend):
            raise refused("its jti has been used")
        return caller

    async def _admit_by_key(self, headers: dict[bytes, bytes], peer: str) -> str | None:
        origins = [origin.rstrip("/") for origin in self._settings.cds_origins]
        try:
            return await self._access.admit([Scope.PREDICT], headers, peer, origins)
        except RefusalError as refusal:
            if self._settings.cds_clients or refusal.code not in ("unauthorized", "loopback_only"):
                raise
            advice = "To trust a client's own JWT, set AMINET_CDS_CLIENTS and AMINET_PUBLIC_URL."
            raise RefusalError(refusal.code, f"{refusal} {advice}") from None
