"""Whether a resource's status lets it count. A status that is not understood never does."""

from collections.abc import Collection

from service.ehr.reading.resources import (
    Clinical,
    CodeableConcept,
    Condition,
    MedicationAdministration,
    MedicationDispense,
    MedicationUse,
    Observation,
)
from service.inference.findings.aliases import FhirPolicy

MODIFIED = "a modifier extension may change its meaning"
_UNPROVEN = ("differential", "provisional", "unconfirmed")
_FINAL = ("final", "amended", "corrected")
_ENDED = ("resolved", "remission", "inactive")
_ONGOING = ("active", "recurrence", "relapse")
_DISCONTINUED = ("completed", "stopped", "on-hold")
UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
_BEGUN = (*UNDER_WAY, "finished", "unknown", *_DISCONTINUED)
_NOT_BEGUN = ("registered", "intended", "draft", "planned", "preparation", "not-done", "not-taken")
# Only these are named in a reason. Any other is the sender's text.
_KNOWN = {*_UNPROVEN, *_ENDED, *_DISCONTINUED, *_NOT_BEGUN}
_KNOWN |= {"entered-in-error", "cancelled", "preliminary", "unknown", "declined", "in-progress"}


class LeftOutError(Exception):
    """With the reason, in words that hold nothing of the patient's."""


def check(resource: Clinical, policy: FhirPolicy, *, ended_counts: bool) -> None:
    """Raises `LeftOutError` unless `resource` counts. `policy` lists the doubtful statuses that
    do. With `ended_counts`, so do those of what once held, such as `resolved` and `stopped`."""
    if resource.modifier_extension:
        raise LeftOutError(MODIFIED)
    ended, discontinued = (_ENDED, _DISCONTINUED) if ended_counts else ((), ())
    match resource:
        case Condition() if not is_refuted(resource):
            _require(_verification(resource), ["confirmed", *policy.conditions])
            clinical = _status(resource.clinical_status, (*_ENDED, *_ONGOING)) or "active"
            if clinical == "active" and resource.abatement is not None:
                clinical = "resolved"
            _require(clinical, [*_ONGOING, *policy.conditions, *ended])
        case Condition():
            pass  # A refuted one is a denial, whatever its clinical status.
        case Observation():
            _require(resource.status, [*_FINAL, *policy.observations])
            if resource.focus:
                raise LeftOutError("about someone or something other than the patient")
        case MedicationAdministration():
            _require(resource.status, ["in-progress", *_DISCONTINUED, *policy.medications])
        case MedicationDispense():  # Only `completed` says that it was picked up.
            _require(resource.status, {"completed", *policy.medications} - {"on-hold", "stopped"})
        case MedicationUse():
            _require(resource.status, ["active", *policy.medications, *discontinued])
            if resource.do_not_perform:
                raise LeftOutError("an order not to give it")
            if resource.intent in ("proposal", "option"):
                raise LeftOutError("only proposed")
        case _:
            _require(resource.status, _BEGUN)


def is_refuted(condition: Condition) -> bool:
    return _verification(condition) == "refuted"


def _verification(condition: Condition) -> str:
    known = ("entered-in-error", "refuted", *_UNPROVEN, "confirmed")
    return _status(condition.verification_status, known) or "confirmed"


def _status(concept: CodeableConcept | None, gravest_first: tuple[str, ...]) -> str | None:
    if concept is None:
        return None
    written = [word for each in concept.coding for word in (each.code, each.display)]
    words = {"-".join(word.casefold().split()) for word in (concept.text, *written) if word}
    return next((status for status in gravest_first if status in words), "other")


def _require(status: str, counted: Collection[str]) -> None:
    if status not in counted:
        raise LeftOutError(f"status {status if status in _KNOWN else 'not understood'}")
