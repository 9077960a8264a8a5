"""A trained network as a model version."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Vocabulary
from aminet.model.manifest import Check, Manifest, Profile, Scoring, new_version
from aminet.model.network import Predictor
from aminet.model.scorer import ONNX_FILE, REPORT_FILE
from aminet.model.store import ModelStore
from training.cohort.cohort import Cohort
from training.pipeline.patterns import patterns_of
from training.report import html
from training.report.content import headline_figures

PROFILED_PATIENTS = 20_000


class Draft(NamedTuple):
    """A version that is not yet written."""

    manifest: Manifest
    onnx: bytes
    report: dict[str, Any]

    def publish(self, store: ModelStore, *, promote: bool, silent: bool = False) -> Path:
        manifest = self.manifest.model_copy(update={"performance": headline_figures(self.report)})
        files = {ONNX_FILE: self.onnx, REPORT_FILE: html.render(self.report).encode()}
        return store.publish(manifest, files, promote=promote, silent=silent)


def new_manifest(scoring: Scoring, onnx: bytes, cohort: Cohort, **fields: Any) -> Manifest:
    """`fields` name the model, and may replace what is otherwise measured here."""
    predictor = Predictor(scoring, onnx)
    request = made_up_request(scoring.vocabulary)
    example = Bags.of([predictor.encoder.encode(request).instances])
    measured = {
        **new_version(onnx + scoring.model_dump_json().encode()),
        "onnx_sha256": hashlib.sha256(onnx).hexdigest(),
        "check": Check(request=request, probability=predictor.score(example).probability[0]),
        "profile": profile_of(predictor, cohort),
    }
    if "patterns" not in fields:
        bags = cohort.table.encode(predictor.encoder).bags
        measured["patterns"] = patterns_of(predictor, bags, cohort.table.patients)
    parts = {name: getattr(scoring, name) for name in Scoring.model_fields}
    return Manifest(**parts | measured | fields)


def made_up_request(vocabulary: Vocabulary) -> dict[str, Any]:
    """The commonest symptoms, and the commonest of each value."""
    request: dict[str, Any] = {"symptoms": [], "absent": [], "values": {}}
    for finding in sorted(vocabulary.findings, key=lambda f: -sum(f.shares))[:200]:
        commonest = int(np.argmax(finding.shares))
        if finding.kind != "symptom":
            request["values"][finding.name] = (finding.categories or finding.knots)[commonest]
        elif len(request["symptoms"] + request["absent"]) < 3:
            is_present = finding.states[commonest] == "present"
            request["symptoms" if is_present else "absent"].append(finding.name)
    return request


def profile_of(predictor: Predictor, cohort: Cohort) -> Profile:
    bags = cohort.table.encode(predictor.encoder).bags
    own = bags.without_denials(predictor.scoring.vocabulary)
    sizes, counts = np.unique(own.sizes, return_counts=True)
    sample = bags[:: -(-len(bags) // PROFILED_PATIENTS)]
    deciles = np.quantile(predictor.score(sample).probability, np.arange(1, 10) / 10)
    return Profile(
        patients=cohort.patients,
        records=len(cohort),
        bag_size=(int(sizes[0]), int(sizes[-1])),
        bag_size_shares=dict(zip(sizes.tolist(), (counts / len(bags)).round(7), strict=True)),
        probability_deciles=deciles.round(7).tolist(),
    )
