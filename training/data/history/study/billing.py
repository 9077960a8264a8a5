"""Diagnoses that are coded after discharge, but dated at admission, leak into a prediction."""

from collections import Counter

import polars as pl

from service.inference.findings.vocabulary import FEWEST_PATIENTS
from service.inference.history.events import ALWAYS, DAY
from training.data.history.study.frames import AS_OF, NEVER, nearest, start_of

_TIME, _CODE = pl.col("time"), pl.col("code")
_DIAGNOSIS, _ADMISSION = r"(?i)^(diagnos|dx\b|icd)|/sid/icd", r"(?i)admi(t|ssion)"


def count_stays(events: pl.DataFrame, stays: pl.DataFrame, found: pl.DataFrame) -> Counter[bool]:
    """Of the stays with a prediction and a diagnosis, by whether all of those share its start."""
    codes, kind = events["code"].unique(), pl.col("resource")
    diagnosis, admission = (
        _CODE.is_in(codes.filter(codes.str.contains(each)).implode())
        for each in (_DIAGNOSIS, _ADMISSION)
    )
    diagnoses = events.filter((kind == "Condition") | diagnosis, _TIME != ALWAYS)
    if not len(stays):
        is_stay = (kind == "Encounter") & (pl.col("end") - _TIME >= DAY)
        stays = events.filter(is_stay | (admission & ~diagnosis), _TIME != ALWAYS)
    stays = stays.select("subject", pl.col("end").fill_null(NEVER), start=start_of(_TIME))

    def placed(rows: pl.DataFrame) -> pl.DataFrame:
        start, end = (nearest(rows, stays, "start", pl.col(n), "<=") for n in ("start", "end"))
        return rows.select("subject", "as_of", start=start).filter(start_of(pl.lit(end)) > AS_OF)

    inside = placed(diagnoses.with_columns(as_of=start_of(_TIME)))
    inside = inside.join(placed(found), ["subject", "start"], "semi")
    at_start = inside.group_by("subject", "start").agg(all=AS_OF.eq(pl.col("start")).all())
    return Counter(at_start["all"])


def billing_warnings(counts: Counter[bool]) -> list[str]:
    if counts[True] < max(FEWEST_PATIENTS, 0.8 * counts.total()):
        return []
    return [
        f"Possible leakage: in {counts[True]:,} of {counts.total():,} stays, every diagnosis is "
        "dated at the stay's start. Billing diagnoses are coded after discharge, so they were not "
        "known at a prediction during the stay. Date them at discharge, or --drop them."
    ]
