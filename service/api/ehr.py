"""What the FHIR and CDS Hooks routes share."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import partial

from fastapi import Request

from service.api.guards import context_of, silent_refusal
from service.api.problems import parsed
from service.db import ids
from service.db.log import Retry
from service.ehr.charting import charted
from service.ehr.charting.chart import Chart
from service.ehr.reading.identity import Record
from service.errors import RefusalError
from service.inference.model import Model
from service.inference.prediction import SentPrediction
from service.origins import Origin
from service.serving.request import Patient, Submission

# In a Patient's `meta.tag`, it does what `"origin": "page"` does in `/predict`.
TRIAL_TAG = {"system": "urn:aminet:origin", "code": Origin.PAGE.value}
RESOURCE_COST = 2500  # To chart one, as the scheduler counts.
QUICK_RESOURCES = 500  # So many become a request in a few milliseconds.


async def chart_of(
    request: Request, record: Callable[[], Record], model: Model, as_of: datetime | None = None
) -> Chart:
    """A long record is heavy work, and is dropped if its caller leaves."""

    def read() -> Record:
        whole = record()
        if _is_trial(whole):
            request.scope["asked"], request.scope["is_trial"] = {}, True
        return whole

    whole = await asyncio.to_thread(read)
    reading = partial(charted, whole, model, ids.now(), as_of)
    return await context_of(request).service.scheduler.run(
        reading, len(whole.items) * RESOURCE_COST
    )


def _is_trial(record: Record) -> bool:
    metas = (item.content.get("meta") for item in record.items if item.kind == "Patient")
    tags = (meta.get("tag") for meta in metas if isinstance(meta, dict))
    return any(isinstance(each, list) and TRIAL_TAG in each for each in tags)


async def predict_from(
    request: Request, chart: Chart, origin: Origin, retry: Retry | None, **more: str | None
) -> SentPrediction:
    """Logged as the `/predict` request that says the same. The record itself is not kept."""

    def submitted() -> Submission:
        fields = (chart.request() | more).items()
        asked = {key: value for key, value in fields if value or key == "events"}
        own = Origin.PAGE if "is_trial" in request.scope else origin
        submission = Submission.of(parsed(Patient, asked), asked, own, is_record=True)
        return submission._replace(identifiers=chart.record.other_ids)

    is_long = len(chart.record.items) > QUICK_RESOURCES
    submission = await asyncio.to_thread(submitted) if is_long else submitted()
    context, caller = context_of(request), request.scope["caller"]
    is_shown_trial = submission.origin == Origin.PAGE and origin != Origin.CDS
    if is_shown_trial and (refusal := silent_refusal(request, chart.model.manifest.name)):
        raise refusal
    (answered,) = await context.service.predict([submission], caller=caller, retry=retry)
    if isinstance(answered, RefusalError):
        raise answered
    answer, manifest = answered.prediction, chart.model.manifest
    if answer["version"] == manifest.version:  # A retry's answer may be logged with no horizon.
        answer["horizon_days"] = manifest.target.horizon_days
    return answer
