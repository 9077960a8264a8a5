"""The sepsis study as an analyst would script it, in plain Polars and XGBoost.

It has the same summaries, but checks nothing, and does not calibrate or explain.
"""

import sys
from pathlib import Path

import polars as pl
from xgboost import XGBClassifier

HOUR = pl.duration(hours=1)


def features(folder: Path) -> tuple[pl.DataFrame, pl.Series]:
    stays = pl.read_csv(folder / "sepsis_stays.csv", try_parse_dates=True)
    hours = pl.read_parquet(folder / "sepsis_hours.parquet").cast({"patient": pl.Int64})
    time, stop = pl.col("time"), pl.min_horizontal("icu_out", "sepsis_onset")
    grid = stays.with_columns(
        time=pl.datetime_ranges(pl.col("icu_in") + HOUR, stop, "1h", closed="left")
    )
    rows = grid.explode("time").drop_nulls("time").join(hours, ["patient", "time"], "left")
    found = [((time - pl.col(name)) / HOUR).alias(name) for name in ("icu_in", "hospital_in")]
    found += [pl.col("age"), pl.col("sex") == "male", pl.col("unit") == "medical"]
    for name in hours.columns[2:]:
        value = pl.col(name)
        summaries = (
            value.forward_fill(48),
            value.rolling_min(49, min_samples=1),
            value.rolling_max(49, min_samples=1),
            value.rolling_mean(49, min_samples=1),
            (time - pl.when(value.is_not_null()).then(time).forward_fill(48)) / HOUR,
        )
        found += [each.over("patient").alias(f"{name}{i}") for i, each in enumerate(summaries)]
    rows = rows.sort("patient", "time")
    events = rows.select((pl.col("sepsis_onset") <= time + 12 * HOUR).fill_null(False))
    return rows.select(each.cast(pl.Float32) for each in found), events.to_series()


def new_model() -> XGBClassifier:
    shape = {"max_depth": 4, "subsample": 0.8, "colsample_bynode": 0.3, "min_child_weight": 20}
    return XGBClassifier(n_estimators=300, learning_rate=0.04, random_state=0, **shape)


if __name__ == "__main__":
    step, folder, saved = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
    (columns, events), model = features(folder), new_model()
    if step == "fit":
        model.fit(columns.to_numpy(), events.to_numpy()).save_model(saved)
    else:
        model.load_model(saved)
        pl.DataFrame(model.predict_proba(columns.to_numpy())).write_csv(folder / "peer.csv")
