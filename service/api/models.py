"""What is served."""

import asyncio
from collections import defaultdict
from datetime import timedelta
from typing import Any

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from aminet.codes import BIRTH, GENDER, sex_coded_by
from aminet.errors import RefusalError
from aminet.findings.summaries import SUMMARIES
from aminet.findings.vocabulary import Concept, Finding, Vocabulary
from aminet.model.scorer import REPORT_FILE, Model
from aminet.model.targets import span
from aminet.origins import Origin
from aminet.text import normalise
from service.api import schemas
from service.api.context import Named, Running, needs
from service.callers import Scope
from service.serving.registry import Registry


def known_concepts(vocabulary: Vocabulary) -> list[schemas.KnownConcept]:
    """Those that give at least one of the model's findings."""
    findings = {finding.name: finding for finding in vocabulary.findings}
    known = []
    for concept in vocabulary.history.concepts if vocabulary.history else ():
        parts = [part for part in concept.parts if part.name in findings]
        if not parts:
            continue
        names = set(map(normalise, [concept.name, *concept.findings]))
        entry = schemas.KnownConcept(
            name=concept.name,
            kind=concept.kind,
            findings=[part.name for part in parts],
            codes=concept.codes,
            aliases=[
                alias for alias, name in vocabulary.aliases.items() if normalise(name) in names
            ],
            unit=concept.unit,
            lasts=concept.lasts,
            role=_role(concept),
        )
        # A count, a change or a time since is not on the scale of a result.
        results = [
            findings[part.name]
            for part in parts
            if SUMMARIES[part.summary].unit is None and part.summary != "change"
        ]
        if knots := [knot for result in results for knot in result.knots]:
            entry.range = min(knots), max(knots)
        if categories := [category for result in results for category in result.categories]:
            entry.categories = categories
        known.append(entry)
    return known


def _role(concept: Concept) -> schemas.Role | None:
    if concept.is_clock:
        return "stay"
    if BIRTH in concept.codes:
        return "birth"
    is_sex = concept.kind == "symptom" and sex_coded_by(concept.codes[0])
    return "sex" if is_sex else None


# Made-up requests that a model can score. Each is a trial, so pasting one logs no patient.

_TRIAL = {"origin": Origin.PAGE.value}


def example(model: Model) -> dict[str, Any]:
    """A history model's findings come from events, so that a lowest is never above its highest."""
    request = example_with_events(model)
    if not request["events"]:
        return {"model": model.manifest.name, **model.manifest.check.request} | _TRIAL
    summarised = model.encoder.without_events(request)
    stated = {field: summarised[field] for field in ("model", "symptoms", "values")}
    return stated | {"absent": []} | _TRIAL


def example_with_events(model: Model) -> dict[str, Any]:
    """An event for each finding of the version's own made-up patient."""
    manifest, history = model.manifest, model.manifest.vocabulary.history
    check, as_of = manifest.check.request, manifest.created_at
    stated = dict.fromkeys(check.get("symptoms", ())) | check.get("values", {})
    events: dict[str, dict[str, Any]] = {}
    for concept in history.concepts if history else ():
        code = min(concept.codes, key=lambda each: each.endswith("*")).removesuffix("*")
        if concept.is_clock:
            (part,) = concept.parts
            hours = float(stated.get(part.name, 1)) * (24 if part.unit == "d" else 1)
            events[code] = {"time": (as_of - timedelta(hours=hours)).isoformat(), "code": code}
            continue
        parts = [part for part in concept.parts if part.name in stated]
        if not parts:
            continue
        # A count, a change or a time since is not a result.
        results = (p for p in parts if SUMMARIES[p.summary].unit is None and p.summary != "change")
        values = [stated[part.name] for part in results] or [
            1 if concept.kind == "number" else None
        ]
        if BIRTH in concept.codes:
            born = as_of - timedelta(days=365.25 * (int(stated[concept.name]) + 0.5))
            events[BIRTH] = {"time": born.date().isoformat(), "code": BIRTH}
        elif sex_coded_by(code):
            events[GENDER] = {"code": code}
        else:
            event = {
                "time": as_of.isoformat(),
                "code": code,
                "value": values[0],
                "unit": concept.unit,
            }
            events[code] = {field: each for field, each in event.items() if each is not None}
    request = {"model": manifest.name, "as_of": as_of.isoformat(), "events": list(events.values())}
    return request | _TRIAL


router = APIRouter(tags=["Models"], responses=schemas.GUARDED)
_MISSING = schemas.problems(404, 422)
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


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
        aliases[normalise(name)].append(alias)
    history = manifest.vocabulary.history
    concepts = (
        {normalise(n): concept for concept in history.concepts for n in concept.findings}
        if history
        else {}
    )
    recent_hours = history.recent_hours if history else None
    findings = [
        _known(
            finding,
            aliases[normalise(finding.name)],
            concepts.get(normalise(finding.name)),
            recent_hours,
        )
        for finding in manifest.vocabulary.findings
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


def _summary(model: Model, registry: Registry) -> dict[str, Any]:
    manifest, target = model.manifest, model.manifest.target
    shared = {"name", "version", "demo", "source", "threshold", "created_at", "performance"}
    return manifest.model_dump(include=shared) | {
        "timezone": manifest.clock.name,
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
        summary = next(
            p.summary for p in concept.parts if normalise(p.name) == normalise(finding.name)
        )
        if BIRTH not in concept.codes and (concept.kind != "symptom" or summary != "last"):
            details["summary"] = summary
        if SUMMARIES[summary].is_recent:
            details["recent_hours"] = recent_hours
        if concept.lasts:
            details["lasts"] = True
    return schemas.KnownFinding(name=finding.name, kind=finding.kind, **details)
