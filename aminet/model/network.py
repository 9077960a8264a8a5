"""Calibrated probabilities and their explanation, as arrays."""

from typing import NamedTuple

import numpy as np

from aminet.arrays import Array
from aminet.findings.bags import Bags, by_size
from aminet.findings.encoder import Encoder
from aminet.findings.prediction import AttentionKind
from aminet.model.manifest import Scoring
from aminet.model.runtime import OnnxNetwork

STEP_CELLS = 32_768  # Slot pairs between two chances to pause.


class Scores(NamedTuple):
    """All but `probabilities` is about the event or, of several classes, the likeliest."""

    probabilities: Array  # (bag, output)
    target: Array  # (bag,) index of the output
    probability: Array  # (bag,)
    baseline_logit: Array  # (bag,)
    attention: Array  # (bag, slot)
    contributions: Array  # (bag, slot)


class Predictor:
    def __init__(self, scoring: Scoring, onnx: bytes) -> None:
        self.scoring, self.target = scoring, scoring.target
        self.encoder = Encoder(scoring.vocabulary)
        self.network = OnnxNetwork(onnx)
        # Only the networks whose gate did no work had weights of this name.
        is_share = b"interactions.codes.rows" in onnx
        self.attention_kind: AttentionKind = "contribution_share" if is_share else "gated"
        self._baselines = self.target.centred(scoring.calibration.apply(self.network.bias))

    def score(self, bags: Bags) -> Scores:
        _, attention, raw = self.network(bags)
        contributions = self.target.centred(raw.astype(np.float64) * self.scoring.calibration.scale)
        # Summed here, in double precision, so that the explanation adds up exactly.
        every_output = self.target.probabilities(self._baselines + contributions.sum(axis=1))
        rows, target = np.arange(len(bags)), every_output.argmax(axis=1)
        attention = attention.astype(np.float64)
        return Scores(
            every_output,
            target,
            every_output[rows, target],
            self._baselines[target],
            attention / np.maximum(attention.sum(axis=1, keepdims=True), 1e-9),
            contributions[rows, :, target],
        )

    def logits(self, bags: Bags) -> Array:
        """(bag, output), calibrated. In parts, as the explanations would fill the memory."""
        parts = (self.network(bags[i : i + 5000]).logits for i in range(0, len(bags) or 1, 5000))
        return self.scoring.calibration.apply(np.concatenate(list(parts)))

    def probabilities(self, bags: Bags) -> Array:
        return self.target.probabilities(self.logits(bags))

    def effects(self, bags: Bags, scores: Scores) -> Array:
        """(bag, slot) leave-one-out effects on the probability. `scores` are those of `bags`."""
        every_row, every_slot = np.nonzero(bags.mask)
        effects = np.zeros(bags.tokens.shape)
        for some in by_size(bags.sizes[every_row], STEP_CELLS):
            rows, slots = every_row[some], every_slot[some]
            without = self.probabilities(bags.without(rows, slots))
            effects[rows, slots] = (
                scores.probability[rows] - without[np.arange(len(rows)), scores.target[rows]]
            )
        return effects
