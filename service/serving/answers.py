"""Answers as they are sent, and as a retry gets them again."""

from typing import Any, NamedTuple

import orjson

from service.db.log import Replay, Retry, StoredResult, read_response
from service.errors import RefusalError
from service.inference.prediction import SentPrediction
from service.parsing.dates import iso_time


class Serialised(NamedTuple):
    prediction: SentPrediction
    text: str  # Its JSON, which is both sent and logged.


Answered = Serialised | RefusalError


def kept_for_retries(answered: Answered) -> StoredResult:
    if isinstance(answered, Serialised):
        return answered.prediction["id"]
    return {"code": answered.code, "message": str(answered), **answered.details}


def replayed(replay: Replay, retry: Retry | None) -> list[Answered]:
    if retry is None or replay.request_sha256 != retry.request_sha256:
        raise RefusalError(
            "idempotency_key_reused", "This Idempotency-Key was used with another request."
        )
    return list(map(from_log, replay.results))


def from_log(result: StoredResult) -> Answered:
    return _logged(result) if isinstance(result, str) else RefusalError(**result)


def rounded(answer: Serialised) -> Serialised:
    """With its findings' weights to six decimals. Further digits would be half of a packed row."""
    for finding in answer.prediction["findings"]:
        finding["attention"] = round(finding["attention"], 6)
        finding["contribution"] = round(finding["contribution"], 6)
    text = orjson.dumps(answer.prediction, option=orjson.OPT_UTC_Z).decode()
    return Serialised(answer.prediction, text)


def withheld(answer: SentPrediction) -> dict[str, Any]:
    """For a caller who may not see a silent model's risks. The order of `findings` is one too."""
    hidden = ["probability", "interval", "differential", "risks", "flagged", "questions"]
    if "probabilities" in answer:  # The last two are the likeliest class's own.
        hidden += ["probabilities", "target", "base_rate", "baseline_logit"]
    findings = [
        each | {key: None for key in ("attention", "contribution", "effect") if key in each}
        for each in sorted(map(dict, answer["findings"]), key=lambda each: str(each["name"]))
    ]
    return {**answer, **dict.fromkeys(hidden), "findings": findings, "silent": True}


def _logged(text: str) -> Serialised:
    sent: Any = read_response(text)
    text = orjson.dumps(sent).decode()
    return Serialised(sent | {"created_at": iso_time(sent["created_at"])}, text)
