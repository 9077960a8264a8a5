"""Counts each patient whom a scoring route gave no risk, against the model that was asked for."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from starlette.datastructures import Headers, QueryParams
from starlette.types import Scope

from service.api.context import Context
from service.origins import Origin, unreal_origins
from service.serving.request import Patient

SCORING_ROUTES = frozenset(
    {"/predict", "/predict/batch", "/fhir/Patient/$predict", "/cds-services/{id}"}
)
_FIELDS = frozenset(Patient.model_fields)
_RUN_SPLITS = ("batch_too_large", "too_much_work")


def models_asked(context: Context, items: Iterable[Any], code: str) -> Counter[str | None]:
    """How many of these `/predict` bodies are for each model, or for None if that is not known.

    Those that would not count as scored are left out, and so is a run's batch that it will send
    again in halves.
    """
    left_out = unreal_origins(replays_count=context.settings.monitor_replays)
    if code in _RUN_SPLITS:
        left_out.append(Origin.RUN)
    counts, default = Counter[str | None](), context.registry.default
    for item in items:
        if not isinstance(item, dict):
            counts[None] += 1
        elif item.get("origin") not in left_out:
            name = item.get("model")
            if name is None and item.keys() <= _FIELDS:  # A stray field may be a misspelt `model`.
                name = default
            counts[name if isinstance(name, str) else None] += 1
    return counts


def count_request(context: Context, scope: Scope, cause: str) -> None:
    """For a request that gave no risk at all. A route that has read whom it was for leaves that
    in `scope["asked"]`, as `models_asked` gives it."""
    asked = scope.get("asked")
    if asked is None:
        if Headers(scope=scope).get("sec-fetch-site") == "same-origin":
            return  # The page or /docs, which send trials.
        asked = {_model_in_address(scope): 1}
    for name, count in asked.items():
        context.monitor.count_unscored(name, cause, count)


def _model_in_address(scope: Scope) -> str | None:
    if scope["path"].startswith("/fhir/"):
        return QueryParams(scope["query_string"]).get("model")
    name: str | None = scope.get("path_params", {}).get("id")
    return name
