"""The parts of a running worker, and the polling that keeps them current."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from service.api.body import Bodies
from service.auth.access import Access
from service.auth.cds import CdsAccess
from service.db.database import Database
from service.logs import describe, log
from service.metrics import Metrics
from service.monitoring.monitor import Monitor
from service.serving.predict import PredictionService
from service.serving.registry import Registry
from service.settings import Settings

if TYPE_CHECKING:
    from service.ehr.cds.fetching import FhirServers


class Context:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.bodies = Bodies(settings.max_body_bytes)
        self.database = Database(settings, self.metrics)
        self.registry = Registry(settings, self.metrics)
        self.access = Access(settings, self.database)
        self.cds_access = CdsAccess(settings, self.access, self.database)
        self.service = PredictionService(settings, self.registry, self.database, self.metrics)
        self.monitor = Monitor(settings, self.registry, self.database, self.metrics)
        self.fhir_servers = _fhir_servers(settings)

    @property
    def is_database_down(self) -> bool:
        """Then no prediction is given: it could not be logged, or its key not be trusted."""
        return not (self.database.writable and self.access.fresh)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        steps = (
            self._refresh_models,
            self.access.refresh,
            self.cds_access.refresh,
            self.database.check,
            self._gauge_load,
            self.monitor.refresh_runs,
            self.monitor.tally.refresh,
            self.service.phrases.refresh,
        )
        # An issuer that hangs must not hold up the start: callers with keys do not need it.
        polls = [asyncio.create_task(self._refresh_issuer())]
        for step in steps:
            await step()
        for step in (*steps, self._refresh_issuer, self.monitor.poll):
            polls.append(asyncio.create_task(self._poll(step)))
        try:
            yield
        finally:
            for poll in polls:
                poll.cancel()
            await asyncio.gather(*polls, return_exceptions=True)
            if self.database.writable:
                await self.monitor.tally.save()
            if self.fhir_servers:
                await self.fhir_servers.close()
            self.service.close()
            self.database.close()

    async def _refresh_models(self) -> None:
        await asyncio.to_thread(self.registry.refresh)

    async def _refresh_issuer(self) -> None:
        if people := self.access.people:
            await people.issuer.refresh()
        self.metrics.issuer_up.set(not (people and people.issuer.fault))

    async def _gauge_load(self) -> None:
        self.metrics.waiting.set(self.service.limits.patients.held)

    async def _poll(self, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(self.settings.poll_seconds)
            try:
                await step()
            except Exception as error:
                log.error("poll_failed", step=step.__name__, **describe(error))


def _fhir_servers(settings: Settings) -> "FhirServers | None":
    if not settings.fhir_servers:
        return None
    from service.ehr.cds.fetching import FhirServers  # Other workers are spared the HTTP client.

    return FhirServers(settings)
