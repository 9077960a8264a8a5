"""A stay's hours are near copies, so a repeating study is learned from a sample of them."""

from collections import Counter
from math import ceil
from typing import NamedTuple, Self

import polars as pl

# The size of the even sample, to train and to evaluate, and how many events training may have.
TRAINED, EVALUATED, EVENTS = 40_000, 120_000, 10_000
IS_EVENT = pl.col("truth").fill_null(False)


class Sampling(NamedTuple):
    """Every nth prediction, of events and of others apart, so that the event rate is kept exactly.
    Training takes further events, which are marked as extra."""

    step: int
    event_step: int  # It divides `step`.

    @classmethod
    def of(cls, counts: Counter[bool], *, learns: bool) -> Self | None:
        """`counts` are of the predictions, by whether they have the event. None takes them all."""
        step = ceil(counts.total() / (TRAINED if learns else EVALUATED))
        event_step = min(max(ceil(counts[True] / EVENTS), 1), step) if learns else step
        return cls(ceil(step / event_step) * event_step, event_step) if step > 1 else None

    def mark(self, found: pl.DataFrame) -> pl.DataFrame:
        """Adds `is_sampled` and `is_extra`."""
        place = pl.int_range(pl.len()).over(IS_EVENT, pl.col("excluded").is_null()) + self.step // 2
        is_extra = IS_EVENT & (place % self.event_step == 0) & (place % self.step != 0)
        return found.with_columns(is_sampled=is_extra | (place % self.step == 0), is_extra=is_extra)
