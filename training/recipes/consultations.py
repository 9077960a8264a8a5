"""Simulated consultations, from which a network learns what a denial says about a patient.

A record denies what a doctor chose to ask, and doctors ask about the disease that they suspect. So
there a denial is evidence for the disease that it belongs to. Here the questions depend only on
what the patient has already said, and a symptom that the record does not list is denied.
"""

import numpy as np

from service.inference.encoding.encoder import MAX_BAG
from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Vocabulary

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
