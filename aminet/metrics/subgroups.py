"""Subgroups of patients, and small-cell suppression: a count of a few could identify one."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from aminet import text
from aminet.arrays import Array
from aminet.codes import is_personal, sex_stated_by
from aminet.findings.vocabulary import FEWEST_PATIENTS, Kind, Vocabulary

# Smaller groups are not shown: their figures mean little, and could point to a person.
FEWEST_SHOWN = 20
MOST_LEVELS = 12
STAY_BANDS = (0, 24, 48, 96, 168, np.inf)  # Hours.
NOT_RECORDED = "not recorded"


def is_small(patients: Array) -> Array:
    return np.asarray((patients > 0) & (patients < FEWEST_PATIENTS))


def withheld(small: Array, counts: Array) -> Array:
    """Which of `counts` to hide: the `small` ones, and a complementary cell beside a lone one."""
    others = np.flatnonzero(~small & (counts > 0))
    hidden = small.copy()
    if small.sum() == 1 and len(others):
        hidden[others[counts[others].argmin()]] = True
    return hidden


def disclosable(
    patients: Array, by_event: Sequence[Sequence[int]] | None
) -> list[Callable[[str], bool] | None]:
    """By level, which figures may be shown, by their names, or None if none may.

    Args:
        patients: (level,) how many each has.
        by_event: (level, 2) how many without the event and with it. None for classes.
    """
    counts = np.reshape(by_event or [], (len(patients), -1 if by_event else 0))
    has_few = is_small(counts).sum(axis=1) > 0
    # An event's rate gives its count, and the other levels' rates give the last one's.
    hides_rate = withheld(has_few | (patients < FEWEST_SHOWN), patients)

    def rule(level: int) -> Callable[[str], bool]:
        if has_few[level]:
            return lambda name: name == "mean_probability"
        return lambda name: not (hides_rate[level] and name == "observed_rate")

    return [rule(level) if count >= FEWEST_SHOWN else None for level, count in enumerate(patients)]


def is_stay_clock(name: str) -> bool:
    return text.normalise(name) in ("hours in the stay", "days in the stay")


def is_obvious(finding: str) -> bool:
    """Whether it is an age, a sex or the time in the stay."""
    return is_personal(finding) or is_stay_clock(finding)


def usual_subgroups(vocabulary: Vocabulary) -> list[str]:
    """Those of its findings that are obvious. A history's sexes are one column."""
    names = (f.name for f in vocabulary.findings if is_obvious(f.name))
    return list(dict.fromkeys("sex" if sex_stated_by(name) else name for name in names))


def levels_of(
    cells: Array, patients: Array, kind: Kind | None, name: str = ""
) -> Iterator[tuple[str, Array]]:
    """The commonest of (row,) normalised cells or, if they are many amounts, their thirds. The time
    in a stay has bands of its own."""
    if set(cells.tolist()) == {"present", ""}:  # A listed finding, which others simply lack.
        yield "yes", cells != ""
        yield "no", cells == ""
        return
    counts = Counter(cell for cell in cells.tolist() if cell not in text.MISSING)
    numbers = {cell: parsed[0] for cell in counts if (parsed := text.quantity(cell))}
    has_words = counts.keys() - numbers.keys() - text.MISSING_NUMBER
    amounts = np.array([numbers.get(cell, np.nan) for cell in cells])
    if is_stay_clock(name) and not has_words:
        hours = amounts * (24 if text.normalise(name).startswith("days") else 1)
        for since, until in pairwise(STAY_BANDS):
            level = f"{since} to {until:g} hours" if until < np.inf else f"over {since} hours"
            if (chosen := (hours <= until) & ((hours > since) | (since == 0))).any():
                yield level, chosen
        return
    if len(numbers) <= MOST_LEVELS or has_words or kind == "category":
        for cell, _ in sorted(counts.most_common(MOST_LEVELS)):
            yield cell, cells == cell
        is_blank = np.array([cell not in counts for cell in cells])
    else:
        is_blank = np.isnan(amounts)
        held = np.unique(amounts[~is_blank] + 1j * patients[~is_blank]).real
        thirds = np.quantile(amounts[~is_blank], [1 / 3, 2 / 3], method="nearest")
        low, high = (shared_value(cut, held) for cut in thirds.tolist())
        yield f"up to {low:g}", amounts <= low
        yield f"over {low:g}, up to {high:g}", (amounts > low) & (amounts <= high)
        yield f"over {high:g}", amounts > high
    if is_blank.any():
        yield NOT_RECORDED, is_blank


def shared_value(knot: float, held: Array) -> float:
    """The knot if enough patients have it. Otherwise a round number that stands for several."""
    first, stop = np.searchsorted(held, knot), np.searchsorted(held, knot, side="right")
    if stop - first >= FEWEST_PATIENTS:
        return knot
    # An end moves outwards, so that no training patient is out of range.
    margin = (held[-1] - held[0]) / 10
    if stop == len(held):
        return _roundest(knot, knot + max(margin, knot - held[-FEWEST_PATIENTS]))
    if first == 0:
        low = knot - max(margin, held[FEWEST_PATIENTS - 1] - knot)
        return _roundest(max(low, 0) if knot >= 0 else low, knot)
    start = int(np.clip(first - FEWEST_PATIENTS // 2, 0, len(held) - FEWEST_PATIENTS))
    return _roundest(held[start], held[start + FEWEST_PATIENTS - 1])


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits between the two."""
    if low <= 0 <= high:
        return 0.0
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high))))
    candidates = (
        round(float(low / 2 + high / 2), digits) for digits in range(coarsest, coarsest + 18)
    )
    return next((candidate for candidate in candidates if low <= candidate <= high), float(low))
