"""Every prediction of a repeating study's patients, with its risk: what alerts are counted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl

from service.inference.findings.bags import Array
from service.inference.history.alerts import Timeline
from service.inference.history.study import Study

# Whose risks they are: fold models', a model's on its own training patients, or a saved model's.
Scorer = Literal["out of fold", "apparent", "saved"]


@dataclass(frozen=True)
class Watched:
    """Arrays are (prediction,), in the timeline's order."""

    timeline: Timeline
    risks: Array
    scores: Array  # Those of --against, or NaN.
    cells: Callable[[str], Array]  # Of a column that the report breaks figures down by.
    scorer: Scorer
    is_sample: bool  # Of the patients, each with all their predictions.

    @classmethod
    def of(
        cls, parts: Sequence[pl.DataFrame], study: Study, scorer: Scorer, *, is_sample: bool
    ) -> Self:
        """`parts` have a study's `id`, `date`, `truth` and `days`, with `risk`, `score`, and a
        `cells:NAME` for each breakdown."""
        assert study.interval_days
        rows = pl.concat(parts).sort("id", "date")
        hours = rows.select(pl.when("truth").then(pl.col("days") * 24)).to_series()
        timeline = Timeline(
            patients=rows["id"].rle_id().to_numpy().astype(np.int64),
            seconds=rows["date"].dt.epoch("s").to_numpy(),
            hours_to_event=hours.fill_null(np.nan).to_numpy(),
            is_known=rows["truth"].is_not_null().to_numpy(),
            interval_days=study.interval_days,
            snooze_hours=study.snooze_hours or 0,
        )
        columns = rows.select(pl.selectors.starts_with("cells:"))
        return cls(
            timeline,
            rows["risk"].to_numpy(),
            rows["score"].to_numpy(),
            lambda name: columns[f"cells:{name}"].to_numpy(),
            scorer,
            is_sample,
        )
