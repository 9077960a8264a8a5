"""Refusals, and errors in users' files.

A refusal's message names fields and findings, and never repeats a value.
"""

from collections.abc import Iterable
from typing import Any, Literal

from aminet.text import similar

# Refusals. Their messages name fields and findings, and never repeat a value or a patient id.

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


# Errors in users' tables. They go to the analyst's terminal, so they may quote a cell.


class TableError(AminetError):
    """A table that cannot be read without guessing."""


def no_such(what: str, name: str, known: Iterable[str], *, where: object) -> TableError:
    known = list(known)
    if suggestions := similar(name, known):
        hint = f"Did you mean {' or '.join(map(repr, suggestions))}?"
    else:
        hint = f"It has {listed(known, 12)}."
    return TableError(f"{where}: no {what} {name!r}. {hint}")


def listed(names: Iterable[str | int], most: int = 6) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more if names else "none"
