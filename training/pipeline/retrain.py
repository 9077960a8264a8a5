"""Reads a cohort with an earlier version's options, which were about other files."""

from collections.abc import Collection, Sequence
from itertools import combinations
from pathlib import Path

from aminet.errors import TableError
from aminet.model.manifest import Manifest
from training.cohort.cohort import Cohort, read_cohort
from training.options import FitOptions
from training.runtime.progress import Progress

# How a file spells things. Wrongly applied, each of these misreads it in silence.
SPELLING = ("encoding", "decimal", "date_format")
PARTS = ("sheet", "member")  # Wrongly applied, each stops the run.


def read_for_retraining(
    data: Sequence[Path],
    options: FitOptions,
    parent: Manifest,
    inherited: Collection[str],
    progress: Progress,
) -> tuple[Cohort, FitOptions]:
    """The parent's spelling is used only for files that cannot be read without it, and its sheet
    only for files that have it."""
    own = [name for name in (*SPELLING, *PARTS) if name in inherited]
    refusals = []
    for changed in (each for size in range(len(own) + 1) for each in combinations(own, size)):
        unused = [name for name in own if (name in SPELLING) != (name in changed)]
        tried = options.model_copy(update=dict.fromkeys(unused))
        try:
            cohort = read_cohort(data, tried, parent=parent, optional=inherited, progress=progress)
        except TableError as refusal:
            refusals.append(refusal)
            continue
        cohort.notes += [
            f"Read with --{name.replace('_', '-')} {getattr(tried, name)}, as {parent.name}'s "
            "files were, since these cannot be read without it. If that is wrong, give another."
            for name in changed
            if name in SPELLING
        ]
        return cohort, tried
    # Text in the parent's encoding is no fault, and would hide the real one.
    raise next((each for each in refusals if "--encoding" not in str(each)), refusals[0])
