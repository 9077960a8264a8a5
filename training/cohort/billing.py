"""Billing diagnoses: they are stamped at a stay's start or end, but coders add them after it.

If every diagnosis is stamped so in 80% of the stays, and at least 5, `fit` says so. Such a
diagnosis is then a finding only after its stay, in requests too. `[lag_hours]`, even of 0, or
`recorded` overrules this. A diagnosis is a Condition, an ICD code, or a code that begins with
`DIAGNOS`, `DX` or `DRG`.
"""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

from aminet.codes import is_diagnosis, matcher
from aminet.findings.vocabulary import FEWEST_PATIENTS, Billing
from aminet.time import ALWAYS, DAY
from training.cohort.samples import AppliedStudy
from training.cohort.study import AS_OF, find_stays, nearest
from training.sources.cells import each
from training.sources.source import Problems

MOSTLY = 0.8  # Of the stays that have a diagnosis.
_START, _TIME, _END = pl.col("start"), pl.col("time"), pl.col("end")


def stay_codes(study: AppliedStudy, codes: Iterable[str]) -> Billing:
    """The study's stays or, if it has none, those that these codes suggest."""
    if stay := study.rules.stay:
        return Billing(starts=stay.start, ends=stay.end)
    kinds = {code.partition("//")[0] + "*" for code in codes if not is_diagnosis(code)}
    starts, ends = (
        sorted(kind for kind in kinds if re.search(word, kind, re.IGNORECASE))
        for word in ("admi(t|ssion)", "discharg")
    )
    return Billing(starts=starts, ends=ends)


def _stays(events: pl.DataFrame, study: AppliedStudy) -> pl.DataFrame:
    if study.rules.stay:
        return study.stays(events, Problems())
    codes = events["code"].unique()
    guessed = stay_codes(study, codes)
    starts, ends = (list(filter(matcher(own), codes)) for own in (guessed.starts, guessed.ends))
    visits = events.filter(pl.col("resource") == "Encounter", _END - _TIME >= DAY)
    stays = find_stays(events, starts, ends or None, study.clock, Problems())
    return pl.concat([stays, visits.select(stays.columns)])


def _diagnoses(events: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """Those with no `known`, by their `index`. Of a stamped one, `over` is when its stay was."""
    is_coded = each(events["code"], is_diagnosis, pl.Boolean) | (events["resource"] == "Condition")
    own = events.with_row_index().filter(is_coded, pl.col("known").is_null(), _TIME != ALWAYS)
    # Failing its own end, a stay is over when the next one starts.
    following = nearest(stays, stays, "start", _START, ">", to=_START)
    stays = stays.with_columns(over=pl.min_horizontal(_END + 1, following))
    stamps = pl.concat(
        stays.select("subject", "over", stamp=name) for name in ("start", "end_start")
    )
    stamps = stamps.group_by("subject", "stamp").max()
    stamp, over = (
        nearest(own, stamps, "stamp", pl.col(n), "<=", to=_TIME) for n in ("stamp", "over")
    )
    return own.select(
        "index", "subject", as_of=_START, over=pl.when(stamp >= own["start"]).then(over)
    )


def count_stays(events: pl.DataFrame, study: AppliedStudy, found: pl.DataFrame) -> Counter[bool]:
    """Of the stays with a prediction and a diagnosis, by whether all of those are stamped."""
    stays = _stays(events, study)

    def placed(rows: pl.DataFrame) -> pl.DataFrame:
        start, end = (nearest(rows, stays, "start", edge, "<=") for edge in (_START, _END))
        return rows.with_columns(stay=start).filter(pl.lit(end) >= AS_OF)

    inside = placed(_diagnoses(events, stays))
    inside = inside.join(placed(found.select("subject", "as_of")), ["subject", "stay"], "semi")
    return Counter(
        inside.group_by("subject", "stay").agg(pl.col("over").is_not_null().all())["over"]
    )


def are_billed(stays: Counter[bool]) -> bool:
    return stays[True] >= max(FEWEST_PATIENTS, MOSTLY * stays.total())


def known_after_stays(events: pl.DataFrame, study: AppliedStudy) -> pl.DataFrame:
    billed = _diagnoses(events, _stays(events, study)).drop_nulls("over")
    known = events["known"].scatter(billed["index"], billed["over"])
    return events.with_columns(
        known=pl.when(known.is_not_null()).then(pl.max_horizontal(known, _TIME))
    )
