"""Scores in the schema that meds-evaluation reads."""

from collections.abc import Collection, Sequence
from typing import IO

import polars as pl

from training.data.history.form import whole
from training.data.history.listed import has_meds_labels, meds_labels
from training.data.options import CohortOptions


def write_predictions(
    parts: Sequence[pl.DataFrame],
    file: IO[bytes],
    options: CohortOptions,
    inherited: Collection[str],
) -> list[str]:
    """Write `score_rows`'s rows, with their `prediction_time`, as Parquet. Returns warnings."""
    rows, warnings = pl.concat(parts), []
    labels = meds_labels(options, inherited) if has_meds_labels(options) else None
    labels = rows.get_column("boolean_value", default=labels)
    if labels is None or len(labels) != len(rows):
        labels = pl.repeat(None, len(rows), dtype=pl.Boolean, eager=True)
        warnings.append("meds-evaluation needs each row's boolean_value. Give it in --at.")
    ids = rows.select(whole(pl.col("id"))).to_series()
    numbers = ids.cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).equals(ids):
        ids = numbers
    else:
        warnings.append("MEDS's subject_id is a whole number. These are not, and stay text.")
    # An empty probability would stop meds-evaluation.
    if len(unscored := rows.filter(pl.col("probability").is_null())):
        warnings.append(
            f"{len(unscored):,} records have no score, and are not in the file. --out FILE.csv "
            f"says why for each. The first: {unscored['problem'][0]}"
        )
    rows.select(
        subject_id=ids,
        prediction_time=pl.col("prediction_time").dt.replace_time_zone(None),
        boolean_value=labels,
        predicted_boolean_value="flagged",
        predicted_boolean_probability=pl.col("probability").cast(pl.Float64),
    ).drop_nulls("predicted_boolean_probability").write_parquet(file)
    return warnings
