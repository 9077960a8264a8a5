"""A model version, loaded and checked, that answers for patients."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Never, Self, cast, get_args

import numpy as np

from aminet.arrays import Array
from aminet.errors import ModelError, RefusalError
from aminet.findings.bags import Bags
from aminet.findings.encoder import Bag, Value
from aminet.findings.prediction import Caution, OnUnknown, Prediction, ScoredFinding
from aminet.model import checks
from aminet.model.checks import InputChecks
from aminet.model.manifest import Manifest
from aminet.model.network import Predictor, Scores
from aminet.model.questions import MOST_QUESTIONS, Asking, Questioner
from aminet.text import normalise

ONNX_FILE, MANIFEST_FILE, REPORT_FILE = "model.onnx", "manifest.json", "report.html"
CHECK_TOLERANCE = 1e-4
IGNORE = 'send "unknown": "ignore"'
ONE_PATIENT = (
    "A call scores one patient, not a DataFrame: pass a row as `values=frame.iloc[0]`, or a "
    "history as `events=frame.to_dict('records')`. For a table, run training.score."
)


def read_manifest(folder: Path) -> Manifest:
    try:
        return Manifest.model_validate_json((folder / MANIFEST_FILE).read_bytes())
    except OSError as error:
        raise ModelError(f"{folder}: cannot read {MANIFEST_FILE}: {error.strerror}.") from None
    except ValueError:
        raise ModelError(
            f"{folder}: {MANIFEST_FILE} is damaged, or was written by a later release."
        ) from None


class Scored(NamedTuple):
    """Many bags' answers. The JSON of a prediction and the rows of a file are views of this."""

    scores: Scores
    flagged: Array | None  # (bag,)
    intervals: Array | None  # (bag, 2)


