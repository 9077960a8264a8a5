"""Data augmentation: synthetic bags for the teacher to label, as distillation's transfer set."""

import numpy as np

from service.inference.findings.bags import Array, Bags
from training.recipes.matrix import Columns

CHUNK_CELLS = 4_000_000
MOST_SWAPPED = 0.45
SAME_CLASS = 0.7
FEWEST_BAGS, MOST_BAGS = 8, 200  # In a batch.


def swap_findings(
    bags: Bags, labels: Array, columns: Columns, count: int, random: np.random.Generator
) -> Bags:
    """`count` synthetic bags: each a patient's, with a random share of findings from another.

    A finding is taken whole from one or the other, so no bag has two ages. `labels` are the (bag,)
    class indices.
    """
    # Mixing two diagnoses mostly gives a patient who could not exist.
    same_class = SAME_CLASS if labels.max() > 1 else 0
    findings = int(columns.finding_of.max()) + 1
    by_class = np.argsort(labels, kind="stable")
    class_size = np.bincount(labels)
    class_start = np.cumsum(class_size) - class_size
    turns = random.permutation(len(bags))
    sizes, tokens, fractions = [], [], []
    step = max(1, CHUNK_CELLS // max(findings, 2 * bags.tokens.shape[1]))
    for start in range(0, count, step):
        size = min(step, count - start)
        first = turns[np.arange(start, start + size) % len(bags)]
        own = labels[first]
        alike = by_class[class_start[own] + random.integers(class_size[own])]
        second = np.where(
            random.random(size) < same_class, alike, random.integers(len(bags), size=size)
        )
        swapped = random.random((size, findings), np.float32) < random.uniform(
            0, MOST_SWAPPED, (size, 1)
        )
        both = np.hstack([bags.tokens[first], bags.tokens[second]])
        from_second = np.arange(both.shape[1]) >= bags.tokens.shape[1]
        taken = np.take_along_axis(swapped, columns.finding_of[both], axis=1) == from_second
        taken &= both > 0
        sizes.append(taken.sum(axis=1))
        tokens.append(both[taken])
        fractions.append(np.hstack([bags.fractions[first], bags.fractions[second]])[taken])
    return Bags.from_flat(*map(np.concatenate, (sizes, tokens, fractions)))


def drop_findings(bags: Bags, rates: Array | float, random: np.random.Generator) -> Bags:
    """Finding dropout, at `rates` that broadcast to (bag, slot). A bag's last finding stays."""
    kept = (random.random(bags.tokens.shape, np.float32) >= rates) & bags.mask
    emptied = np.flatnonzero(~kept.any(axis=1))
    kept[emptied, random.integers(np.maximum(bags.sizes[emptied], 1))] = True
    return bags.keep(kept)


def like_sized(sizes: Array, findings: int, random: np.random.Generator) -> list[Array]:
    """One epoch's batches of rows, bucketed by their (bag,) `sizes`, of about `findings` each."""
    order = np.argsort(sizes + 2 * random.random(len(sizes)))
    batch_of = np.cumsum(np.clip(sizes[order], findings / MOST_BAGS, findings / FEWEST_BAGS))
    batches = np.split(order, np.flatnonzero(np.diff(batch_of // findings)) + 1)
    return [batches[index] for index in random.permutation(len(batches))]
