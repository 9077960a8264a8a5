"""The codes that questionnaires and registries write for "not known", such as 9 or 999.

One is never an amount, and never a label that says "no event".
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from aminet import text
from aminet.errors import TableError, listed
from aminet.findings.vocabulary import FEWEST_PATIENTS, Statement, Subjects
from training.cohort.kinds import Column, Tally, is_code_name
from training.cohort.labels import EventLabels, Labels
from training.cohort.table import Table
from training.options import CohortOptions

_SENTINEL = re.compile(r"9+[78]?|88+|77+|-(1|[789]+)|9+\.9+")
_WORDS = re.compile(r"refused|declined|do(n'?t| not) know|not (assessed|asked|stated|available)")
_ANSWERS = ({0, 1}, {1, 2})

Codes = Mapping[str, Mapping[str, str]]  # As `Vocabulary.codes`.


def stand_out(values: Collection[float], common: Collection[float] = ()) -> set[float]:
    """The usual codes that lie well outside the other values. One of those that are `common` need
    only have a gap before it."""
    codes = {value for value in values if _SENTINEL.fullmatch(f"{value:g}")}
    if 9 in codes or {*values} - {7, 8} in _ANSWERS:  # "Refused" and "not asked", beside it.
        codes |= {7, 8}.intersection(values)
    if len(rest := set(values) - codes) < 2:
        return set()
    low, high = min(rest), max(rest)
    for code in sorted(codes):  # A scale may run on through 7, 8 and 9.
        high = code if high < code <= high + 1 else high
    reach, above = max((high - low) / 2, 2), {code for code in codes if code > high}
    is_scale = high - 1 in values
    if not any(code > high + reach or (is_scale and code in common) for code in above):
        above = set()
    return above | {code for code in codes if code < min(low - reach, 0) or code < 0 <= low}


def find_codes(
    tallies: Mapping[str, Tally], options: CohortOptions, inherited: Codes
) -> dict[str, dict[str, str]]:
    """Those of each column of numbers. Stops at one that may as well be a rare, real value."""
    declared = set(map(text.normalise, (*options.numeric, *options.categorical)))
    earlier = {text.normalise(name): own for name, own in inherited.items()}
    found = {}
    for key, seen in tallies.items():
        patients = _numbers(seen)
        if key in declared or not patients or is_code_name(key):
            continue
        known = {text.number(code) for code, meaning in earlier.get(key, {}).items() if not meaning}
        common = [value for value, count in patients.items() if count >= FEWEST_PATIENTS]
        codes = stand_out(patients, common) - _lower_tail(patients)
        codes |= {value for value in patients if value in known}
        if not codes:
            continue
        rest = patients.keys() - codes
        is_plain = rest in _ANSWERS or not codes.isdisjoint(common)
        if not is_plain and all(0 < code < 99.9 and code not in known for code in codes):
            if patients[max(rest)] < FEWEST_PATIENTS:  # The end of a long tail.
                continue
            rule = ",".join(f"{code:g}=missing" for code in sorted(codes))
            raise TableError(
                f"In {seen.name!r}, {max(codes):g} lies far from the other values, and is a usual "
                f"code for 'not known'. If it is one, add --codes '{seen.name}:{rule}'. If it is "
                "an amount, name the column in --numeric."
            )
        found[seen.name] = {f"{code:g}": "" for code in sorted(codes)}
    return found


def _lower_tail(patients: Counter[float]) -> set[float]:
    """-1, where it goes on from 0 as a signed measure does, or beside 0 and 1 says "down"."""
    is_thinning = (
        patients[-1] <= max(patients[0], FEWEST_PATIENTS - 1) and patients[0] <= patients[1]
    )
    is_near = min(patients.keys() - {-1}, default=0) <= 2
    return {-1} if (is_thinning and is_near) or patients.keys() <= {-1, 0, 1} else set()


def _numbers(seen: Tally) -> Counter[float]:
    """The patients with each. Empty if a cell is anything but a number or a blank."""
    found = Counter[float]()
    for normalised, count in seen.patients.items():
        if (parsed := text.quantity(normalised)) is not None and not re.match(r"0\d", normalised):
            found[parsed[0]] += count
        elif normalised not in text.MISSING_NUMBER:
            return Counter()
    return found


def blanked(table: Table, codes: Codes, options: CohortOptions) -> Table:
    decoders = {text.normalise(name): text.decoder(own) for name, own in codes.items()}
    for alias, key in Subjects(options.aliases).of_aliases.items():
        decoders.setdefault(alias, decoders.get(key, str))
    by_name = {
        n: decoders.get(text.normalise(n), str) for n in {name for name, _, _ in table.statements}
    }
    statements: list[Statement] = [
        (name, state, by_name[name](text.written(cell))) for name, state, cell in table.statements
    ]
    return replace(table, statements=statements)


def coded_answers(tallies: Mapping[str, Tally], codes: Codes) -> dict[str, Column]:
    """Beside such a code, 1 and 2 are answers too."""
    return {
        key: Column(seen.name, "category")
        for key, seen in tallies.items()
        if seen.name in codes and _numbers(seen).keys() == {1, 2}
    }


def check_unknown_labels(labels: Labels, options: CohortOptions, where: str) -> None:
    """Stop where such a code, or such a word, would be a non-event or a class."""
    others = labels.negative if isinstance(labels, EventLabels) else labels.classes
    numbers = {name: text.number(text.normalise(name)) for name in (*others, *options.positive)}
    codes = stand_out({number for number in numbers.values() if number is not None})
    codes -= {-1} if labels.classes else set()  # As classes are often numbered.
    named = set(map(text.normalise, options.competing))
    if unknown := [
        name
        for name in others
        if (numbers[name] in codes or _WORDS.fullmatch(text.normalise(name)))
        and text.normalise(name) not in named
    ]:
        rule = ",".join(f"{name}=missing" for name in unknown)
        raise TableError(
            f"{where}: {listed(unknown)} may mean 'not known'. If so, add --codes "
            f'"{options.label}:{rule}". If not, give each another meaning there, such as =no.'
        )
