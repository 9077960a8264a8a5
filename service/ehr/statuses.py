"""Whether a resource says that something holds. What is not understood never counts.

A doubt is a status that a model's policy may choose to count.
"""

from collections.abc import Collection
from typing import Any

from service.ehr.resources import Clinical, Concept, Condition, MedicationUse, Observation, Result
from service.inference.findings.aliases import FhirPolicy

_UNPROVEN = ("differential", "provisional", "unconfirmed")
_FINAL = ("final", "amended", "corrected")
_NO_RESULT = ("entered-in-error", "cancelled", "registered")
_ENDED = ("resolved", "remission", "inactive")
_ONGOING = ("active", "recurrence", "relapse")
_NOT_IN_USE = ("entered-in-error", "not-taken", "intended", "cancelled", "draft")
_DOUBTFUL_USE = ("completed", "stopped", "on-hold", "unknown")
_BEGUN = ("arrived", "triaged", "in-progress", "onleave", "finished", *_DOUBTFUL_USE)
_NOT_BEGUN = ("entered-in-error", "planned", "preparation", "cancelled", "not-done")
# What has one of these did hold once, and may have been ongoing at an earlier as-of time.
OVER = (*_ENDED, "completed", "stopped", "on-hold")


class LeftOutError(Exception):
    """With the reason, in words that hold nothing of the patient's."""


def is_refuted(condition: Condition) -> bool:
    return _verification(condition) == "refuted"


def condition_doubts(condition: Condition) -> list[str]:
    if is_refuted(condition):
        return []
    clinical = _status(condition.clinical_status, (*_ENDED, *_ONGOING)) or "active"
    if clinical == "active" and condition.abatement is not None:
        clinical = "resolved"
    verification = _doubts(_verification(condition), ["confirmed"], _UNPROVEN, ["entered-in-error"])
    return verification + _doubts(clinical, _ONGOING, _ENDED, [])


def check_unmodified(element: Clinical | Result) -> None:
    if element.modifier_extension:
        raise LeftOutError("a modifier extension may change its meaning")


def observation_doubts(observation: Observation) -> list[str]:
    doubts = _doubts(observation.status, _FINAL, ["preliminary", "unknown"], _NO_RESULT)
    if observation.focus:
        raise LeftOutError("about someone or something other than the patient")
    return doubts


def medication_doubts(use: MedicationUse) -> list[str]:
    doubts = _doubts(use.status, ["active"], _DOUBTFUL_USE, _NOT_IN_USE)
    if use.do_not_perform:
        raise LeftOutError("an order not to give it")
    if use.intent in ("proposal", "option"):
        raise LeftOutError("only proposed")
    return doubts


def act_doubts(status: str) -> list[str]:
    """Of a Procedure, an Immunization or an Encounter."""
    return _doubts(status, _BEGUN, [], _NOT_BEGUN)


def objection(kind: str, doubts: Collection[str], policy: FhirPolicy) -> str | None:
    by_kind = {"Condition": policy.conditions, "Observation": policy.observations}
    counted: Any = by_kind.get(kind, policy.medications)
    return next((f"status {each}" for each in doubts if each not in counted), None)


def _verification(condition: Condition) -> str:
    known = ("entered-in-error", "refuted", *_UNPROVEN, "confirmed")
    return _status(condition.verification_status, known) or "confirmed"


def _status(concept: Concept | None, gravest_first: tuple[str, ...]) -> str | None:
    if concept is None:
        return None
    written = [
        concept.text,
        *(word for each in concept.coding for word in (each.code, each.display)),
    ]
    words = {"-".join(word.casefold().split()) for word in written if word}
    return next((status for status in gravest_first if status in words), "other")


def _doubts(
    status: str, sure: Collection[str], doubtful: Collection[str], never: Collection[str]
) -> list[str]:
    if status not in sure and status not in doubtful:
        raise LeftOutError(f"status {status if status in never else 'not understood'}")
    return [status] if status in doubtful else []
