"""FHIR R4: a patient's Bundle in, a RiskAssessment out.

Send one patient's whole record as a JSON Bundle, on its own or inside a Parameters resource. The
Bundle may be a collection, searchset, transaction, document or history. In Parameters, `model` and
`version` are a `valueString`, and `as_of` is a `valueDateTime`.

An error is an OperationOutcome, with the API's code in `details`. These have status 422:

- `mixed_patients`, `no_patient`: the record is about several patients, or about none.
- `incomplete_record`: the record is one page of a search, or holds a failed search.
- `no_known_findings`: the record gives the model nothing but age and gender.
- `invalid_request`: the record has a resource that cannot be read.

These records are scored:

- Ids that are joined by a `Patient.link` of type `replaces` or `replaced-by`. The surviving id is
  logged.
- A record with data marked `suppressed`. The answer has a note.
- A record that only denies the model's symptoms.
- Age and gender alone, with a warning, if a model of histories was trained on patients with as
  little.

A trial has the tag `{"system": "urn:aminet:origin", "code": "page"}` in the Patient's `meta.tag`.
"""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from aminet.errors import RefusalError
from aminet.fhir.bundles import OPTIONS, items_in, posted
from aminet.fhir.identity import Record
from aminet.findings.prediction import SentPrediction
from aminet.model.scorer import Model
from aminet.origins import Origin
from aminet.time import When
from service.api import schemas
from service.api.context import (
    DEMO,
    Running,
    caller_of,
    context_of,
    is_withheld,
    needs,
    silent_refusal,
)
from service.api.direct import Route, retry_of, takes
from service.api.problems import parsed
from service.api.schemas import PASTE_MODEL, json_response
from service.callers import Scope
from service.db import ids
from service.db.log import Retry
from service.ehr import answers
from service.ehr.charting import charted
from service.ehr.charting.chart import Chart
from service.serving.request import Patient, Serialised, Submission

# In a Patient's `meta.tag`, it does what `"origin": "page"` does in `/predict`.
TRIAL_TAG = {"system": "urn:aminet:origin", "code": Origin.PAGE.value}
RESOURCE_COST = 2500  # To chart one, as the scheduler counts.
QUICK_RESOURCES = 500  # So many become a request in a few milliseconds.


