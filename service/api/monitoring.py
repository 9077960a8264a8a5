"""How each model, and the service, are doing."""

from fastapi import APIRouter

from service.api import schemas
from service.api.context import Name, Running, needs
from service.callers import Scope
from service.monitoring.report import Report, ServiceHealth

router = APIRouter(tags=["Monitoring"], dependencies=[needs(Scope.READ)], responses=schemas.GUARDED)


@router.get("/models/{name}/monitoring", responses=schemas.problems(404, 422))
async def read_monitoring(context: Running, name: Name) -> Report:
    """Who is not being scored now, with live performance, drift and the shadow's comparison."""
    return await context.monitor.report(await context.registry.get(name))


@router.get("/monitoring")
async def read_service_health(context: Running) -> ServiceHealth:
    """What is wrong that belongs to no model."""
    return context.monitor.service()
