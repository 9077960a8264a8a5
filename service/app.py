"""Builds the web application."""

from functools import cache, partial
from importlib.metadata import version

from fastapi_offline import FastAPIOffline

from service.api import (
    cds,
    fhir,
    models,
    monitoring,
    operations,
    outcomes,
    page,
    predict,
    predictions,
    runs,
    suggestions,
    worklist,
)
from service.api.context import Context
from service.api.direct import Shortcut
from service.api.middleware import HeadAsGet, Observe, start_counting
from service.api.problems import handle_problems
from service.api.reference import explain
from service.settings import Settings


def create_app(settings: Settings) -> Shortcut:
    """The service, over a database that is already migrated."""
    context = Context(settings)
    app = FastAPIOffline(
        title="aminet",
        summary="A calibrated risk, with the weight of each finding.",
        version=version("aminet"),
        redoc_url=None,
        static_url="/docs/static",
        # Swagger UI would otherwise send the document's address to a public validator.
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        # FastAPI's own spans and logs would hold queries and rejected input.
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
        lifespan=lambda _: context.running(),
    )
    app.state.context = context
    routes_alone = app.openapi
    app.openapi = cache(lambda: explain(routes_alone()))  # type: ignore[method-assign]
    of_the_log = (predictions, outcomes, worklist, runs, monitoring)
    for module in (predict, *of_the_log, models, suggestions, fhir, cds, operations):
        app.include_router(module.router)
        start_counting(module.router.routes, context.metrics)
    page.add_page(app)
    handle_problems(app)
    app.add_middleware(HeadAsGet)
    if settings.cds_origins:
        app.add_middleware(cds.CdsCors, origins=settings.cds_origins)
    observed = partial(Observe, context=context, log_requests=settings.log_level == "info")
    app.add_middleware(observed)
    return Shortcut(app, predict.router.routes, observed)
