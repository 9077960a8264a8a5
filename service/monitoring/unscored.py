"""Each cause of a patient getting no risk: in plain words, what to do, and how much is an alarm."""

from datetime import timedelta
from enum import Enum
from typing import NamedTuple

from service.db.refusals import KEPT
from service.errors import RefusalError

HOUR = timedelta(hours=1)


class Limit(NamedTuple):
    """It is passed by at least `fewest` refusals that are over `share` of a window's patients."""

    window: timedelta
    fewest: int
    share: float


class Tolerance(Enum):
    """The hour shows a sudden fault under heavy traffic, and the day a night's batch."""

    BLOCKED = (Limit(HOUR, 1, 0), Limit(KEPT, 1, 0.2))  # It will not pass by itself.
    BUSY = (Limit(HOUR, 5, 0.01), Limit(KEPT, 5, 0.2))  # A retry may have been answered.
    BAD_REQUEST = (Limit(HOUR, 5, 0.2), Limit(KEPT, 5, 0.2))
    WRONG_KEY = (Limit(HOUR, 5, 0.2), Limit(KEPT, 20, 0.5))
    STRANGER = (Limit(HOUR, 20, 0.2),)  # Anyone can send these, so they are soon forgotten.
    OUT_OF_SCOPE = ()  # No risk was due.


class Explanation(NamedTuple):
    tolerance: Tolerance
    why: str
    action: str


_AGAIN = "Have these patients sent again."
_ASK = "Ask whoever sends them what has changed. Each answer names the fault."
_SPLIT = "Have the caller send less at a time"
_NETWORK = "Check the network, and the caller's timeout."
_MAKE_A_KEY = "If the caller is yours, give it a key with aminet keys add."
_CAUSES = {
    Tolerance.BLOCKED: {
        "database_unavailable": (
            "The database could not record the prediction",
            f"Check that it is running, takes writes and has disk space. {_AGAIN}",
        ),
        "model_unavailable": (
            "The model could not be loaded",
            f"Read why in the log, and copy the version again or roll back. {_AGAIN}",
        ),
        "internal_error": (
            "The service or the model failed",
            "Look for request_failed in the log. If it began with a promotion, roll back.",
        ),
        "unauthorized.revoked": (
            "The caller's key was revoked",
            "Give it a new key, or have it stop.",
        ),
        "issuer_unavailable": (
            "Sign-ins could not be checked",
            "Look for issuer_unavailable in the log, and check that the issuer can be reached.",
        ),
        "forbidden": (
            "The caller lacks the scope to ask",
            "Give it the scope predict, and outcomes too for a run. The log names the request.",
        ),
        "batch_too_large": ("The batch was too large", f"{_SPLIT}, or raise AMINET_MAX_BATCH."),
        "body_too_large": (
            "The request was too large to read",
            f"{_SPLIT}, or raise AMINET_MAX_BODY_BYTES.",
        ),
    },
    Tolerance.BUSY: {
        "rate_limited": (
            "The caller went over its rate limit",
            "Have it slow down or send batches, or raise its limit.",
        ),
        "overloaded": ("The service was overloaded", "Add workers or replicas."),
        "too_much_work": ("The request was too much work", f"{_SPLIT}."),
        "caller_left": ("The caller stopped waiting", "Add workers, or lengthen its timeout."),
        "body_timeout": ("The upload took too long", _NETWORK),
        "body_incomplete": ("The upload was cut short", _NETWORK),
    },
    Tolerance.BAD_REQUEST: {
        "unauthorized.expired": (
            "The caller's sign-in had expired",
            "Have it renew its token in time, and check both clocks.",
        ),
        "model_not_found": (
            "No such model is served",
            "Correct the name, or restore the model.",
        ),
        "model_required": ("No model was named", "Name one, or set AMINET_DEFAULT_MODEL."),
        "version_not_found": ("The model has no such version", "Have the caller name none."),
        "no_known_findings": (
            "The record held nothing that the model knows",
            "Compare the names and codes that are sent with the model's vocabulary.",
        ),
        "prefetch_incomplete": (
            "The EHR did not send all of the record",
            "Have it fill every prefetch query, or list its server in AMINET_FHIR_SERVERS.",
        ),
        "incomplete_record": ("The record was incomplete", "Have the caller send every page."),
        "no_patient": ("The record named no patient", _ASK),
        "mixed_patients": ("The record mixed several patients", _ASK),
        "unreadable_value": ("A value could not be read", _ASK),
        "doubtful_findings": (
            "The answer hung on a name that the model does not know",
            "Have the caller correct it, or add an alias. Each answer has suggestions.",
        ),
        "implausible_value": (
            "A number was impossible, or seemed to be in another unit",
            "Have the caller send each number with its unit. Each answer names the finding.",
        ),
        "conflicting_findings": ("Findings contradicted each other", _ASK),
        "too_many_findings": ("There were too many findings", _ASK),
        "invalid_json": ("The request was not JSON", _ASK),
        "invalid_request": ("The request was malformed", _ASK),
        "idempotency_key_reused": ("An Idempotency-Key was used for another request", _ASK),
    },
    Tolerance.WRONG_KEY: {
        "unauthorized.unknown": ("The caller's key is not known here", _MAKE_A_KEY),
        "unauthorized.invalid": (
            "The caller's token was refused",
            "If the caller is yours, its answer names the fault, such as the issuer or audience.",
        ),
    },
    Tolerance.STRANGER: {
        "unauthorized": ("The caller sent no valid key or token", _MAKE_A_KEY),
        "forbidden.cross_site": (
            "A page on another site tried to act for someone who is signed in",
            "If it is a CDS client of yours, list it in AMINET_CDS_ORIGINS.",
        ),
        "loopback_only": ("Another machine called, and the service has no keys", _MAKE_A_KEY),
        "host_not_allowed": ("The call came by an unknown host name, with no key", _MAKE_A_KEY),
    },
    Tolerance.OUT_OF_SCOPE: {
        "deceased": ("The patient has died", "Nothing: no risk is due."),
        "erased": ("The patient was erased", "Nothing: no risk is due."),
        "purged": ("The prediction is older than the log keeps", "Nothing: no risk is due."),
    },
}
_EXPLANATIONS = {
    cause: Explanation(tolerance, *words)
    for tolerance, causes in _CAUSES.items()
    for cause, words in causes.items()
}


def cause_of(refusal: RefusalError) -> str:
    """Its code and, after a dot, any `reason` that is explained apart."""
    detailed = f"{refusal.code}.{refusal.details.get('reason')}"
    return detailed if detailed in _EXPLANATIONS else refusal.code


def explain(cause: str) -> Explanation:
    unknown = Explanation(Tolerance.BAD_REQUEST, f"The request was refused as {cause}", _ASK)
    return _EXPLANATIONS.get(cause, unknown)
