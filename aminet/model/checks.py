"""Input checks: reasons to trust an answer less, and to give none.

An answer never hangs on a name that was not understood. The service reads each unknown name in
`symptoms`, `absent` and `values` as its first suggestion, alone and together with the others. If
that would change `flagged` or the likeliest class, or move the probability by over 0.05, the
request gets 422 `doubtful_findings`, which lists them under `unknown`. Correct the name, or send
`"unknown": "ignore"`.

- A misspelt category, or its initial alone, is checked in the same way. Suggestions that are spelt
  equally near are all tried.
- A name is taken to be something else if its suggestion was sent too, unless that was denied.
- Up to 20 of a patient's unknown findings get suggestions. Those within two keys of a known name go
  first.

A warning's `code` is one of these:

- `missing_value`: a value that 95% of training patients had is not given, once for each test. Or
  one summary of a result is given without the others.
- `value_out_of_range`: a number is outside the training range. It is scored as the nearer end of
  that range.
- `never_together`: no training patient had two of these findings together, though chance alone
  would give many. Check the entry.
- `bag_size_out_of_range`: there are fewer or more known findings than any training patient had.
  Denials do not count.
- `many_unknown`: 30% or more of the findings are unknown, or there are more unknown codes than
  `unknown` lists.
- `full_bag`: the patient has 512 findings. Of any more that a history gave, the rarest were left
  out.
- `unusable_event`: an event was left out, because its value is impossible or of the wrong kind, its
  unit cannot be converted, or its time is null.
- `denials_as_recorded`: the version learned from which denials its records listed, and you asked
  for questions. A version from an earlier release also gives it for any denial.
- `demo_model`: the model is not for clinical use.

Some findings exclude each other, such as `marriage_0` and `marriage_1`, or male sex and a
pregnancy. A patient who has both is still scored, with the warning `never_together`. A pair counts
if no training record had both, though chance would have given both to 10 patients or more. Names
that differ only in their ending after `_`, `.`, `:` or `=` are judged as one family, which covers
its rare members. Numbers are not checked.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from aminet import text
from aminet.errors import RefusalError, listed
from aminet.findings.bags import Bags, Instance
from aminet.findings.encoder import MAX_BAG, Bag, Encoder, Reading
from aminet.findings.prediction import Caution, UnknownFinding
from aminet.findings.summaries import SUMMARIES
from aminet.findings.vocabulary import Statement
from aminet.model.manifest import Manifest
from aminet.model.network import Predictor

NEARLY_EVERY = 0.95
LARGE_UNKNOWN_SHARE = 0.3
NAMED_PAIRS = 3
WARNING_CODES = (
    "demo_model",
    "missing_value",
    "value_out_of_range",
    "bag_size_out_of_range",
    "many_unknown",
    "unusable_event",
    "never_together",
    "full_bag",
    "denials_as_recorded",
)
AS_RECORDED = (
    "This version learned from the denials that its training records happened to list, so a "
    '"no" can count as evidence for the condition that it speaks against. It suits whole records '
    "of the same kind, not a consultation. Train it again with --denials evidence for that."
)


class InputChecks:
    def __init__(self, manifest: Manifest) -> None:
        findings = manifest.vocabulary.findings
        self._demo = manifest.demo
        vocabulary = manifest.vocabulary
        self._denial_tokens = vocabulary.denial_tokens
        self._is_as_recorded = vocabulary.denials == "as-recorded"
        self._predates_choice = vocabulary.denials is None and vocabulary.lists_denials
        self._bag_size = manifest.profile.bag_size
        self._numbers = {f.name: f for f in findings if f.kind == "number"}
        self._ranges = {name: finding.span for name, finding in self._numbers.items()}
        self.never_together = manifest.patterns.never_together if manifest.patterns else {}
        self._expected = {
            f.name for f in findings if f.kind != "symptom" and sum(f.shares) >= NEARLY_EVERY
        }
        history, names = manifest.vocabulary.history, {f.name for f in findings}
        concepts = history.concepts if history else []
        self._tests = {name: concept.name for concept in concepts for name in concept.findings}
        self._clock = next((c for c in concepts if c.is_clock and c.name in names), None)
        # Those that come with each. An older result gives no recent summary.
        self._siblings = {
            part.name: {
                other.name
                for other in concept.parts
                if other.name in names
                and SUMMARIES[other.summary].is_recent <= SUMMARIES[part.summary].is_recent
            }
            for concept in concepts
            if concept.summaries
            for part in concept.parts
        }

    def traits(self, instance: Instance) -> Hashable:
        """All that its bag's warnings read of it, apart from the pairs that it is in."""
        name, is_odd = instance.name, bool(self._out_of_range([instance]))
        is_named = is_odd or name in self._expected or name in self._tests
        is_denial = instance.token in self._denial_tokens
        return name if is_named else None, is_odd, instance.state == "absent", is_denial

    def _out_of_range(self, instances: list[Instance]) -> list[tuple[str, float]]:
        return [
            (name, float(value or 0))
            for _, _, name, _, value in instances
            if (ends := self._ranges.get(name)) and not ends[0] <= float(value or 0) <= ends[1]
        ]

    def _missing(self, given: list[str]) -> dict[str, str]:
        """By what to call it, an expected finding. One stands for a test with no result at all."""
        missing: dict[str, str] = {}
        for name in sorted(self._expected.difference(given)):
            is_untested = name in self._siblings and self._siblings[name].isdisjoint(given)
            missing.setdefault(self._tests[name] if is_untested else name, name)
        return missing

    def _unseen_pairs(self, instances: list[Instance]) -> list[str]:
        by_token = {instance.token: instance for instance in instances}
        return [
            f"{_said(by_token[token])} with {_said(by_token[other])}"
            for token in sorted(by_token.keys() & self.never_together.keys())
            for other in self.never_together[token]
            if other in by_token
        ]

    def __call__(self, bag: Bag, *, asks: bool = False) -> list[Caution]:
        """`asks` is whether the request wants questions."""
        found = list(bag.cautions)
        denies = self._predates_choice and any(
            instance.state == "absent" for instance in bag.instances
        )
        if denies or (asks and (self._predates_choice or self._is_as_recorded)):
            found.append(Caution(code="denials_as_recorded", message=AS_RECORDED))
        if self._demo:
            found.append(
                Caution(code="demo_model", message="A demonstration model. Not for clinical use.")
            )
        if len(bag.instances) == MAX_BAG:
            message = f"Only {MAX_BAG} findings are scored. Of any more, the rarest were left out."
            found.append(Caution(code="full_bag", message=message))
        given = [instance.name for instance in bag.instances]
        missing = self._missing(given)
        if (clock := self._clock) and clock.name not in given:
            missing.pop(clock.name, None)
            message = (
                f"No start of a stay was given, so {clock.name!r} has no value. Send its event "
                f"({listed(clock.codes)}), however long ago it was."
            )
            found.append(Caution(code="missing_value", message=message, finding=clock.name))
        for what, name in missing.items():
            message = f"Nearly every training patient had a value for {what!r}; this one has none."
            found.append(Caution(code="missing_value", message=message, finding=name))
        if self._siblings:
            together = {other for name in given for other in self._siblings.get(name, ())}
            for name in sorted(together.difference(given, self._expected)):
                message = (
                    f"{name!r} has no value. In training it always came with the other summaries "
                    "of the same results."
                )
                found.append(Caution(code="missing_value", message=message, finding=name))
        for name, value in self._out_of_range(bag.instances) if self._ranges else ():
            (low, high), limits = self._numbers[name].span, self._numbers[name].limits
            is_real = limits and limits.is_named and not limits.is_unheard_of(value)
            message = (
                f"{name!r} is outside the training range, {low:g} to {high:g}, and was "
                f"scored as the nearer end.{'' if is_real else ' Check its unit.'}"
            )
            found.append(Caution(code="value_out_of_range", message=message, finding=name))
        if self.never_together and (pairs := self._unseen_pairs(bag.instances)):
            more = f", and {len(pairs) - NAMED_PAIRS} more" * (len(pairs) > NAMED_PAIRS)
            message = f"No training patient had {'; '.join(pairs[:NAMED_PAIRS])}{more}."
            found.append(Caution(code="never_together", message=f"{message} Check the entry."))
        size, (fewest, most) = len(bag.instances), self._bag_size
        own = size
        if self._denial_tokens:
            own -= sum(instance.token in self._denial_tokens for instance in bag.instances)
        if not fewest <= own <= most:
            counted = "Known findings, less denials" if own < size else "Known findings"
            message = f"{counted}: {own}. Training patients had {fewest} to {most}."
            found.append(Caution(code="bag_size_out_of_range", message=message))
        unknown = sum(entry["reason"] != "not_used" for entry in bag.unknown) + bag.unlisted
        if bag.unlisted or unknown >= LARGE_UNKNOWN_SHARE * (size + unknown):
            message = f"{unknown} of {size + unknown} findings are unknown and were not scored."
            message += f" {bag.unlisted} of them are not listed." if bag.unlisted else ""
            found.append(Caution(code="many_unknown", message=message))
        return found


