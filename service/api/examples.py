"""Made-up requests that a model can score. Each is a trial, so pasting one logs no patient."""

from datetime import timedelta
from typing import Any

from service.inference.findings.summaries import SUMMARIES
from service.inference.history.events import BIRTH, GENDER, canonical
from service.inference.model import Model
from service.origins import Origin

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
        elif canonical(code).startswith(f"{GENDER}|"):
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
