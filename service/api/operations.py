"""Health and metrics. They need no key, and say nothing about a patient."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from service.api import schemas
from service.api.guards import Running
from service.db.database import unavailable
from service.errors import RefusalError
from service.monitoring import gauges

router = APIRouter(tags=["Operations"])


@router.get("/health/live", response_model_exclude_none=True)
async def live() -> schemas.Health:
    """The process answers. Restart it if this fails."""
    return schemas.Health(status="live")


@router.get("/health/ready", responses=schemas.problems(503), response_model_exclude_none=True)
async def ready(context: Running) -> schemas.Health:
    """A model is loaded and predictions can be logged. Send traffic elsewhere if this fails."""
    if not context.registry.ready:
        raise RefusalError("model_unavailable", "No model is loaded, or the default one is not.")
    if not (context.database.writable and context.access.fresh):
        raise unavailable()
    return schemas.Health(status="ready", text_model=context.service.phrases.status)


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Running) -> Response:
    """For Prometheus, summed over this server's workers."""
    current = context.monitor.current()  # On the event loop, which changes its counts.
    text = await asyncio.to_thread(lambda: context.metrics.render() + gauges.render(*current))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