def _said(instance: Instance) -> str:
    _, _, name, state, value = instance
    return {"present": repr(name), "absent": f"{name!r} absent"}.get(state, f"{name!r} = {value!r}")


LARGEST_MOVE = 0.05  # Of the probability.
SHORTEST_WORD = 4  # Letters. A shorter category, such as IVB, is a code and no misspelling.


class Guess(NamedTuple):
    """Something unknown, read as one of its suggestions."""

    name: str  # As it was sent.
    finding: str
    reading: Reading


def guesses(encoder: Encoder, statement: Statement, entry: UnknownFinding) -> Iterator[Guess]:
    """As its first suggestion, and as any other that is spelt just as near."""
    name, state, value = *statement[:2], text.written(statement[2])
    first, others = entry["suggestions"][:1], entry["suggestions"][1:]
    if entry["reason"] == "unknown_category":
        letters = text.normalise(value).replace(" ", "")
        is_word = letters.isalpha() and not 1 < len(letters) < SHORTEST_WORD
        guessed: list[Statement] = [(name, state, each) for each in first if is_word]
    elif first:
        nearest = encoder.suggester.nearest(text.normalise(name)) if others else []
        guessed = [(each, state, value) for each in (*first, *filter(nearest.count, others))]
    else:
        is_said = state == "present" or text.yes_no(text.normalise(value))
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
    stated = {instance.name for instance in instances if instance.state != "absent"}
    own = [each for each in guessed if each.finding not in stated]
    firsts = list({each.name: each for each in reversed(own)}.values())[::-1]
    return [[each] for each in own] + [firsts] * (len(firsts) > 1)


def _with(instances: Sequence[Instance], guessed: Sequence[Guess]) -> list[Instance]:
    added = {each.finding: each.reading.instance for each in guessed}
    return [
        *(instance for instance in instances if instance.name not in added),
        *filter(None, added.values()),
    ]


def hang_on(
    predictor: Predictor, patients: Sequence[tuple[Sequence[Instance], Iterable[Guess]]]
) -> list[list[Guess]]:
    """By patient, the guesses that would change the answer, alone or else together."""
    bags, plans = list[Sequence[Instance]](), []
    for instances, guessed in patients:
        plans.append((len(bags), trials := _trials(instances, guessed)))
        bags += [instances, *(_with(instances, trial) for trial in trials)] if trials else []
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
