"""The times of a study's predictions."""

import polars as pl

from service.inference.history.events import DAY, HOUR
from service.inference.history.study import IndexRule
from service.parsing.errors import TableError
from training.data.history.study.frames import AS_OF, NEVER, TOO_SHORT, is_date, leave_out, start_of

_TIME, _END = pl.col("time"), pl.col("end")


def as_of_times(
    anchors: pl.DataFrame, rule: IndexRule, records_end: int, most: int
) -> pl.DataFrame:
    """The predictions that follow from each index event or stay.

    Args:
        anchors: With the `time` of each, and the `end` of its stay, which may be `NEVER`.
        records_end: The last time at which there may be a prediction.
        most: How many is too many.

    Returns:
        `as_of`, and `is_date` where that is a date with no time, as its anchor is.
    """
    anchors = anchors.with_columns(as_of=start_of(_TIME), excluded=pl.lit(None, pl.String))
    if rule.at == "end":
        # As of its last date, a stay that began at some hour of that date would be still to come.
        is_early = start_of(_END) < AS_OF
        return anchors.filter(_END != NEVER).with_columns(
            as_of=pl.when(is_early).then(_END).otherwise(start_of(_END)),
            is_date=is_date(_END) & ~is_early,
        )
    if not (rule.after_hours or rule.interval_days):
        return anchors.with_columns(is_date=is_date(_TIME))
    interval = max(round((rule.interval_days or 0) * DAY), 1)
    first = AS_OF + (interval if rule.after_hours is None else round(rule.after_hours * HOUR))
    # A stay that ends on a date with no time may have ended at any hour of it.
    last = pl.when(_END == NEVER).then(records_end).otherwise(start_of(_END) - 1 + is_date(_END))
    count = ((last - first) // interval + 1).clip(0, None if rule.interval_days else 1)
    anchors = anchors.with_columns(as_of=first, count=count, is_date=False)
    if (total := anchors["count"].cast(pl.Float64).sum()) > most:
        raise TableError(
            f"[index]: this interval would make over {total:,.0f} predictions, which is too many. "
            "Give a longer every_hours or every_days, and check that the stays have ends."
        )
    anchors = anchors.filter((pl.col("count") > 0) | (_END != NEVER))
    anchors = leave_out(anchors, pl.col("count") == 0, TOO_SHORT)
    steps = anchors.with_columns(step=pl.int_ranges(pl.col("count").clip(1))).explode("step")
    steps = steps.with_columns(AS_OF + pl.col("step") * interval).drop("count", "step")
    return steps.filter(AS_OF >= _TIME)  # An anchor with only a date is known when that is over.
