"""Tells a caller who the service takes them for."""

from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from service.api import schemas
from service.api.guards import caller_of, needs

router = APIRouter(tags=["Operations"])


class Identity(BaseModel):
    kind: str = Field(description="`person`, `key` or, before any is set up, `anonymous`.")
    name: str | None = Field(description="As the log and the audit trail have it.")
    scopes: list[str]
    expires_at: datetime | None = Field(description="When a person's token runs out.")


@router.get("/me", dependencies=[needs()], responses=schemas.GUARDED)
async def me(request: Request) -> Identity:
    """Who is calling, and what they may do."""
    who = caller_of(request)
    return Identity(
        kind=who.kind, name=who.name, scopes=sorted(who.scopes), expires_at=who.expires_at
    )
