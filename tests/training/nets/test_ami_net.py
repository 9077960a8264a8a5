import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aminet.errors import ModelError
from aminet.findings.bags import Bags
from training.nets.ami_net import Architecture, FindingsNet, SummingNet
from training.nets.blocks import (
    FindingEmbedding,
    GatedAttention,
    SelfAdaptivePooling,
    SelfAttention,
    focal_loss,
)
from training.nets.fused import Fused
from training.pipeline.learn import check_parity, export
from training.recipes.distillation import DeepSets


def network(outputs=1, seed=0, kind=SummingNet):
    torch.manual_seed(seed)
    shape = Architecture(width=8, heads=2, layers=(8, 4), gate=4, embedding_spread=1)
    net = kind(shape, tokens=20, outputs=outputs)
    for parameter in net.parameters():  # Those that start at 0 would hide faults.
        parameter.data += 0.2 * torch.randn_like(parameter)
    return net


def test_a_number_is_embedded_between_its_knots():
    embed = FindingEmbedding(3, 1, spread=1)
    embed.rows.data = torch.tensor([[0.0], [10], [30], [0]])
    assert embed(torch.tensor([[1, 2]]), torch.tensor([[0.25, 0]])).flatten().tolist() == [15, 30]


def test_self_attention_equals_torchs_own():
    ours, theirs = SelfAttention(8, 2), torch.nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight, theirs.in_proj_bias = ours.project.weight, ours.project.bias
    theirs.out_proj = ours.merge
    x, mask = torch.randn(2, 3, 8), torch.tensor([[True, True, False], [True] * 3])
    expected = torch.layer_norm(x + theirs(x, x, x, key_padding_mask=~mask)[0], [8])
    torch.testing.assert_close(ours(x, mask), expected)


def test_self_adaptive_pooling_by_hand():
    pool = SelfAdaptivePooling(2)
    pool.mix.weight.data, pool.mix.bias.data = torch.tensor([[1.0, 10, 100, 1000]]), torch.zeros(1)
    expected = 3 + 10 * 2 + 100 * 4 + 1000 * math.log(math.e + math.e**3)
    assert pool(torch.tensor([[[1.0, 3.0]]])).item() == pytest.approx(expected)


def test_gated_attention_by_hand():
    attend = GatedAttention(1, 1)
    for parameter in attend.parameters():
        parameter.data.fill_(1 if parameter.ndim == 2 else 0)
    odds = math.exp(math.tanh(1) / (1 + math.exp(-1)))
    weights = attend(torch.tensor([[[1.0], [0], [9]]]), torch.tensor([[True, True, False]]))
    assert weights[0].tolist() == pytest.approx([odds / (odds + 1), 1 / (odds + 1), 0])


def test_focal_loss_weighs_events_by_three_quarters():
    logit = torch.tensor([[math.log(4)]])  # A risk of 0.8.
    event, none = (focal_loss(logit, torch.tensor([label])).item() for label in (1, 0))
    assert event == pytest.approx(-0.75 * 0.2**2 * math.log(0.8), rel=1e-5)
    assert none == pytest.approx(-0.25 * 0.8**2 * math.log(0.2), rel=1e-5)


@pytest.mark.parametrize("kind", [FindingsNet, SummingNet])
@given(st.lists(st.integers(1, 19), min_size=1, max_size=9), st.randoms(), st.sampled_from([1, 3]))
def test_order_and_padding_change_nothing(kind, tokens, random, outputs):
    net, shuffled = network(outputs, kind=kind), random.sample(tokens, len(tokens))
    padded = np.array([[*shuffled, 0, 0]])
    with torch.no_grad():
        plain = net.run(Bags(np.array([tokens]), np.zeros((1, len(tokens)), np.float32)))
        other = net.run(Bags(padded, np.zeros(padded.shape, np.float32)))
    torch.testing.assert_close(plain.logits, other.logits, atol=1e-5, rtol=1e-5)
    assert other.attention.sum().item() == pytest.approx(1, abs=1e-6)
    assert not other.contributions[0, -2:].any()


def test_an_empty_bag_gives_the_bias_and_no_nan():
    net = network(3)
    assert torch.equal(net.run(Bags.of([[]])).logits[0], net.body.bias)


@given(st.lists(st.integers(1, 19), min_size=1, max_size=9), st.sampled_from([1, 3]))
def test_the_contributions_of_deep_sets_add_up_to_its_logit(tokens, outputs):
    net, padded = DeepSets(tokens=20, outputs=outputs), torch.tensor([[*tokens, 0]])
    for parameter in net.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    parts = net.contributions(padded, torch.zeros(padded.shape))[0]
    interactions = net.of_sum(net.codes.rows[tokens].sum(dim=0)) - net.of_nothing()
    whole = net.main.rows[tokens].sum(dim=0) + interactions
    torch.testing.assert_close(parts.sum(dim=0), whole, atol=1e-4, rtol=1e-4)


def test_export_fails_unless_onnx_agrees():
    with pytest.raises(ModelError, match="disagree"):
        check_parity(network(seed=1), export(network(seed=2)))


def test_export_catches_a_frozen_length(monkeypatch):
    class Frozen(Fused):
        def forward(self, tokens, fractions):
            explained, length = super().forward(tokens, fractions), tokens.shape[1]
            return explained._replace(logits=explained.logits + length - int(length))

    monkeypatch.setattr("training.pipeline.learn.Fused", Frozen)
    with pytest.raises(ModelError, match="disagree"):
        export(network())
