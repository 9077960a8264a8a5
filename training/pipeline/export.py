"""From torch to ONNX, with proof that the two agree."""

import io
import warnings

import numpy as np
import torch

from service.errors import ModelError
from service.inference.encoding.encoder import MAX_BAG
from service.inference.findings.bags import Bags
from service.inference.network.runtime import OnnxNetwork
from training.nets.ami_net import Explained, FindingsNet

# Batch sizes and bag lengths, none of them the traced example's.
PARITY_SHAPES = ((1, 1), (1, 7), (5, 2), (33, 19), (3, 64), (1, MAX_BAG))
PARITY_TOLERANCE = 1e-4


def export(network: FindingsNet) -> bytes:
    network = network.cpu().eval()
    example = (torch.ones((2, 3), dtype=torch.int64), torch.zeros((2, 3)))
    by_slot = {0: "bag", 1: "slot"}
    axes = dict.fromkeys(("tokens", "fractions", "attention", "contributions"), by_slot)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # The tracing exporter: the newer one takes longer than training a small cohort, and writes
        # the source's paths into the file.
        torch.onnx.export(
            network,
            example,
            buffer,  # type: ignore[arg-type]
            input_names=["tokens", "fractions"],
            output_names=list(Explained._fields),
            dynamic_axes=axes | {"logits": {0: "bag"}},
            opset_version=18,
            dynamo=False,
            external_data=False,
        )
    check_parity(network, buffer.getvalue())
    return buffer.getvalue()


def check_parity(network: FindingsNet, onnx: bytes) -> None:
    exported, random = OnnxNetwork(onnx), np.random.default_rng(0)
    for count, length in PARITY_SHAPES:
        sizes = np.r_[length, random.integers(1, length + 1, count - 1)]
        tokens = random.integers(1, len(network.embed.rows) - 1, sizes.sum())
        bags = Bags.from_flat(sizes, tokens, random.random(sizes.sum()))
        with torch.no_grad():
            expected = network.run(bags)
        for name, ours, theirs in zip(Explained._fields, expected, exported(bags), strict=True):
            # Rounding grows with the terms that are summed, not with their total.
            size = (
                1
                if name == "attention"
                else max(1, float(expected.contributions.abs().sum(1).max()))
            )
            if not np.abs(ours.numpy() - theirs).max() <= PARITY_TOLERANCE * size:
                raise ModelError(
                    f"Export failed: ONNX and torch disagree on {name} for {count} bags of up to "
                    f"{length} findings. Nothing was written."
                )
