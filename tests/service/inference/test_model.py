import math
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cohorts import PATIENT
from training.synthetic import SYMPTOMS

patients = st.fixed_dictionaries(
    {
        "symptoms": st.lists(st.sampled_from(list(SYMPTOMS)), min_size=1, unique=True),
        "values": st.dictionaries(st.sampled_from(["age", "sodium"]), st.floats(0, 200)),
    }
)


@given(patients)
def test_the_explanation_adds_up(trial, patient):
    answer = trial.predict(**patient)
    logit = answer["baseline_logit"] + sum(f["contribution"] for f in answer["findings"])
    attention = [finding["attention"] for finding in answer["findings"]]
    assert 1 / (1 + math.exp(-logit)) == pytest.approx(answer["probability"], abs=1e-12)
    assert sum(attention) == pytest.approx(1, abs=1e-12)
    assert attention == sorted(attention, reverse=True)
    assert answer["flagged"] == (answer["probability"] >= answer["threshold"])


@given(st.lists(patients, min_size=2, max_size=6), st.randoms())
def test_order_and_neighbours_change_nothing(trial, many, random):
    together = trial.explain([trial.encoder.encode(patient) for patient in many])
    for patient, answer in zip(many, together, strict=True):
        random.shuffle(patient["symptoms"])
        alone = trial.predict(**patient)
        assert alone["probability"] == pytest.approx(answer["probability"], abs=1e-5)


def test_an_effect_is_the_change_without_that_finding(trial):
    symptoms = ["missed doses", "family support", "rash"]
    answer = trial.predict(symptoms=symptoms, effects=True)
    for finding in answer["findings"]:
        without = trial.predict(symptoms=[s for s in symptoms if s != finding["name"]])
        change = answer["probability"] - without["probability"]
        assert finding["effect"] == pytest.approx(change, abs=1e-5)


def test_the_only_finding_is_measured_against_the_baseline(trial):
    answer = trial.predict(symptoms=["insomnia"], effects=True)
    baseline = 1 / (1 + math.exp(-answer["baseline_logit"]))
    assert answer["findings"][0]["effect"] == pytest.approx(answer["probability"] - baseline)


def test_several_classes_are_explained_for_the_likeliest(diagnosis):
    answer = diagnosis.predict(symptoms=["headache", "aura"], absent=["fever"], effects=True)
    logs = np.log(list(answer["probabilities"].values()))
    total = answer["baseline_logit"] + sum(f["contribution"] for f in answer["findings"])
    assert (answer["target"], answer["threshold"], answer["flagged"]) == ("migraine", None, None)
    assert answer["probability"] == max(answer["probabilities"].values())
    assert sum(answer["probabilities"].values()) == pytest.approx(1)
    assert total == pytest.approx(logs.max() - logs.mean(), abs=1e-9)
    effect = next(f["effect"] for f in answer["findings"] if f["name"] == "aura")
    without = diagnosis.predict(symptoms=["headache"], absent=["fever"])["probabilities"]
    assert effect == pytest.approx(answer["probability"] - without["migraine"], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"values": {"sex": "male", "admissions": 1}}, [("missing_value", "age")]),
        ({"values": PATIENT["values"] | {"sodium": 3.2}}, [("value_out_of_range", "sodium")]),
        ({"symptoms": list(SYMPTOMS)}, [("bag_size_out_of_range", None)]),
        ({"symptoms": ["gout", "mumps"]}, [("many_unknown", None)]),
    ],
)
def test_warnings(trial, change, expected):
    warnings = trial.predict(**PATIENT | change)["warnings"]
    assert [(warning["code"], warning.get("finding")) for warning in warnings] == expected


@pytest.mark.parametrize("module", ["service.app", "training.pipeline.learn"])
def test_telemetry_is_off_before_onnxruntime_is_imported(module):
    program = f"""
import os, sys
seen = []
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
        print(seen[0], flush=True)
        os._exit(0)
sys.addaudithook(watch)
import {module}
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"1\n"


def test_onnxruntime_takes_one_thread_and_does_not_spin(trial):
    options = trial.predictor.network._session.get_session_options()
    assert options.intra_op_num_threads == 1
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
