"""The parts of a running worker, and what routes ask of it: a caller with the right scope."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, Path, Request, Security
from fastapi.security import HTTPBearer

from aminet.errors import RefusalError
from aminet.model.scorer import Model
from service.api.body import Bodies
from service.api.schemas import PASTE_ID, PASTE_MODEL
from service.auth.access import Access
from service.auth.cds import CdsAccess
from service.callers import Caller, Scope, require
from service.db import records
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
            self.monitor.refresh_refusals,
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


# Only so that /docs offers to send a key; `admit` reads the header itself.
BEARER = HTTPBearer(
    auto_error=False, scheme_name="ApiKey", description="From `aminet keys add`, or an OIDC token."
)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _context(request: Request) -> Context:
    """FastAPI would send a plain function to a thread."""
    return context_of(request)


Running = Annotated[Context, Depends(_context)]


def peer_of(request_scope: Any) -> str:
    return str((request_scope.get("client") or ("",))[0])


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


async def admit(request: Request, *any_of: Scope) -> str | None:
    """The caller's name. They need one of these scopes, if any is given."""
    access, headers = context_of(request).access, dict(request.scope["headers"])
    request.scope["caller"] = caller = await access.identify(headers, peer_of(request.scope))
    if any_of:
        require(caller, any_of)
    return caller.name


def needs(*any_of: Scope) -> Any:
    """A dependency that gives the caller's name. With no scope, any known caller will do."""

    async def caller(request: Request, _: Annotated[object, Security(BEARER)]) -> str | None:
        return await admit(request, *any_of)

    return Depends(caller)


def is_withheld(request: Request, model: str | None, *, was_silent: bool | None = None) -> bool:
    """Whether this caller may not see the model's risks. A retry's answer `was_silent` or not."""
    if Scope.READ in caller_of(request).scopes:
        return False
    return bool(was_silent or context_of(request).registry.silent.get(model or ""))


def silent_refusal(request: Request, model: str | None) -> RefusalError | None:
    """For a caller who may not see the worklist of this model, or try it."""
    if is_withheld(request, model):
        return RefusalError(
            "forbidden", "This model is in a silent trial, and needs the scope `read`."
        )
    return None


def run_refusal(request: Request) -> RefusalError | None:
    """A run is shown what earlier runs logged, so `predict` alone is not enough."""
    if Scope.OUTCOMES in caller_of(request).scopes:
        return None
    return RefusalError("forbidden", "A run needs the scope `outcomes`, as well as `predict`.")


async def audit(request: Request, action: records.Action, prediction_ids: Sequence[str]) -> None:
    """Nothing of the log is shown until this has recorded it."""
    record = partial(
        records.record_access,
        action=action,
        prediction_ids=prediction_ids,
        caller=caller_of(request).name,
        sub=caller_of(request).sub,
        request_id=request.scope["request_id"],
    )
    await context_of(request).database.writer.run(record)


DEMO: dict[str, Any] = {"demo": {"value": "diabetes"}}
Name = Annotated[str, Path(description=PASTE_MODEL, openapi_examples=DEMO)]
PredictionId = Annotated[str, Path(description=PASTE_ID)]


async def _model(
    _: Annotated[str | None, needs(*Scope)],
    context: Running,
    name: Name,
    version: str | None = None,
) -> Model:
    return await context.registry.get(name, version)


Named = Annotated[Model, Depends(_model)]
