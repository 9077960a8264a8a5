"""What is served."""

import asyncio
from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path
from fastapi.responses import HTMLResponse

from service.api import schemas
from service.api.concepts import known_concepts
from service.api.examples import example, example_with_events
from service.api.guards import Running, needs
from service.errors import RefusalError
from service.inference.findings.summaries import SUMMARIES
from service.inference.findings.vocabulary import Concept, Finding
from service.inference.history.events import BIRTH
from service.inference.model import REPORT_FILE, Model
from service.inference.network.targets import span
from service.monitoring.report import Report
from service.parsing.text import fold
from service.scopes import Scope
from service.serving.registry import Registry

router = APIRouter(tags=["Models"], responses=schemas.GUARDED)
_MISSING = schemas.problems(404, 422)
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


Name = Annotated[
    str, Path(description=schemas.PASTE_MODEL, openapi_examples={"demo": {"value": "diabetes"}})
]


async def _model(
    _: Annotated[str | None, needs(*Scope)],
    context: Running,
    name: Name,
    version: str | None = None,
) -> Model:
    return await context.registry.get(name, version)


Named = Annotated[Model, Depends(_model)]


@router.get("/models", dependencies=[needs(*Scope)])
async def list_models(context: Running) -> schemas.ModelList:
    """Each model's active version."""
    registry = context.registry
    summaries = (_summary(model, registry) for model in registry.active.values())
    models = [schemas.ModelSummary(**summary) for summary in summaries]
    return schemas.ModelList(models=models, unloadable=registry.unloadable)


@router.get("/models/{name}", responses=_MISSING)
async def read_model(context: Running, model: Named) -> schemas.ModelDetail:
    """One version, by default the active one, and the names of the others."""
    manifest, target = model.manifest, model.manifest.target
    shadow = context.registry.shadows.get(manifest.name)
    return schemas.ModelDetail(
        **_summary(model, context.registry),
        title=target.title,
        within=target.within,
        risk_days=target.risk_days,
        risk_spans=None if target.risk_days is None else list(map(span, target.risk_days)),
        about={key: text for key, text in manifest.training.about if text},
        versions=await asyncio.to_thread(context.registry.versions, manifest.name),
        shadow=shadow.version if shadow else None,
        example=example(model),
        events_example=example_with_events(model) if manifest.vocabulary.history else None,
    )


@router.get("/models/{name}/vocabulary", responses=_MISSING, response_model_exclude_unset=True)
async def read_vocabulary(model: Named) -> schemas.KnownFindings:
    """The findings that the model knows."""
    manifest = model.manifest
    aliases = defaultdict(list)
    for alias, name in manifest.vocabulary.aliases.items():
        aliases[fold(name)].append(alias)
    history = manifest.vocabulary.history
    concepts = (
        {fold(n): each for each in history.concepts for n in each.findings} if history else {}
    )
    recent_hours = history.recent_hours if history else None
    findings = [
        _known(each, aliases[fold(each.name)], concepts.get(fold(each.name)), recent_hours)
        for each in manifest.vocabulary.findings
    ]
    known = schemas.KnownFindings(model=manifest.name, version=manifest.version, findings=findings)
    if history:
        known.history = _history(model)
        known.concepts = known_concepts(manifest.vocabulary)
    return known


@router.get("/models/{name}/report", responses=_MISSING, response_class=HTMLResponse)
async def read_report(model: Named) -> HTMLResponse:
    """How the model was built and how well it did."""
    try:
        report = await asyncio.to_thread((model.folder / REPORT_FILE).read_bytes)
    except OSError:
        raise RefusalError("not_found", "This version's report is missing.") from None
    return HTMLResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})


@router.get("/models/{name}/monitoring", dependencies=[needs(Scope.READ)], responses=_MISSING)
async def read_monitoring(context: Running, name: Name) -> Report:
    """Who is not being scored now, with live performance, drift and the shadow's comparison."""
    return await context.monitor.report(await context.registry.get(name))


def _summary(model: Model, registry: Registry) -> dict[str, Any]:
    manifest, target = model.manifest, model.manifest.target
    shared = {"name", "version", "demo", "source", "threshold", "created_at", "performance"}
    return manifest.model_dump(include=shared) | {
        "default": manifest.name == registry.default,
        "silent": registry.silent.get(manifest.name, False),
        "target": target.name,
        "classes": target.classes,
        "attention_kind": model.predictor.attention_kind,
        "horizon_days": target.horizon_days,
        "base_rate": target.base_rate,
        "patients": manifest.profile.patients,
        "history": _history(model),
    }


def _history(model: Model) -> schemas.History | None:
    history = model.manifest.vocabulary.history
    return schemas.History(look_back_days=history.look_back_days) if history else None


def _known(
    finding: Finding, aliases: list[str], concept: Concept | None, recent_hours: float | None
) -> schemas.KnownFinding:
    details: dict[str, Any]
    if finding.kind == "number":
        details = {"range": (finding.knots[0], finding.knots[-1]), "unit": finding.unit}
    elif finding.kind == "category":
        details = {"categories": finding.categories}
    else:
        details = {"states": finding.states}
    if aliases:
        details["aliases"] = aliases
    if concept:
        details["codes"] = concept.codes
        summary = next(p.summary for p in concept.parts if fold(p.name) == fold(finding.name))
        if BIRTH not in concept.codes and (concept.kind != "symptom" or summary != "last"):
            details["summary"] = summary
        if SUMMARIES[summary].is_recent:
            details["recent_hours"] = recent_hours
        if concept.lasts:
            details["lasts"] = True
    return schemas.KnownFinding(name=finding.name, kind=finding.kind, **details)
