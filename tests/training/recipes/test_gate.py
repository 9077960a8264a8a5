"""The paper's blocks do the work in the network that the default recipe exports."""

from pathlib import Path

import numpy as np
import pytest
import torch

from aminet.findings.bags import Bags
from aminet.model.runtime import OnnxNetwork
from benchmarks.accuracy import without
from service import load_model
from tests.support.cohorts import PATIENT, read, write_csv
from training.options import FitOptions
from training.pipeline.learn import export, training_set
from training.recipes import default
from training.runtime.progress import Progress
from training.runtime.torch_state import training_state

RELEASES = Path(__file__).parents[2] / "release"


@pytest.fixture(scope="module")
def interacting(tmp_path_factory):
    """A network, and bags in which `sign a` matters only beside `sign b`."""
    random, names = np.random.default_rng(0), [f"sign {letter}" for letter in "abcdef"]
    has = random.random((1500, len(names))) < 0.5
    events = random.random(1500) < np.where(has[:, 0] & has[:, 1], 0.8, 0.1 + 0.1 * has[:, 2])
    rows = [
        dict(zip([*names, "relapse"], row, strict=True))
        for row in np.where(np.c_[has, events], "yes", "no")
    ]
    cohort = read(write_csv(tmp_path_factory.mktemp("gate") / "t.csv", rows))
    with training_state(0):
        trained = default.train(training_set(cohort, FitOptions(steps=400), Progress(), 1))
    return trained.network, cohort.bags[has.all(axis=1) | (has[:, 0] & has[:, 2])], cohort


def explained(network, cohort):
    """For `sign c` with both `sign a` and `sign b`, with each of them, and with neither."""
    tokens = np.take(cohort.vocabulary.first_tokens, [0, 1, 2, 0, 2, 1, 2, 2])
    return OnnxNetwork(export(network))(Bags.from_flat(np.array([3, 2, 2, 1]), tokens, np.zeros(8)))


def interaction(network, cohort):
    """What the two signs add to the logit together, beyond what each adds alone."""
    return float(explained(network, cohort).logits[:, 0] @ [1, -1, -1, 1])


def test_findings_interact_only_through_self_attention(interacting):
    network, _, cohort = interacting
    assert interaction(network, cohort) > 1.5
    assert interaction(without("self-attention", network), cohort) == pytest.approx(0, abs=1e-4)


def test_the_gate_opens_for_a_finding_when_it_matters(interacting):
    network, _, cohort = interacting

    def rise(each):
        """Of the attention on `sign a` over that on `sign c`, once `sign b` is there."""
        together, apart = explained(each, cohort).attention[:2]
        return (together[0] / together[2]) / (apart[0] / apart[1])

    assert rise(network) > 1.5
    assert rise(without("gate", network)) == pytest.approx(1, abs=1e-3)


def test_the_network_fits_worse_with_a_constant_gate(interacting):
    network, _, cohort = interacting

    def loss(each):
        logits = OnnxNetwork(export(each))(cohort.bags).logits[:, 0]
        return np.logaddexp(0, np.where(cohort.y, -logits, logits)).mean()

    assert loss(without("gate", network)) > loss(network) + 0.002


def test_attention_is_the_gates_weight_and_not_a_contributions_share(interacting):
    network, bags, _ = interacting
    served, fixed = (OnnxNetwork(export(n))(bags) for n in (network, without("gate", network)))
    assert np.abs(served.attention - fixed.attention).max() > 0.1
    with torch.no_grad():
        for weights in network.body.pool.parameters():
            weights.neg_()
    repooled = OnnxNetwork(export(network))(bags)
    with torch.no_grad():
        for weights in network.body.pool.parameters():
            weights.neg_()
    assert np.abs(repooled.contributions - served.contributions).max() > 0.05
    assert repooled.attention == pytest.approx(served.attention)


@pytest.mark.parametrize(
    ("release", "kind"), [("50e495a", "gated"), ("74d1f34", "contribution_share")]
)
def test_each_version_says_what_its_attention_is(release, kind, trial, server):
    old = load_model("binary", models_dir=RELEASES / release / "models")
    assert old.predict(**PATIENT)["attention_kind"] == kind
    assert server.predict().json()["attention_kind"] == "gated"
    assert server.get("/models/trial").json()["attention_kind"] == "gated"
