"""What every recipe is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.vocabulary import Vocabulary
from training.cohort.labels import Labels
from training.nets.ami_net import FindingsNet
from training.runtime.progress import Progress


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    vocabulary: Vocabulary
    bags: Bags
    labels: Labels
    groups: Array  # (bag,) clusters, which no fold splits.
    seed: int
    steps: int | None
    device: str
    threads: int
    progress: Progress

    @property
    def y(self) -> Array:
        return self.labels.values

    @property
    def copies(self) -> int:
        """How many records a patient usually has. They are no independent evidence."""
        return len(self.groups) // len(np.unique(self.groups))

    @property
    def classes(self) -> int:
        return len(self.labels.counts)

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def tensor(self, array: object) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)


class Trained(NamedTuple):
    network: FindingsNet
    held_out_logits: Array  # (row, output), out-of-fold, on the network's scale.
    held_out_labels: Labels
    disagreement: float = 0.4  # Between models of other forms, where the recipe has fitted any.
