"""CDS Hooks: how a model is offered as a service, and what a client sends to it."""

from datetime import date
from typing import Annotated, Any, Literal

from pydantic import Field

from service.ehr.queries import queries_of
from service.ehr.resources import Coding, Element, Text
from service.inference.network.manifest import Manifest
from service.parsing.fields import MAX_TEXT, Identifier, Time

MAX_FEEDBACK, MAX_REASONS, MAX_KEYS = 1000, 20, 100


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
    outcome_timestamp: Time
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
