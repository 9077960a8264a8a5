"""CDS Hooks: the messages of discovery, a call, its card and feedback.

If a record is incomplete and the rest cannot be fetched, the call gets 412 `prefetch_incomplete`.
Otherwise its card depends on the case:

- The risk is at or above the threshold: `warning`, with the risk, its leading findings and what was
  left out.
- The risk is below it, or the model has several classes: the same, as `info`.
- The record has nothing to score, or the patient has died: none, and nothing is logged.
- The model is in a silent trial: none, but the prediction is logged.

The summary reads like `Risk of relapse within 5 years: 31.0%, above the threshold (25.0%)`. For a
model that was trained with follow-up, the detail lists earlier risks. A card's `uuid` is its
prediction's id, and its `source.topic.code` is the same for every version.

`POST /cds-services/MODEL/feedback` stores the clinician's reaction, with any `overrideReason` or
`overrideReasons`. It shows as the logged prediction's `feedback`, and never counts as an outcome.
"""

import hashlib
import re
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field

from aminet.fhir.resources import Coding, Element, Text
from aminet.fields import MAX_TEXT, Identifier, UtcTime
from aminet.findings.prediction import SentPrediction
from aminet.model.manifest import Manifest
from aminet.model.targets import with_horizon
from service.ehr import answers
from service.ehr.answers import escaped
from service.ehr.cds.queries import queries_of
from service.ehr.charting.chart import Chart

MAX_FEEDBACK, MAX_REASONS, MAX_KEYS = 1000, 20, 100
# So that a summary stays under 140 characters.
LONGEST_NAME = 34


class PatientView(Element):
    user_id: Text | None = None
    patient_id: Identifier
    encounter_id: Identifier | None = None


class Call(Element):
    hook: Literal["patient-view"]
    hook_instance: Text
    context: PatientView
    prefetch: dict[Any, Any] | None = Field(None, max_length=MAX_KEYS)
    # Checked only if they are used: a call with a whole prefetch needs neither.
    fhir_server: Any = None
    fhir_authorization: Any = Field(None, repr=False, exclude=True)

    @property
    def token(self) -> Any:
        given = self.fhir_authorization
        return given.get("access_token") if isinstance(given, dict) else None


class Override(Coding):
    """A reason and a comment, or only the reason's Coding, as a card would offer it."""

    reason: Coding | None = None
    user_comment: Annotated[Text, Field(max_length=MAX_TEXT)] | None = None


class Reaction(Element):
    card: Identifier
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: UtcTime
    override_reason: Override | None = None
    # As Epic spells it.
    override_reasons: Override | Annotated[list[Override], Field(max_length=MAX_REASONS)] | None = (
        None
    )

    def stored(self) -> dict[str, Any]:
        given = self.model_dump(by_alias=True, exclude_none=True, exclude={"outcome_timestamp"})
        return given | {"card": self.card.lower(), "outcomeTimestamp": self.outcome_timestamp}


class Feedback(Element):
    feedback: list[Reaction] = Field(min_length=1, max_length=MAX_FEEDBACK, fail_fast=True)


def service(manifest: Manifest, today: date) -> dict[str, Any]:
    """A model's entry in discovery. `today` dates the look-back in its prefetch queries."""
    target, demo = manifest.target, " A demonstration: not for clinical use." * manifest.demo
    subject = target.subject.format(target.name)
    return {
        "hook": "patient-view",
        "id": manifest.name,
        "title": f"aminet: {manifest.name}",
        "description": f"{subject}, with the findings that lead to it.{demo}",
        "prefetch": {query.key: query.template for query in queries_of(manifest, today)},
        "usageRequirements": "Every prefetch key is needed, and unpaged, unless this service's "
        "operator has listed your FHIR server for it to fetch the rest.",
    }


def card(prediction: SentPrediction, chart: Chart) -> dict[str, Any]:
    """The card for `prediction`, with what `chart` says was used and left out."""
    manifest = chart.model.manifest
    earlier = ", ".join(map(answers.risk_within, answers.earlier_risks(prediction)))
    paragraphs = [
        *(f"**{escaped(each)}**" for each in answers.cautions(prediction, chart)),
        escaped(answers.risk(prediction)),
        *([f"This patient's earlier risk is {earlier}."] if earlier else []),
        "\n".join(f"- {escaped(each)}" for each in answers.leading(prediction)),
        *map(escaped, answers.coverage(chart)),
    ]
    return {
        "uuid": prediction["id"],
        "summary": "Demo, not for clinical use. " * manifest.demo + _summary(prediction),
        "indicator": "warning" if prediction["flagged"] else "info",
        "detail": "\n\n".join(paragraphs),
        "source": {
            "label": f"aminet, {prediction['model']}@{prediction['version']}",
            "topic": _topic(manifest.name),
        },
    }


def _topic(model: str) -> dict[str, str]:
    """Epic ties a dismissal to this code, which must be alphanumeric and outlast versions."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]  # So that `a-b` is not `ab`.
    code = re.sub("[^A-Za-z0-9]", "", model) + digest
    return {"system": "urn:aminet:topic", "code": code, "display": model}


def _summary(prediction: SentPrediction) -> str:
    name, share = (
        " ".join(prediction["target"].split()),
        answers.percent(prediction["probability"]),
    )
    if len(name) > LONGEST_NAME:
        name = name[: LONGEST_NAME - 1] + "…"
    name = with_horizon(name, prediction["horizon_days"])
    if prediction["threshold"] is None:
        return f"Likeliest: {name}, {share}"
    side = "above" if prediction["flagged"] else "below"
    threshold = answers.percent(prediction["threshold"])
    return f"Risk of {name}: {share}, {side} the threshold ({threshold})"
