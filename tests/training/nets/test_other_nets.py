import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from training.nets.ami_net import AmiNetPlus, Architecture, Explained
from training.nets.blocks import HalfDropout, OneViewPooling, SlotGate, cross_entropy, pool_bags
from training.nets.mi_nets import (
    AttentionNet,
    DeeplySupervisedMiNet,
    InstanceMiNet,
    MiNet,
    ResidualMiNet,
)

MI_NETS = (InstanceMiNet, MiNet, DeeplySupervisedMiNet, ResidualMiNet)
# The instances 1 and 3, and a slot of padding.
BAG = torch.tensor([[[1.0], [3.0], [99.0]]]), torch.tensor([[True, True, False]])


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def with_weights(network, weight):
    for name, parameter in network.named_parameters():
        parameter.data.fill_(0 if name.endswith("bias") else weight)
    return network.eval()


def ami(outputs, **changes):
    sizes = {"width": 4, "heads": 2, "layers": (4, 3), "gate": 3}
    return AmiNetPlus(Architecture(embedding_spread=0, **sizes | changes), outputs)


@pytest.mark.parametrize(
    ("how", "expected"),
    [("max", 3), ("mean", 2), ("lse", math.log((math.exp(4) + math.exp(12)) / 2) / 4)],
)
def test_bag_pooling_by_hand(how, expected):
    pooled = pool_bags(torch.tensor([[1.0], [3.0], [500.0]]), torch.tensor([2, 1]), how)
    assert pooled.flatten().tolist() == pytest.approx([expected, 500])


# With every weight a half, the layers give (0.5, 1.5) and then (0.25, 0.75).
@pytest.mark.parametrize(
    ("family", "pooling", "levels"),
    [
        (MiNet, "max", [0.375]),
        (MiNet, "mean", [0.25]),
        (DeeplySupervisedMiNet, "max", [0.75, 0.375]),
        (ResidualMiNet, "max", [(1.5 + 0.75) / 2]),
        (ResidualMiNet, "mean", [(1 + 0.5) / 2]),
    ],
)
def test_embedded_space_networks_by_hand(family, pooling, levels):
    network = with_weights(family((1, 1, 1), 1, pooling), 0.5)
    assert network(*BAG).flatten().tolist() == pytest.approx(levels)


def test_the_instance_network_pools_probabilities_not_scores():
    network = with_weights(InstanceMiNet((1, 1), 1, "mean"), 1)
    assert network(*BAG).sigmoid().item() == pytest.approx((sigmoid(1) + sigmoid(3)) / 2)


@pytest.mark.parametrize("gated", [False, True])
def test_attention_networks_by_hand(gated):
    one, three = (math.exp(math.tanh(x) * (sigmoid(x) if gated else 1)) for x in (1, 3))
    network = with_weights(AttentionNet((1, 1), 1, gated=gated), 1)
    assert network(*BAG).item() == pytest.approx((one + 3 * three) / (one + three))


@pytest.mark.parametrize(("view", "expected"), [("max", 3), ("sum", 4), ("attention", 2)])
def test_single_views_by_hand(view, expected):
    pool = with_weights(OneViewPooling(2, view), 1)
    assert pool(torch.tensor([[[1.0, 3.0]]])).item() == pytest.approx(expected)


def test_ami_net_by_hand():
    network = with_weights(ami(1, width=1, heads=0, layers=(1, 2), gate=1, pooling="sum"), 1)
    one, three = (math.exp(math.tanh(2 * x) * sigmoid(2 * x)) for x in (1, 3))
    assert network(*BAG).logits.item() == pytest.approx((2 * one + 6 * three) / (one + three))


def test_the_published_gate_by_hand():
    gate = with_weights(SlotGate(4, 1), 1)
    gate.weigh.data = torch.tensor([1.0, 2, 3, 4])
    first = sigmoid(-math.tanh(4) * sigmoid(4))
    assert gate(*BAG).flatten().tolist() == pytest.approx([first, 1 - first, 0])


def test_cross_entropy_by_hand():
    loss = cross_entropy(torch.tensor([[2.0], [2.0]]), torch.tensor([1, 0]))
    assert loss.item() == pytest.approx(-math.log(sigmoid(2) * sigmoid(-2)) / 2)


BUILDERS = [
    *(
        lambda outputs, f=family, p=pooling: f((4, 5, 5), outputs, p)
        for family in MI_NETS
        for pooling in ("max", "mean", "lse")
    ),
    *(lambda outputs, g=gated: AttentionNet((4, 5), outputs, gated=g) for gated in (False, True)),
    *(lambda outputs, v=view: ami(outputs, pooling=v) for view in ("sum", "max", "attention")),
    lambda outputs: ami(outputs, heads=0),
]


def first_bags_logits(network, instances, mask):
    output = network(instances, mask)
    return output.logits[0] if isinstance(output, Explained) else output[:, 0]


@pytest.mark.parametrize("build", BUILDERS)
@given(size=st.integers(1, 6), padding=st.integers(0, 4), outputs=st.sampled_from([1, 3]))
def test_order_padding_and_other_bags_change_nothing(build, size, padding, outputs):
    torch.manual_seed(size)
    network, bag = build(outputs).eval(), torch.randn(1, size, 4)
    batch, mask = 9 * torch.randn(2, size + padding, 4), torch.ones(2, size + padding, dtype=bool)
    batch[0, :size], mask[0, size:] = bag[0, torch.randperm(size)], False
    torch.testing.assert_close(
        first_bags_logits(network, batch, mask),
        first_bags_logits(network, bag, mask[:1, :size]),
        atol=1e-5,
        rtol=1e-4,
    )


def test_the_published_gate_ignores_padding_but_not_order():
    torch.manual_seed(0)
    network, bag = ami(1, slots=5).eval(), torch.randn(1, 5, 4)
    mask = torch.arange(5)[None] < 3
    alone = network(bag[:, :3], mask[:, :3]).logits.item()
    assert network(bag, mask).logits.item() == pytest.approx(alone, abs=1e-6)
    assert network(bag[:, :3].flip(1), mask[:, :3]).logits.item() != pytest.approx(alone, abs=1e-5)


def test_dropout_drops_half_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = HalfDropout()(torch.ones(4000, 64))
    assert set(dropped.unique().tolist()) == {0, 2}
    assert dropped.mean(dim=0).tolist() == pytest.approx([1] * 64, abs=0.07)