class Model:
    def __init__(self, folder: Path, manifest: Manifest, onnx: bytes) -> None:
        self.folder = folder
        self.manifest = manifest
        self.is_silent = False  # Its model's, when it was loaded. The service keeps its own watch.
        self.network_bytes = len(onnx)
        self.predictor = Predictor(manifest, onnx)
        self.encoder = self.predictor.encoder
        self.warnings = InputChecks(manifest)
        patterns = None if manifest.vocabulary.denials == "as-recorded" else manifest.patterns
        self.questioner = Questioner(self.predictor, patterns) if patterns else None
        self.known_findings = len(manifest.vocabulary.findings)
        find = self.encoder.finding
        self.knows = lru_cache(8192)(lambda name: find(name) is not None)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a version, and prove that it still gives the answer it gave at export."""
        manifest = read_manifest(folder)
        try:
            onnx = (folder / ONNX_FILE).read_bytes()
        except OSError as error:
            raise ModelError(f"{folder}: cannot read {ONNX_FILE}: {error.strerror}.") from None
        if hashlib.sha256(onnx).hexdigest() != manifest.onnx_sha256:
            raise ModelError(f"{folder}: {ONNX_FILE} is damaged or half copied (wrong checksum).")
        try:
            model = cls(folder, manifest, onnx)
            probability = model.predict(**manifest.check.request)["probability"]
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            cause = error.code if isinstance(error, RefusalError) else type(error).__name__
            raise ModelError(f"{folder}: the network does not run ({cause}).") from None
        if not abs(probability - manifest.check.probability) <= CHECK_TOLERANCE:
            raise ModelError(f"{folder}: the model no longer gives the answer it gave at export.")
        return model

    def predict(
        self,
        *unnamed: Never,
        symptoms: Sequence[str] = (),
        absent: Sequence[str] = (),
        values: Mapping[str, Value] | None = None,
        events: Iterable[Mapping[str, Any]] | None = None,
        as_of: datetime | date | str | None = None,
        effects: bool = False,
        questions: int | None = None,
        skip: Sequence[str] = (),
        unknown: OnUnknown = "check",
    ) -> Prediction:
        """What `POST /predict` answers, less its `id` and `created_at`. Nothing is logged.

        `values` may be a pandas Series, in which NaN and NA mean not recorded. They mean the
        same in `events`, which are summarised as of `as_of`, by default now. If an unknown name
        looks like one that would change the answer, there is none, unless `unknown` is "ignore".
        With `questions` and no known finding, there are only questions, and every risk is None.
        """
        if unnamed:
            raise TypeError(f"predict takes only keywords, such as `values`. {ONE_PATIENT}")
        given = {"symptoms": symptoms, "absent": absent, "values": values, "events": events}
        for name, argument in given.items():
            if hasattr(type(argument), "columns"):
                raise RefusalError("invalid_request", f"`{name}` is a data frame. {ONE_PATIENT}")
        if any(isinstance(names, str) for names in (symptoms, absent, skip)):
            raise TypeError("symptoms, absent and skip are lists of names.")
        if questions not in (None, *range(MOST_QUESTIONS + 1)):
            message = f"`questions` is a whole number from 0 to {MOST_QUESTIONS}."
            raise RefusalError("invalid_request", message)
        if unknown not in get_args(OnUnknown):
            raise RefusalError("invalid_request", '`unknown` is "check" or "ignore".')
        row = {} if values is None else {str(k): _plain(value) for k, value in values.items()}
        request: dict[str, Any] = {
            "symptoms": list(symptoms),
            "absent": list(absent),
            "values": row,
        }
        if events is not None:
            sent = [_plain_event(event) for event in events]
            now = datetime.now(UTC) if as_of is None else as_of
            request |= {"events": sent, "as_of": str(now)}
        try:
            bag = self.encoder.encode(request, is_record=False)
        except RefusalError as unscored:
            if first := self.first_questions(unscored, questions, skip):
                return cast(Prediction, first)
            raise
        if unknown == "check" and (refusal := self.doubts([bag])[0]):
            raise refusal
        return self.explain([bag], effects=effects, askings=[self.asking(questions, skip)])[0]

    def first_questions(
        self, refusal: RefusalError, questions: int | None, skip: Sequence[str] | None
    ) -> dict[str, Any] | None:
        """What takes a refusal's place where a consultation has nothing to start from."""
        unknown = refusal.details.get("unknown", [])
        asking = self.asking(questions, [*(skip or ()), *(each["name"] for each in unknown)])
        if refusal.code != "no_known_findings" or not asking:
            return None
        return dict.fromkeys(Prediction.__annotations__) | {
            "model": self.manifest.name,
            "version": self.manifest.version,
            "findings": [],
            "unknown": unknown,
            "warnings": [Caution(code=refusal.code, message=f"There is no risk yet. {refusal}")],
            "questions": self.questioner and self.questioner.first(asking),
            "silent": self.is_silent,
        }

    def doubts(self, bags: Sequence[Bag], way_past: str = IGNORE) -> list[RefusalError | None]:
        """A refusal for each bag whose answer hangs on what was not read."""
        patients = [(bag.instances, checks.guesses_in(self.encoder, bag)) for bag in bags]
        return [
            checks.doubtful_findings(telling, way_past, bag.unknown) if telling else None
            for bag, telling in zip(bags, checks.hang_on(self.predictor, patients), strict=True)
        ]

    def asking(self, questions: int | None, skip: Sequence[str] | None) -> Asking | None:
        """None unless questions are wanted."""
        if not questions:
            return None
        found = filter(None, map(self.encoder.finding, skip or ()))
        return Asking(int(questions), frozenset(normalise(finding.name) for finding in found))

    def score(self, bags: Bags) -> Scored:
        """Every way in ends here: a request, a batch, a file and a run."""
        threshold, uncertainty = self.manifest.threshold, self.manifest.uncertainty
        scores = self.predictor.score(bags)
        flagged = None if threshold is None else scores.probability >= threshold
        intervals = uncertainty.intervals(bags, scores.probability) if uncertainty else None
        return Scored(scores, flagged, intervals)

    def explain(
        self, bags: Sequence[Bag], *, effects: bool = False, askings: Sequence[Asking | None] = ()
    ) -> list[Prediction]:
        manifest, target, threshold = self.manifest, self.manifest.target, self.manifest.threshold
        padded = Bags.of([bag.instances for bag in bags])
        scores, *more = self.score(padded)
        flagged, intervals = ([None] * len(bags) if own is None else own.tolist() for own in more)
        changes = self.predictor.effects(padded, scores).tolist() if effects else None
        predictions = []
        rows = zip(bags, *(array.tolist() for array in scores), strict=True)
        for row, (bag, every_output, output, probability, baseline, *slots) in enumerate(rows):
            prediction: Prediction = {
                "model": manifest.name,
                "version": manifest.version,
                "target": target.names[output],
                "probability": probability,
                "interval": intervals[row],
                "differential": None,
                "horizon_days": target.horizon_days,
                "risks": None,
                "threshold": threshold,
                "flagged": flagged[row],
                "base_rate": target.base_rates[output],
                "baseline_logit": baseline,
                "attention_kind": self.predictor.attention_kind,
                "findings": _findings(bag, slots[0], slots[1], changes[row] if changes else None),
                "unknown": bag.unknown,
                "warnings": self.warnings(bag, asks=bool(askings and askings[row])),
                "questions": None,
                "silent": self.is_silent,
            }
            target.complete(prediction, every_output)
            predictions.append(prediction)
        if self.questioner and any(askings):
            wanted = {
                row: (bags[row], asking, scores.probabilities[row].tolist())
                for row, asking in enumerate(askings)
                if asking
            }
            asked = self.questioner.ask(list(wanted.values()))
            for row, questions in zip(wanted, asked, strict=True):
                predictions[row]["questions"] = questions
        return predictions


def _plain(value: Any) -> Any:
    """A data frame's cell as JSON would have it."""
    if isinstance(value, np.ndarray | tuple):
        return list(value)
    return value if isinstance(value, str) or str(value) not in ("nan", "<NA>", "NaT") else None


def _plain_event(event: Any) -> Any:
    if not isinstance(event, Mapping):
        return event
    return {
        field: _plain(cell.item() if isinstance(cell, np.number | np.bool_) else cell)
        for field, cell in event.items()
    }


def _findings(
    bag: Bag, attention: list[float], contributions: list[float], effects: list[float] | None
) -> list[ScoredFinding]:
    findings = []
    for slot in sorted(range(len(bag.instances)), key=attention.__getitem__, reverse=True):
        _, _, name, state, value = bag.instances[slot]
        finding: ScoredFinding = {
            "name": name,
            "state": state,
            "attention": attention[slot],
            "contribution": contributions[slot],
        }
        if value is not None:
            finding["value"] = value
        if effects is not None:
            finding["effect"] = effects[slot]
        findings.append(finding)
    return findings
