"""Bags of findings or of feature vectors, prepared from a training fold alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aminet.arrays import Array
from aminet.findings.encoder import Encoder
from training.cohort.cohort import Cohort
from training.comparison.vectors import VectorBags
from training.nets.ami_net import as_tensors
from training.nets.blocks import FindingEmbedding
from training.recipes.matrix import Columns, Encoding

Data = Cohort | VectorBags
FURTHEST = 6.0  # Standard deviations. A column that hardly varies in training can give any z.


def cohort_of(data: Data) -> Cohort:
    return data.cohort if isinstance(data, VectorBags) else data


def prepare(data: Data, train: Array, *, scaled: bool = True) -> "Findings | Vectors":
    if isinstance(data, VectorBags):
        return Vectors(data, train, scaled=scaled)
    return Findings(data, train)


class Findings:
    def __init__(self, cohort: Cohort, train: Array) -> None:
        self._vocabulary = cohort[train].vocabulary
        self._bags = cohort.table.encode(Encoder(self._vocabulary)).bags
        # A bag with no finding that this fold knows keeps one slot, so that it has a maximum.
        self.sizes = np.maximum(self._bags.sizes, 1)

    def embedding(self, width: int) -> tuple[nn.Module, int]:
        """What turns a batch into instance vectors, and their width."""
        return FindingEmbedding(self._vocabulary.size, width, spread=0.3), width

    def batch(self, rows: Array) -> tuple[Tensor, ...]:
        return as_tensors(self._bags[rows], torch.device("cpu"))

    def matrix(self, encoding: Encoding) -> Any:
        return Columns(self._vocabulary).matrix(self._bags, encoding)


class Vectors:
    def __init__(self, bags: VectorBags, train: Array, *, scaled: bool = True) -> None:
        self.sizes, self._train = bags.sizes, train
        self._starts = np.cumsum(bags.sizes) - bags.sizes
        known = bags.instances[np.repeat(train, bags.sizes)]
        if not scaled:
            self._instances = np.nan_to_num(bags.instances).astype(np.float32)
        elif 2 * np.count_nonzero(known) < known.size:
            # Word counts and the like. Scaling each column would inflate the rarest.
            spread = np.sqrt(np.mean(np.nan_to_num(known) ** 2, dtype=np.float64)) or 1
            self._instances = np.nan_to_num(bags.instances / spread).astype(np.float32)
        else:
            self._instances = _standardised(bags.instances, known)

    def embedding(self, width: int) -> tuple[nn.Module, int]:
        return nn.Identity(), self._instances.shape[1]

    def batch(self, rows: Array) -> tuple[Tensor, ...]:
        sizes = self.sizes[rows, None]
        slots = np.minimum(np.arange(sizes.max()), sizes - 1)
        return (torch.as_tensor(self._instances[self._starts[rows, None] + slots]),)

    def matrix(self, encoding: Encoding) -> Any:
        """A bag as each feature's mean, least and greatest value."""
        ways = (np.add, np.minimum, np.maximum)
        total, least, greatest = (way.reduceat(self._instances, self._starts) for way in ways)
        summary = np.hstack([total / self.sizes[:, None], least, greatest])
        return _standardised(summary, summary[self._train])


def _standardised(values: Array, known: Array) -> Array:
    """A missing value stands at the mean, and a column that is constant in `known` at 0."""
    recorded = np.ma.masked_invalid(known.astype(np.float64))
    mean, spread = recorded.mean(axis=0).filled(0), recorded.std(axis=0).filled(0)
    scaled = (values - mean) / np.where(spread > 1e-9 * np.abs(mean), spread, np.inf)
    return np.asarray(np.nan_to_num(scaled).clip(-FURTHEST, FURTHEST), np.float32)
