"""What to ask next: the findings with the highest expected information gain about the outcome.

They are ranked from the patient's probabilities and each answer's likelihood in each class, with no
call to the network. Only the chosen few are then scored, to show where each answer would lead.

Send a yes in `symptoms`, a no in `absent`, a real number or category in `values`, and "not known"
in `skip`. With no known finding, the answer has only the first questions, and nothing is logged.

A finding is never suggested if it was given, denied or skipped, or if the answers so far rule it
out. Nor is the same thing asked twice, in one list or after an answer. These count as one thing:

- the summaries of one concept in a history, such as its last and its highest;
- the sexes, and a stay's start with the time since;
- names of one kind with the same stems or the same everyday wording, such as "Dizzy" and
  "Dizziness". "Fever" and "Temperature" are two things.

The list is shorter when few findings are left. A category shows only its 8 likeliest answers.

A version stores how many training patients of each class gave each answer. A binary model has two
classes: with the event and without. While a patient has only denials, these counts alone give their
probabilities.

- The counts are rounded to the nearest 5, and those under 5 are not stored.
- A symptom that a training record does not list counts as absent in `chance`. If your records list
  few of their patients' symptoms, the chance of `present` is too low.
- The ranking does not know that two findings go together, nor what a test costs or risks. It does
  not favour a dangerous diagnosis over a mild one.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.codes import matcher
from aminet.findings.bags import Bags, Instance, by_size
from aminet.findings.encoder import MAX_BAG, Bag
from aminet.findings.prediction import PossibleAnswer, Question
from aminet.findings.vocabulary import FEWEST_PATIENTS, Concept, Finding, Vocabulary
from aminet.language.wordings import everyday_wordings, plain_name
from aminet.model.manifest import Patterns
from aminet.model.network import STEP_CELLS, Predictor

_SEX = re.compile(r"(?:(?:sex|gender|is)\W+)?(?:fe)?male(?: sex)?|(?:sex|gender)(?:\W+[fm])?")


def topics(vocabulary: Vocabulary) -> dict[str, int]:
    """By normalised name, a number that findings share if they are summaries of one concept, the
    sexes, a stay and its start, or two names for one thing."""
    concepts = vocabulary.history.concepts if vocabulary.history else []
    sources: dict[str, Finding | Concept] = {
        finding.name: finding for finding in vocabulary.findings
    }
    sources |= {name: concept for concept in concepts for name in concept.findings}
    starts_stay = matcher(
        [code for concept in concepts if concept.is_clock for code in concept.codes]
    )
    wordings = everyday_wordings(each.name for each in sources.values())

    def meaning(source: Finding | Concept) -> Hashable:
        if isinstance(source, Concept) and any(map(starts_stay, source.codes)):
            return "stay"
        if _SEX.fullmatch(name := plain_name(source.name)):
            return "sex"
        # Synonyms have the same list of wordings. A yes or no is not the same as a measurement.
        return source.kind, text.stems(wordings.get(source.name, [name])[0])

    numbers: dict[Hashable, int] = {}
    return {
        text.normalise(name): numbers.setdefault(meaning(source), len(numbers))
        for name, source in sources.items()
    }


MOST_QUESTIONS = 10
MOST_ANSWERS = 8  # Of a category: its likeliest.
SMOOTHING = 5  # Pseudo-counts at the cohort's own shares, added to each class.
# A count, a change or a time since is worked out from the record, and is no question for anyone.
ASKED_SUMMARIES = ("last", "lowest", "highest", "mean")


class Asking(NamedTuple):
    """What one request wants."""

    most: int
    skipped: frozenset[str]  # By normalised name.


class _Subject(NamedTuple):
    """A finding that may be asked about, and its run of rows in the table of answers."""

    finding: Finding
    start: int
    stop: int


class Questioner:
    def __init__(self, predictor: Predictor, patterns: Patterns) -> None:
        self._predictor, self._exclusions = predictor, patterns.exclusions
        self._names = predictor.target.names
        vocabulary, tallies = predictor.scoring.vocabulary, patterns.by_token
        self._subjects: list[_Subject] = []
        self._answers: list[Instance] = []
        concepts = vocabulary.history.concepts if vocabulary.history else []
        parts = (part for concept in concepts if not concept.is_clock for part in concept.parts)
        derived = {part.name for part in parts if part.summary not in ASKED_SUMMARIES}
        for finding, first in zip(vocabulary.findings, vocabulary.first_tokens, strict=False):
            if finding.name in derived:
                continue
            tokens = [token for token in range(first, first + finding.size) if token in tallies]
            if tokens and first + 1 in vocabulary.denial_tokens and finding.size == 2:
                tokens.append(first + 1)
            answers = [_instance(finding, first, token) for token in tokens]
            if len(answers) > 1 or [answer.state for answer in answers] == ["present"]:
                start = len(self._answers)
                self._subjects.append(_Subject(finding, start, start + len(answers)))
                self._answers += answers
        self._topic_of = topics(vocabulary)
        self._topics = [
            self._topic_of[text.normalise(subject.finding.name)] for subject in self._subjects
        ]
        self._starts = np.array([subject.start for subject in self._subjects], np.intp)
        self._rows = {answer.token: row for row, answer in enumerate(self._answers)}
        # Whoever does not have a symptom would deny it. Its presence is the token before.
        denied = np.array([token in vocabulary.denial_tokens for token in self._rows], bool)
        shares = _shares(patterns, (np.array(list(self._rows), int) - denied).tolist())
        shares[denied] = 1 - shares[denied]
        self._table = np.stack([shares, shares * np.log(shares)])
        self.table_size = shares.size
        self._most_answers = sorted(
            (min(stop - start, MOST_ANSWERS) for _, start, stop in self._subjects), reverse=True
        )[:MOST_QUESTIONS]

    def most_bags(self, asking: Asking) -> int:
        """That the network may have to score for these questions."""
        return sum(self._most_answers[: asking.most])

    def ask(self, patients: Sequence[tuple[Bag, Asking, list[float]]]) -> list[list[Question]]:
        """For each bag, with its probabilities by output."""
        asked, pending, further = [], list[PossibleAnswer](), []
        for bag, asking, probabilities in patients:
            now, questions = max(probabilities), list[Question]()
            target = self._names[probabilities.index(now)]
            for finding, chances in self._chosen(bag, asking, probabilities):
                answers: list[PossibleAnswer] = []
                for answer, chance, instance in chances:
                    answers.append(
                        {"answer": answer, "chance": chance, "probability": now, "target": target}
                    )
                    if instance is not None:
                        pending.append(answers[-1])
                        further.append([*bag.instances, instance])
                questions.append({"name": finding.name, "kind": finding.kind, "answers": answers})
            asked.append(questions)
        for rows in _in_calls(further):
            after = self._predictor.probabilities(Bags.of([further[row] for row in rows]))
            for row, probabilities in zip(rows, after.tolist(), strict=True):
                pending[row]["probability"] = highest = max(probabilities)
                pending[row]["target"] = self._names[probabilities.index(highest)]
        return asked

    def first(self, asking: Asking) -> list[Question]:
        """For a patient of whom nothing is known. One answer alone is no ground for a risk."""
        chosen = self._chosen(Bag([], []), asking, [])
        return [
            Question(
                name=finding.name,
                kind=finding.kind,
                answers=[
                    PossibleAnswer(answer=answer, chance=chance, probability=None, target=None)
                    for answer, chance, _ in chances
                ],
            )
            for finding, chances in chosen
        ]

    def _chosen(
        self, bag: Bag, asking: Asking, probabilities: list[float]
    ) -> list[tuple[Finding, list["_Chance"]]]:
        if len(bag.instances) >= MAX_BAG or not self._subjects:
            return []
        if only_denials := all(each.state == "absent" for each in bag.instances):
            probabilities = list(self._predictor.target.base_rates)
        if len(probabilities) == 1:
            probabilities = [1 - probabilities[0], probabilities[0]]
        if only_denials:  # The network learned from few patients with no complaint: naive Bayes.
            rows = [self._rows[each.token] for each in bag.instances if each.token in self._rows]
            joint = probabilities * self._table[0, rows].prod(axis=0)
            probabilities = (joint / joint.sum()).tolist()
        # An answer's chance, times the KL divergence of the posterior from the prior.
        chances, weighted_logs = self._table @ probabilities
        gains = weighted_logs - chances * np.log(chances)
        for instance in bag.instances:
            for token in self._exclusions.get(instance.token, ()):
                if (row := self._rows.get(token)) is not None:
                    gains[row] = chances[row] = 0
        gains = np.add.reduceat(gains, self._starts)
        covered = set(map(self._topic_of.get, (*bag.stated, *asking.skipped)))
        chosen: list[tuple[Finding, list[_Chance]]] = []
        for best in np.argsort(-gains, kind="stable"):
            if len(chosen) == asking.most:
                break
            if self._topics[best] in covered:
                continue
            finding, start, stop = self._subjects[best]
            if possible := _possible(self._answers[start:stop], chances[start:stop].tolist()):
                chosen.append((finding, possible))
                covered.add(self._topics[best])
        return chosen


# An answer as it is sent, its chance, and what it adds to the bag.
_Chance = tuple[str | float, float, Instance | None]


def _possible(answers: list[Instance], chances: list[float]) -> list[_Chance]:
    """Empty where the answers so far leave nothing to ask."""
    if answers[0].state == "present":
        # A symptom that a record does not list is taken as one that the patient did not have.
        yes, denial = chances[0], answers[1] if len(answers) > 1 else None
        return [("present", yes, answers[0]), ("absent", 1 - yes, denial)] if yes else []
    total = sum(chances)
    least = sorted(chances, reverse=True)[:MOST_ANSWERS][-1]
    possible: list[_Chance] = [
        (answer.value, chance / total, answer)
        for answer, chance in zip(answers, chances, strict=True)
        if chance and chance >= least and answer.value is not None
    ]
    return possible[:MOST_ANSWERS] if len(possible) > 1 else []


def _in_calls(bags: list[list[Instance]]) -> Iterable[Sequence[int]]:
    sizes = list(map(len, bags))
    if len(sizes) * max(sizes, default=0) ** 2 <= STEP_CELLS:
        return [range(len(sizes))] if sizes else []
    return (rows.tolist() for rows in by_size(np.array(sizes), STEP_CELLS))


def _instance(finding: Finding, first: int, token: int) -> Instance:
    """A number's answers are knots, which lie on their own rows."""
    if finding.kind == "symptom":
        return Instance(token, 0.0, finding.name, finding.states[token - first])
    value = (finding.categories or finding.knots)[token - first]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return Instance(token, 0.0, finding.name, "value", int(value) if is_whole else value)


def _shares(patterns: Patterns, tokens: Iterable[int]) -> Array:
    """(answer, class) likelihoods: the share of that class's patients who gave that answer."""
    sizes, tallies = np.array(patterns.class_sizes, float), [patterns.by_token[t] for t in tokens]
    counts = np.zeros((len(tallies), len(sizes)))
    for row, tally in enumerate(tallies):
        counts[row, list(tally.by_class)] = list(tally.by_class.values())
    totals = np.array([tally.patients for tally in tallies], float)[:, None]
    # The classes whose counts were too small to store share what is left over.
    hidden = sizes * (counts == 0)
    left = np.maximum(totals - counts.sum(axis=1, keepdims=True), 1)
    shared = left * hidden / np.maximum(hidden.sum(axis=1, keepdims=True), 1)
    counts += np.minimum(shared, FEWEST_PATIENTS - 1)
    shares = (counts + SMOOTHING * totals / sizes.sum()) / (sizes + SMOOTHING)
    return np.asarray(np.minimum(shares, 0.999))  # Counts are rounded, perhaps up.
