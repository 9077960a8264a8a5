"""Health, metrics, and who the caller is. None says anything about a patient."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from aminet.errors import RefusalError
from service.api import schemas
from service.api.context import Running, caller_of, needs
from service.db.database import unavailable
from service.monitoring import gauges

# Health and metrics. They need no key, and say nothing about a patient.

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
    # On the event loop, which changes its counts.
    current = *context.monitor.current(), context.monitor.feed
    text = await asyncio.to_thread(lambda: context.metrics.render() + gauges.render(*current))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


class Identity(BaseModel):
    kind: str = Field(description="`person`, `key` or, before any is set up, `anonymous`.")
    name: str | None = Field(description="As the log and the audit trail have it.")
    sub: str | None = Field(description="A person's id at their issuer.")
    scopes: list[str] = Field(description="What the caller may do.")
    expires_at: datetime | None = Field(description="When a person's token or sign-in runs out.")


@router.get("/me", dependencies=[needs()], responses=schemas.GUARDED)
async def me(request: Request) -> Identity:
    """Who is calling, and what they may do."""
    who = caller_of(request)
    return Identity(
        kind=who.kind,
        name=who.name,
        sub=who.sub,
        scopes=sorted(who.scopes),
        expires_at=who.expires_at,
    )


@router.post("/sign-out", dependencies=[needs()], responses=schemas.GUARDED)
async def sign_out(request: Request, context: Running) -> schemas.Schema:
    """End a person's sign-in, so that no token or cookie of it works again."""
    if session := caller_of(request).session:
        await context.access.sign_out(session)
    return schemas.Schema()
