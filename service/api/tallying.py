"""Counts each patient whom a scoring route gave no risk, against the model that was asked for."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json
from starlette.datastructures import Headers, QueryParams
from starlette.types import Receive, Scope

from service.api.context import Context
from service.origins import Origin, unreal_origins
from service.serving.request import Patient

PEEK_BYTES, PEEK_SECONDS = 32_768, 0.5
_NAMED_IN_BODY = ("/predict", "/predict/batch")
SCORING_ROUTES = frozenset({*_NAMED_IN_BODY, "/fhir/Patient/$predict", "/cds-services/{id}"})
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


async def peek(scope: Scope, receive: Receive) -> None:
    """Keeps the start of a body that was refused unread, as it may name its model. Call it before
    the answer is sent. A caller that waits for `100 Continue` is not asked to upload."""
    if scope["path"] not in _NAMED_IN_BODY or "body_start" in scope:
        return
    if "expect" not in Headers(scope=scope):
        with suppress(TimeoutError):
            async with asyncio.timeout(PEEK_SECONDS):
                scope["body_start"] = (await receive()).get("body", b"")


def count_request(context: Context, scope: Scope, cause: str) -> None:
    """For a request that gave no risk at all. A route that has read whom it was for leaves that
    in `scope["asked"]`, as `models_asked` gives it. Any other counts once for each model."""
    asked = scope.get("asked")
    if asked is None:
        if Headers(scope=scope).get("sec-fetch-site") == "same-origin":
            return  # The page or /docs, which send trials.
        # Made-up names count as one, or a stranger's single request could raise an alarm.
        named = _models_named(context, scope, cause)
        asked = {name if name and context.registry.has(name) else None: 1 for name in named}
    for name, count in asked.items():
        context.monitor.count_unscored(name, cause, count)


def _models_named(context: Context, scope: Scope, cause: str) -> Iterable[str | None]:
    if scope["path"] in _NAMED_IN_BODY:
        start = scope.get("body_start", b"")[:PEEK_BYTES]
        items = _patients_in(start, is_batch=scope["path"] != "/predict")
        return models_asked(context, items or [None], cause)
    if scope["path"].startswith("/fhir/"):
        return [QueryParams(scope["query_string"]).get("model")]
    return [scope.get("path_params", {}).get("id")]


def _patients_in(start: bytes, *, is_batch: bool) -> list[Any]:
    """Those whose model is settled. One that is cut short may have been about to name it."""
    for is_cut in (False, True):
        with suppress(ValueError, LookupError, TypeError):
            body = from_json(start, allow_partial=is_cut)
            *earlier, last = body["patients"] if is_batch else [body]
            return earlier if is_cut and "model" not in last else [*earlier, last]
    return []
