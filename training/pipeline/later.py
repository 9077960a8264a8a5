"""The test on later patients: a model is always used on those who come after its training.

The latest fifth of the records is tested on, or those from `--later-from`. That model learns only
from outcomes that were known before the cut, and from no patient whom it tests. Its figures are
`performance.later` in the manifest.
"""

from datetime import date

import numpy as np
import polars as pl

from aminet.errors import TableError
from aminet.findings.vocabulary import FEWEST_PATIENTS
from training.cohort.cohort import Cohort
from training.cohort.folds import Fold
from training.options import FitOptions

LATEST_SHARE = 0.2
TRAINED_ON = 2  # Times the fewest patients of a class that any model needs.


def later_fold(cohort: Cohort, options: FitOptions) -> Fold | None:
    """Its name is its first day. It trains only on outcomes that were known before that, and on no
    patient whom it tests. None if the records have no dates, or too few lie on one side."""
    records, asked = cohort.table.records, options.later_from
    days = records["day"].filter(~cohort.is_extra).drop_nulls().sort()
    if len(days) < LATEST_SHARE * len(cohort):
        if asked:
            raise TableError("--later-from needs the date of each record. Name it with --date.")
        return None
    cut: date = asked or days[int((1 - LATEST_SHARE) * len(days))]
    test = (records["day"] >= cut).fill_null(False).to_numpy()
    known = records.select(_known_by(records, options) < cut).to_series().fill_null(False)
    train = known.to_numpy() & ~np.isin(cohort.groups, cohort.groups[test])
    test = test & ~cohort.is_extra
    trained, tested = (
        [len(np.unique(cohort.groups[side & (cohort.y == each)])) for each in np.unique(cohort.y)]
        for side in (train, test & (cohort.labels.weights > 0))
    )
    if min(trained) >= TRAINED_ON * cohort.labels.fewest and sorted(tested)[-2] >= FEWEST_PATIENTS:
        return Fold(cut.isoformat(), train, test)
    if asked:
        raise TableError(
            f"--later-from {asked}: too few patients of some outcome come after it, or had their "
            "outcome known before it. Choose another day."
        )
    return None


def _known_by(records: pl.DataFrame, options: FitOptions) -> pl.Expr:
    """The day of the horizon's end, even for an event that came sooner, or the latest records to be
    learned from would all be events. With no horizon, that of the stay's end."""
    if options.horizon:
        return pl.col("day") + pl.duration(days=int(np.ceil(options.horizon)))
    if "stay_end" not in records:
        return pl.col("day")
    length = (pl.col("stay_end") - pl.col("date").dt.epoch("us")).clip(0, 10**16)
    return pl.col("day") + pl.duration(microseconds=length.fill_null(0)) + pl.duration(days=1)
