"""Reads a cohort with an earlier version's options, which were about other files."""

from collections.abc import Sequence

from aminet.errors import TableError
from aminet.model.manifest import Manifest
from training.address import Location
from training.cohort.cohort import Cohort, read_cohort
from training.options import FitOptions
from training.runtime.progress import Progress

# How a file spells things. Wrongly applied, each of these misreads it in silence.
SPELLING = {"encoding": "--encoding", "decimal": "--decimal", "date_format": "--date-format"}
PARTS = {"sheet": "no sheet", "member": "no table"}  # Wrongly applied, each stops the run.


def read_for_retraining(
    data: Sequence[Location], options: FitOptions, parent: Manifest, progress: Progress
) -> tuple[Cohort, FitOptions]:
    """The parent's spelling is used only for files that cannot be read without it, and its sheet
    only for files that have it. Each refusal names the option that it is about."""
    tried = options.model_copy(update=dict.fromkeys(options.inherited.intersection(SPELLING)))
    left = {name: hint for name, hint in (SPELLING | PARTS).items() if name in options.inherited}
    while True:
        try:
            cohort = read_cohort(data, tried, parent=parent, progress=progress)
            break
        except TableError as refusal:
            if not (name := next((n for n, hint in left.items() if hint in str(refusal)), None)):
                raise
        del left[name]
        tried = tried.model_copy(
            update={name: getattr(options, name) if name in SPELLING else None}
        )
    cohort.notes += [
        f"Read with --{name.replace('_', '-')} {getattr(tried, name)}, as {parent.name}'s "
        "files were, since these cannot be read without it. If that is wrong, give another."
        for name in SPELLING
        if name in options.inherited and name not in left
    ]
    return cohort, tried
