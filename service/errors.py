"""Refusals. Their messages name fields and findings, and never repeat a value or a patient id."""

from typing import Any, Literal

# fmt: off
Code = Literal[
    "unauthorized", "forbidden", "loopback_only", "host_not_allowed", "rate_limited",
    "not_found", "model_not_found", "version_not_found", "prediction_not_found",
    "method_not_allowed", "body_timeout", "body_incomplete", "caller_left",
    "body_too_large", "batch_too_large", "too_much_work",
    "invalid_json", "invalid_request", "invalid_outcome", "idempotency_key_reused",
    "model_required", "no_known_findings", "conflicting_findings", "unreadable_value",
    "doubtful_findings", "implausible_value",
    "too_many_findings", "no_patient", "mixed_patients", "incomplete_record", "prefetch_incomplete",
    "erased", "purged",
    "internal_error", "database_unavailable", "model_unavailable", "issuer_unavailable",
    "overloaded",
]
# fmt: on


class AminetError(Exception):
    """Something the user can put right, with a message that says how."""


class RefusalError(AminetError):
    """A request that cannot be answered, with a stable code for programs."""

    def __init__(self, code: Code, message: str, **details: Any) -> None:
        super().__init__(message)
        self.code: Code = code
        self.details = details


class ModelError(AminetError):
    """A model version that is missing or cannot be trusted."""
