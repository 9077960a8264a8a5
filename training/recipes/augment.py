"""Data augmentation: synthetic bags for the teacher to label, as distillation's transfer set."""

import numpy as np

from aminet.arrays import Array
from aminet.findings.bags import Bags
from aminet.findings.encoder import MAX_BAG
from aminet.findings.vocabulary import Vocabulary
from training.recipes.matrix import Columns

CHUNK_CELLS = 4_000_000
MOST_SWAPPED = 0.45
SAME_CLASS = 0.7
FEWEST_BAGS, MOST_BAGS = 8, 200  # In a batch.


def swap_findings(
    bags: Bags,
    labels: Array,
    columns: Columns,
    count: int,
    random: np.random.Generator,
    event_copies: int = 1,
) -> Bags:
    """`count` synthetic bags: each a patient's, with a random share of findings from another.

    A finding is taken whole from one or the other, so no bag has two ages. `labels` are the (bag,)
    class indices. A patient with the event is drawn `event_copies` times as often as another.
    """
    # Mixing two diagnoses mostly gives a patient who could not exist.
    same_class = SAME_CLASS if labels.max() > 1 else 0
    findings = int(columns.finding_of.max()) + 1
    by_class = np.argsort(labels, kind="stable")
    class_size = np.bincount(labels)
    class_start = np.cumsum(class_size) - class_size
    turns = random.permutation(np.repeat(np.arange(len(bags)), np.where(labels, event_copies, 1)))
    sizes, tokens, fractions = [], [], []
    step = max(1, CHUNK_CELLS // max(findings, 2 * bags.tokens.shape[1]))
    for start in range(0, count, step):
        size = min(step, count - start)
        first = turns[np.arange(start, start + size) % len(turns)]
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


# Simulated consultations, from which a network learns what a denial says about a patient.
# A record denies what a doctor chose to ask, and doctors ask about the disease that they suspect.
# So there a denial is evidence for the disease that it belongs to. Here the questions depend only
# on what the patient has already said, and a symptom that the record does not list is denied.

# The share of patients who volunteer only some of their symptoms. The higher it is, the more a
# denial says, and the more a whole record's risk allows for symptoms that the patient lacks.
WITHHOLDING_FOR_CLASSES, WITHHOLDING_FOR_RISK = 0.8, 0.25
UNASKED = 0.1  # The share who are asked nothing.
# Questions come from the records of up to so many patients with the same complaint, and at random.
MOST_ALIKE, MOST_AT_RANDOM = 3, 4
# Some patients fill in a checklist, of up to so many symptoms.
CHECKLISTS, LONGEST_CHECKLIST = 0.03, 200


class Consultations:
    def __init__(self, vocabulary: Vocabulary, records: Bags, outputs: int) -> None:
        """`records` are the training patients, with their denials as recorded."""
        self._vocabulary, self._records = vocabulary, records
        self._withholding = WITHHOLDING_FOR_CLASSES if outputs > 1 else WITHHOLDING_FOR_RISK
        # By token of a symptom that can be denied, the token of its denial. Elsewhere 0.
        self._denial_of = np.zeros(vocabulary.size, np.int64)
        for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
            if (last := first + finding.size - 1) in vocabulary.denial_tokens:
                self._denial_of[first : last + 1] = last
        self.can_be_denied = self._denial_of > 0
        rows, slots = np.nonzero(records.tokens)
        order = np.argsort(records.tokens[rows, slots], kind="stable")
        self._holders = rows[order]
        self._holder_counts = np.bincount(records.tokens[rows, slots], minlength=vocabulary.size)

    def __call__(self, patients: Bags, random: np.random.Generator) -> Bags:
        """What a consultation with each patient might record. Their own denials are ignored."""
        if not self._vocabulary.denial_tokens:
            return patients
        patients, size = patients.without_denials(self._vocabulary), self._vocabulary.size
        count, is_symptom = len(patients), self.can_be_denied[patients.tokens]
        # The symptom with the highest draw is the complaint, which is always volunteered.
        draws = np.where(is_symptom, random.random(is_symptom.shape, np.float32), -1)
        withheld = random.random((count, 1)) * (random.random((count, 1)) < self._withholding)
        is_told = ~is_symptom | (draws >= np.minimum(withheld, draws.max(axis=1, keepdims=True)))
        complaints = (patients.tokens * is_symptom)[np.arange(count), draws.argmax(axis=1)]

        # A question and its answer are both a key: the patient's row, then the denial's token.
        asked = self._questions(complaints, random)
        own = np.arange(count)[:, None] * size + self._denial_of[patients.tokens]
        told = patients.keep(is_told | np.isin(own, asked))
        denied = np.setdiff1d(asked, own[is_symptom], assume_unique=True)
        rows = np.r_[np.nonzero(told.tokens)[0], denied // size]
        order = np.argsort(rows, kind="stable")
        tokens = np.r_[told.tokens[told.mask], denied % size][order]
        fractions = np.r_[told.fractions[told.mask], np.zeros(len(denied))][order]
        bags = Bags.from_flat(np.bincount(rows, minlength=count), tokens, fractions)
        return Bags(bags.tokens[:, :MAX_BAG], bags.fractions[:, :MAX_BAG])

    def _questions(self, complaints: Array, random: np.random.Generator) -> Array:
        count, every = len(complaints), np.flatnonzero(np.bincount(self._denial_of))[1:]
        is_asked, holders = random.random(count) >= UNASKED, self._holder_counts[complaints]

        def rows_of(most: Array | int) -> Array:
            return np.repeat(np.arange(count), random.integers(most + 1, size=count) * is_asked)

        rows = rows_of(MOST_ALIKE * (holders > 0))
        starts = np.cumsum(self._holder_counts)[complaints] - holders
        alike = self._holders[starts[rows] + random.integers(holders[rows])]
        theirs = self._denial_of[self._records.tokens[alike]]
        longest = min(3 * len(every), LONGEST_CHECKLIST)  # Drawn with replacement.
        others = rows_of(np.where(random.random(count) < CHECKLISTS, longest, MOST_AT_RANDOM))
        size = self._vocabulary.size
        related = (rows[:, None] * size + theirs)[theirs > 0]
        return np.unique(np.r_[related, others * size + random.choice(every, len(others))])
