"""Whether an answer hangs on something that the model could not read."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from service.errors import RefusalError
from service.inference.encoding.encoder import Bag, Encoder, Reading
from service.inference.findings.bags import Bags, Instance
from service.inference.findings.vocabulary import Statement
from service.inference.network.predictor import Predictor
from service.inference.prediction import UnknownFinding
from service.parsing import text
from service.parsing.errors import listed

LARGEST_MOVE = 0.05  # Of the probability.
SHORTEST_WORD = 4  # Letters. A shorter category, such as IVB, is a code and no misspelling.


class Guess(NamedTuple):
    """Something unknown, read as one of its suggestions."""

    name: str  # As it was sent.
    finding: str
    reading: Reading


def guesses(encoder: Encoder, statement: Statement, entry: UnknownFinding) -> Iterator[Guess]:
    """As its first suggestion, and as any other that is spelt just as near."""
    name, state, value = statement
    first, others = entry["suggestions"][:1], entry["suggestions"][1:]
    if entry["reason"] == "unknown_category":
        letters = text.fold(value).replace(" ", "")
        is_word = letters.isalpha() and not 1 < len(letters) < SHORTEST_WORD
        guessed: list[Statement] = [(name, state, each) for each in first if is_word]
    elif first:
        nearest = encoder.suggester.nearest(text.fold(name)) if others else []
        guessed = [(each, state, value) for each in (*first, *filter(nearest.count, others))]
    else:
        is_said = state == "present" or text.yes_no(text.fold(value))
        guessed = [(each, "absent", "") for each in entry.get("denies", [])[:1] if is_said]
    for each in guessed:
        with suppress(RefusalError):  # With such a value, it is not that finding.
            reading, finding = encoder.read(each), encoder.finding(each[0])
            if finding and reading and (reading.instance or reading.implausible):
                yield Guess(name, finding.name, reading)


def guesses_in(encoder: Encoder, bag: Bag) -> list[Guess]:
    return [guess for pair in bag.unread for guess in guesses(encoder, *pair)]


def _trials(instances: Iterable[Instance], guessed: Iterable[Guess]) -> list[list[Guess]]:
    """Each guess alone, and then every name's first together."""
    # Beside `age`, `age at onset` is something else. Only a denial may be overruled.
    stated = {each.name for each in instances if each.state != "absent"}
    own = [each for each in guessed if each.finding not in stated]
    firsts = list({each.name: each for each in reversed(own)}.values())[::-1]
    return [[each] for each in own] + [firsts] * (len(firsts) > 1)


def _with(instances: Sequence[Instance], guessed: Sequence[Guess]) -> list[Instance]:
    added = {each.finding: each.reading.instance for each in guessed}
    return [*(each for each in instances if each.name not in added), *filter(None, added.values())]


def hang_on(
    predictor: Predictor, patients: Sequence[tuple[Sequence[Instance], Iterable[Guess]]]
) -> list[list[Guess]]:
    """By patient, the guesses that would change the answer, alone or else together."""
    bags, plans = list[Sequence[Instance]](), []
    for instances, guessed in patients:
        plans.append((len(bags), trials := _trials(instances, guessed)))
        bags += [instances, *(_with(instances, each) for each in trials)] if trials else []
    if not bags:
        return [[] for _ in patients]
    shares, threshold = predictor.probabilities(Bags.of(bags)), predictor.scoring.threshold
    top = shares.max(axis=1)
    verdicts = shares.argmax(axis=1) if threshold is None else np.asarray(top >= threshold)
    found = []
    for base, trials in plans:
        telling = [
            trial
            for row, trial in enumerate(trials, start=base + 1)
            if verdicts[row] != verdicts[base]
            or abs(top[row] - top[base]) > LARGEST_MOVE
            or any(each.reading.implausible for each in trial)
        ]
        alone = [trial for trial in telling if len(trial) == 1]
        found.append([each for trial in alone or telling for each in trial])
    return found


def doubtful_findings(
    telling: Sequence[Guess], way_past: str, unknown: Sequence[UnknownFinding] = ()
) -> RefusalError:
    """Of suggestions that are as near as each other, one that matters is put first."""
    matter = {(each.name, each.finding) for each in telling}
    for entry in unknown:
        ranks = {each: (entry["name"], each) not in matter for each in entry["suggestions"]}
        entry["suggestions"] = sorted(ranks, key=ranks.__getitem__)
    message = (
        f"The model cannot read {listed(dict.fromkeys(each.name for each in telling))}, and the "
        f"answer would differ if it could. Correct that, or {way_past} to score without it."
    )
    return RefusalError("doubtful_findings", message, unknown=list(unknown))
