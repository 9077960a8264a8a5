"""FHIR R4: a patient's Bundle in, a RiskAssessment out."""

import re
from typing import Any

from fastapi import APIRouter, Request, Response

from service.api.direct import DirectRoute, documented, parameter, retry_of
from service.api.ehr import TRIAL_TAG, chart_of, predict_from
from service.api.guards import admit, context_of, is_withheld
from service.api.problems import parsed
from service.api.schemas import PASTE_MODEL, json_response
from service.db import ids
from service.ehr import narrative, operation
from service.ehr.reading.bundles import OPTIONS, items_in, posted
from service.ehr.reading.identity import Record
from service.errors import RefusalError
from service.origins import Origin
from service.scopes import Scope
from service.serving.request import Patient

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
    media_type = operation.MEDIA_TYPE


router = APIRouter(
    prefix="/fhir", tags=["FHIR"], route_class=DirectRoute, default_response_class=FhirResponse
)


def _content(kind: str) -> dict[str, Any]:
    properties = {"resourceType": {"const": kind}}
    schema = {"type": "object", "required": ["resourceType"], "properties": properties}
    return {operation.MEDIA_TYPE: {"schema": schema}}


def _documented() -> dict[str, Any]:
    query = [
        parameter("model", "query", "diabetes", PASTE_MODEL),
        parameter("version", "query", None),
    ]
    query.append(parameter("as_of", "query", None))
    arguments = documented(None, parameters=query, retries=True)
    body = {kind: each | {"example": EXAMPLE} for kind, each in _content("Bundle").items()}
    arguments["openapi_extra"]["requestBody"] = {
        "required": True,
        "description": NOTE,
        "content": body,
    }
    refused = {"content": _content("OperationOutcome")}
    responses = dict.fromkeys(arguments["responses"], refused)
    return arguments | {"responses": {200: {"content": _content("RiskAssessment")}} | responses}


@router.post("/Patient/$predict", response_model=dict[str, Any], **_documented())
async def predict_fhir(request: Request) -> Response:
    """Score one patient's whole record. The RiskAssessment's id is the logged prediction's."""
    context = context_of(request)
    await admit(context, request.scope, Scope.PREDICT)
    wanted = _query(request)
    async with context.bodies.parsed(request) as body:
        bundle, options = posted(body)
        name, version, as_of = (_agreed(options, each, wanted.get(each)) for each in OPTIONS)
        request.scope["asked"] = {context.registry.default if name is None else name: 1}
        when = parsed(Patient, {"as_of": as_of}).as_of
        model = await context.registry.get(name, version)
        chart = await chart_of(request, lambda: Record(items_in(bundle)), model, when)
        if not chart.can_be_scored:
            why = " ".join(narrative.coverage(chart, with_unknown=False))
            raise RefusalError(
                "no_known_findings", f"Beyond age and gender, there is nothing to score. {why}"
            )
        query = [wanted.get("model"), wanted.get("version"), *filter(None, [wanted.get("as_of")])]
        answer = await predict_from(request, chart, Origin.FHIR, retry_of(request, [query, body]))
    scale = context.settings.fhir_probability_scale
    assessment = operation.risk_assessment(answer, chart, scale=scale)
    if is_withheld(request, answer["model"], was_silent=answer["silent"]):
        del assessment["prediction"]
    return json_response(assessment, operation.MEDIA_TYPE)


def _agreed(options: dict[str, str], name: str, in_query: str | None) -> str | None:
    if in_query is not None and options.get(name, in_query) != in_query:
        raise RefusalError("invalid_request", f"The query and Parameters differ on `{name}`.")
    return options.get(name, in_query)


def _query(request: Request) -> dict[str, str]:
    """A misspelt `model` that was ignored would be answered by the default one."""
    query = request.query_params
    names = [name for name, _ in query.multi_items() if name not in ("_format", "_pretty")]
    if len(set(names)) < len(names) or not set(names) <= set(OPTIONS):
        raise RefusalError(
            "invalid_request", "The query takes `model`, `version` and `as_of`, once each."
        )
    wanted = {name: query[name] for name in names}
    if "as_of" in wanted:  # An offset's + that was not escaped arrives as a space.
        wanted["as_of"] = re.sub(r"(T[\d:.]+) (?=\d\d:\d\d$)", r"\1+", wanted["as_of"])
    return wanted


@router.get(
    "/metadata",
    response_model=dict[str, Any],
    responses={200: {"content": _content("CapabilityStatement")}},
)
async def read_capabilities(request: Request) -> Response:
    """What this server offers. It names no model, and needs no key."""
    scale = context_of(request).settings.fhir_probability_scale
    return json_response(
        operation.capability_statement(ids.now(), scale=scale), operation.MEDIA_TYPE
    )
