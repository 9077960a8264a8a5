"""What every recipe is given, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Vocabulary
from training.data.labels import Labels
from training.nets.ami_net import FindingsNet
from training.runtime.progress import Progress


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    vocabulary: Vocabulary
    bags: Bags
    labels: Labels
    groups: Array
    seed: int
    steps: int | None
    device: str
    threads: int
    progress: Progress

    @property
    def y(self) -> Array:
        return self.labels.values

    @property
    def classes(self) -> int:
        return len(self.labels.counts)

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes


class Trained(NamedTuple):
    network: FindingsNet
    # On the network's scale, out of fold.
    held_out_logits: Array
    held_out_labels: Labels
    disagreement: float = 0.4  # Between models of other forms, where the recipe has fitted any.