async def chart_of(
    request: Request, record: Callable[[], Record], model: Model, as_of: When | None = None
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
    return any(isinstance(tag, list) and TRIAL_TAG in tag for tag in tags)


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
    context, caller = context_of(request), caller_of(request).name
    is_shown_trial = submission.origin == Origin.PAGE and origin != Origin.CDS
    if is_shown_trial and (refusal := silent_refusal(request, chart.model.manifest.name)):
        raise refusal
    (answered,) = await context.service.predict([submission], caller=caller, retry=retry)
    if isinstance(answered, RefusalError):
        raise answered
    assert isinstance(answered, Serialised)  # Only a run's can be a repeat.
    answer, manifest = answered.prediction, chart.model.manifest
    if answer["version"] == manifest.version:  # A retry's answer may be logged with no horizon.
        answer["horizon_days"] = manifest.target.horizon_days
    return answer


PERSON = {"resourceType": "Patient", "id": "example", "gender": "male", "birthDate": "1968-05-17"}
TRIAL_PERSON = PERSON | {"meta": {"tag": [TRIAL_TAG]}}
NOTE = (
    "The example is for the `diabetes` demo. For another model, paste a code or name from "
    "`GET /models/{name}/vocabulary`. The Patient's tag marks a trial, which counts nowhere: "
    "**leave it out for real patients.**"
)
CONDITION = {
    "resourceType": "Condition",
    "id": "thirst",
    "subject": {"reference": "Patient/example"},
    "code": {"coding": [{"system": "http://snomed.info/sct", "code": "17173007"}]},
}
EXAMPLE = {
    "resourceType": "Bundle",
    "type": "collection",
    "entry": [{"resource": TRIAL_PERSON}, {"resource": CONDITION}],
}


class FhirResponse(Response):
    media_type = answers.MEDIA_TYPE


router = APIRouter(
    prefix="/fhir", tags=["FHIR"], route_class=Route, default_response_class=FhirResponse
)


def _content(kind: str) -> dict[str, Any]:
    properties = {"resourceType": {"const": kind}}
    schema = {"type": "object", "required": ["resourceType"], "properties": properties}
    return {answers.MEDIA_TYPE: {"schema": schema}}


async def _query(
    request: Request,
    model: Annotated[str | None, Query(description=PASTE_MODEL, openapi_examples=DEMO)] = None,
    version: str | None = None,
    as_of: str | None = None,
) -> dict[str, str | None]:
    """A misspelt `model` that was ignored would be answered by the default one."""
    names = [
        name for name, _ in request.query_params.multi_items() if name not in ("_format", "_pretty")
    ]
    if len(set(names)) < len(names) or not set(names) <= set(OPTIONS):
        message = "The query takes `model`, `version` and `as_of`, once each."
        raise RefusalError("invalid_request", message)
    # An offset's + that was not escaped arrives as a space.
    as_of = as_of and re.sub(r"(T[\d:.]+) (?=\d\d:\d\d$)", r"\1+", as_of)
    return {"model": model, "version": version, "as_of": as_of}


_BUNDLE = _content("Bundle")[answers.MEDIA_TYPE]["schema"]
_Record = Annotated[Any, takes(_BUNDLE, EXAMPLE, NOTE, retries=True, media_type=answers.MEDIA_TYPE)]


@router.post(
    "/Patient/$predict",
    dependencies=[needs(Scope.PREDICT)],
    response_model=dict[str, Any],
    responses={200: {"content": _content("RiskAssessment")}}
    | {status: {"content": _content("OperationOutcome")} for status in schemas.WITH_BODY},
)
async def predict_fhir(
    request: Request,
    context: Running,
    wanted: Annotated[dict[str, str], Depends(_query)],
    body: _Record,
) -> Response:
    """Score one patient's whole record. The RiskAssessment's id is the logged prediction's."""
    bundle, options = posted(body)
    name, version, as_of = (_agreed(options, option, wanted.get(option)) for option in OPTIONS)
    request.scope["asked"] = {context.registry.default if name is None else name: 1}
    when = parsed(Patient, {"as_of": as_of}).as_of
    model = await context.registry.get(name, version)
    chart = await chart_of(request, lambda: Record(items_in(bundle)), model, when)
    if not chart.can_be_scored:
        why = " ".join(answers.coverage(chart, with_unknown=False))
        message = f"Beyond age and gender, there is nothing to score. {why}"
        raise RefusalError("no_known_findings", message)
    query = [wanted.get("model"), wanted.get("version"), *filter(None, [wanted.get("as_of")])]
    answer = await predict_from(request, chart, Origin.FHIR, retry_of(request, [query, body]))
    scale = context.settings.fhir_probability_scale
    assessment = answers.risk_assessment(answer, chart, scale=scale)
    if is_withheld(request, answer["model"], was_silent=answer["silent"]):
        del assessment["prediction"]
    return json_response(assessment, answers.MEDIA_TYPE)


def _agreed(options: dict[str, str], name: str, in_query: str | None) -> str | None:
    if in_query is not None and options.get(name, in_query) != in_query:
        raise RefusalError("invalid_request", f"The query and Parameters differ on `{name}`.")
    return options.get(name, in_query)


@router.get(
    "/metadata",
    response_model=dict[str, Any],
    responses={200: {"content": _content("CapabilityStatement")}},
)
async def read_capabilities(request: Request) -> Response:
    """What this server offers. It names no model, and needs no key."""
    scale = context_of(request).settings.fhir_probability_scale
    return json_response(answers.capability_statement(ids.now(), scale=scale), answers.MEDIA_TYPE)
