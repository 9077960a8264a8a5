"""CDS Hooks: discovery, `patient-view` and feedback. Each model is a service."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response, Security
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from aminet.errors import RefusalError
from aminet.fhir.resources import read
from aminet.model.scorer import Model
from aminet.origins import Origin
from service.api import fhir, schemas
from service.api.context import (
    BEARER,
    Name,
    Running,
    caller_of,
    context_of,
    peer_of,
)
from service.api.direct import Route, retry_of, takes
from service.api.fhir import chart_of, predict_from
from service.db import cds, ids
from service.ehr.cds import hooks
from service.ehr.cds.prefetch import Prefetch
from service.ehr.charting.chart import Chart

PREFIX = "/cds-services"
EXAMPLE = {
    "hook": "patient-view",
    "hookInstance": "3f1c7e0a-52b4-4d0e-9a55-6c1d2f8b7a90",
    "context": {"userId": "Practitioner/example", "patientId": "example"},
    "prefetch": {
        "Patient": fhir.TRIAL_PERSON,
        "Condition": fhir.EXAMPLE | {"type": "searchset", "entry": [{"resource": fhir.CONDITION}]},
        "Observation": {"resourceType": "Bundle", "type": "searchset", "total": 0},
    },
}
_REACTION = {
    "card": "PASTE-A-UUID",
    "outcome": "overridden",
    "outcomeTimestamp": "2026-03-01T09:30:00Z",
}


async def _admit(
    request: Request, context: Running, _: Annotated[object, Security(BEARER)]
) -> None:
    scope = request.scope
    scope["caller"] = await context.cds_access.admit(
        dict(scope["headers"]), peer_of(scope), scope["path"]
    )


async def _service(context: Running, id: Name) -> Model:
    return await context.registry.get(id)


_Service = Annotated[Model, Depends(_service)]
_CALL = {"type": "object", "required": ["hook", "hookInstance", "context"]}
_FEEDBACK = {"type": "object", "required": ["feedback"]}
_PASTE = "For `card`, paste the `uuid` of a card that this service gave."
router = APIRouter(
    prefix=PREFIX,
    tags=["CDS Hooks"],
    route_class=Route,
    dependencies=[Depends(_admit)],
    responses=schemas.WITH_BODY,
)


@router.get("", response_model=schemas.CdsServices)
async def discover(context: Running) -> Response:
    """A service for each model, with what it needs prefetched."""
    models, today = list(context.registry.active.values()), ids.now().date()
    services = await asyncio.to_thread(lambda: [hooks.service(m.manifest, today) for m in models])
    return schemas.json_response({"services": services})


async def _chart(request: Request, call: hooks.Call, model: Model) -> Chart:
    prefetch = await asyncio.to_thread(Prefetch, call, model.manifest, ids.now().date())
    servers = context_of(request).fhir_servers
    with servers.session(call.fhir_server, call.token) if servers else nullcontext() as session:
        if session:
            await session.complete(prefetch)
        elif call.fhir_server is None:
            prefetch.why_not_fetched = "the call names no `fhirServer`"
        else:
            prefetch.why_not_fetched = "its `fhirServer` is not in AMINET_FHIR_SERVERS"
        return await chart_of(request, prefetch.record, model)


@router.post("/{id}", response_model=schemas.Cards, responses=schemas.problems(412))
async def view_patient(
    request: Request,
    model: _Service,
    body: Annotated[Any, takes(_CALL, EXAMPLE, fhir.NOTE, retries=True)],
) -> Response:
    """A card with the risk, or none if the model is silent or knows nothing of the record."""
    call = read(hooks.Call, body, "request")
    chart = await _chart(request, call, model)
    if chart.is_deceased or not chart.can_be_scored:
        request.scope["unscored_cause"] = "deceased" if chart.is_deceased else "no_known_findings"
        return schemas.json_response({"cards": []})
    # Not the whole body: a retry may carry a fresh access token.
    retry = retry_of(request, [model.manifest.name, body["context"], call.prefetch])
    answer = await predict_from(
        request, chart, Origin.CDS, retry, encounter_id=call.context.encounter_id
    )
    is_silent = answer["silent"] or context_of(request).registry.silent.get(model.manifest.name)
    return schemas.json_response({"cards": [] if is_silent else [hooks.card(answer, chart)]})


@router.post("/{id}/feedback", response_model=schemas.Schema)
async def take_feedback(
    request: Request,
    model: _Service,
    body: Annotated[Any, takes(_FEEDBACK, {"feedback": [_REACTION]}, _PASTE)],
) -> Response:
    """The clinician's reaction to cards, kept beside their predictions. It is not an outcome."""
    context, feedback = context_of(request), read(hooks.Feedback, body, "request").feedback
    reactions = [each.stored() for each in feedback]
    record = partial(
        cds.record_feedback,
        model=model.manifest.name,
        reactions=reactions,
        caller=caller_of(request).name,
    )
    if unknown := await context.database.writer.run(record):
        places = ", ".join(f"feedback[{place}]" for place in unknown[:20])
        message = f"This service made no such card: {places}. Any other feedback is stored."
        raise RefusalError("prediction_not_found", message)
    return schemas.json_response({})


class CdsCors:
    """Lets pages from the configured origins call these routes, and no others."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._with_cors = CORSMiddleware(
            app,
            allow_origins=[origin.rstrip("/") for origin in origins],
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Idempotency-Key"],
            allow_private_network=True,  # Chromium asks, for a public page to call a private host.
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = scope.get("path", "").startswith(PREFIX)
        await (self._with_cors if is_ours else self._app)(scope, receive, send)
