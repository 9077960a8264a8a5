"""The dated events that a risk rests on, and how often they come."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from aminet.codes import BIRTH, is_diagnosis
from aminet.findings.vocabulary import FEWEST_PATIENTS, Concept, History, Vocabulary
from aminet.study.pace import Arrivals, Pace
from aminet.time import ALWAYS, DAY, HOUR, NEVER
from training.cohort.history_findings import Plan, Shard, as_columns
from training.cohort.study import AS_OF, AS_OF_END, KNOWN, nearest
from training.sources.source import Problems

NEARLY_ALL, HARDLY_ANY = 0.95, 0.01
REACH_QUANTILES = (0.5, 0.8)
AT = pl.col("at")


def dated_concepts(history: History, findings: Collection[str]) -> list[Concept]:
    """Those that give one of these findings, and that pass with time."""
    return [
        concept
        for concept in history.concepts
        if any(name in findings for name in concept.findings)
        and not (concept.lasts or concept.is_clock or BIRTH in concept.codes)
    ]


def results_in(plan: Plan, events: pl.DataFrame, concepts: Sequence[Concept]) -> pl.DataFrame:
    """The usable events of these concepts, each with its `concept` and when it was known (`at`).

    A model that has measurements rests on those, so only they are `is_result`.
    """
    summariser, codes = plan.summariser(), plan.study.codes
    of_stays = [*codes.get("[stay] start", ()), *codes.get("[stay] end", ())]
    events = plan.read(summariser, events.filter(pl.col("time") != ALWAYS))
    events = events.remove(pl.col("code").is_in(of_stays))
    events, columns = as_columns(events.with_columns(patient=0))
    wanted = {concept.name: concept for concept in concepts}
    names = {n: c.name for n, c in enumerate(plan.history.concepts) if c.name in wanted}
    numbers = [name for name, concept in wanted.items() if concept.kind == "number"]
    place = pl.Series(summariser.interpreter.usable(columns)[0])
    concept = place.replace_strict(names, default=None, return_dtype=pl.String)
    kept = ("subject", "source", "resource", "start", "number", "text")
    events = events.select(*kept, concept=concept, at=KNOWN).drop_nulls("concept")
    return events.with_columns(is_result=pl.col("concept").is_in(numbers or list(wanted)))


def look_back_start(plan: Plan) -> pl.Expr:
    days = plan.history.look_back_days
    return pl.lit(ALWAYS + 1) if days is None else AS_OF - round(days * DAY)


def newest_results(plan: Plan, found: pl.DataFrame, results: pl.DataFrame) -> pl.Expr:
    """By prediction, when its newest result was taken. Null if the look-back holds none."""
    own = results.filter("is_result")
    known, taken = (
        pl.lit(nearest(found, own, "at", value, "<=", to=AS_OF_END))
        for value in (AT, pl.col("start").cum_max())
    )
    return pl.when(known >= look_back_start(plan)).then(taken)


def reach_of(plan: Plan, found: pl.DataFrame, results: pl.DataFrame) -> pl.Series:
    """By prediction, the days back to its oldest event, or 0 if that is within its own stay."""
    oldest = pl.lit(nearest(found, results, "at", AT, ">=", to=look_back_start(plan)))
    is_earlier = oldest < pl.min_horizontal("stay_start", AS_OF)
    return found.select(pl.when(is_earlier).then((AS_OF - oldest) / DAY).otherwise(0)).to_series()


def in_a_stay(results: pl.DataFrame, stays: pl.DataFrame, margin: int = 0) -> pl.Series:
    start = pl.col("start")
    end = nearest(results, stays, "start", pl.col("end"), "<=", to=start + margin)
    return (end + margin >= results["start"]).fill_null(False)


class Measures(NamedTuple):
    """Of one shard, which is a random sample of the patients."""

    results: pl.DataFrame  # By `concept` and `source`: its `patients`, `moments` and `inside`.
    rates: pl.DataFrame  # For each patient and `concept`, the events `per_day` of their stays.
    patients: int  # Who have a stay.
    days: float  # In stays.
    stay_events: int
    predictions: pl.DataFrame
    events: pl.DataFrame  # As `results_in` gives them.


def measure(
    concepts: Sequence[Concept], sources: Mapping[str, str], plan: Plan, shard: Shard
) -> Measures:
    events, study = shard.frame, plan.study
    found = study.predictions(events, shard.listed, Problems())
    found, stays = found.filter(pl.col("excluded").is_null()), study.stays(events, Problems())
    results = results_in(plan, events, concepts)
    moments = results.unique(["subject", "concept", "at"])
    moments = moments.with_columns(inside=in_a_stay(moments, stays), source=source_of(sources))
    length = (pl.col("end").clip(upper_bound=study.records_end) - pl.col("start")).clip(0)
    days = stays.group_by("subject").agg(days=(length / DAY).sum())
    counts = moments.filter("inside").group_by("subject", "concept").len().join(days, "subject")
    return Measures(
        moments.group_by("concept", "source").agg(
            pl.sum("inside"), moments=pl.len(), patients=pl.n_unique("subject")
        ),
        counts.select("concept", per_day=pl.col("len") / pl.col("days").clip(HOUR / DAY)),
        len(days),
        float(days["days"].sum()),
        len(stays) + int((stays["end"] != NEVER).sum()),
        found["subject", "as_of", "as_of_end", "stay_start"],
        results["subject", "concept", "start", "at", "is_result"],
    )


def source_of(sources: Mapping[str, str]) -> pl.Expr:
    """`sources` are as `source_names` gives them."""
    named = pl.col("source").replace_strict(sources, default=None, return_dtype=pl.String)
    return pl.coalesce(named, "resource", pl.lit("events"))


def pace_of(plan: Plan, seen: Measures, model: Vocabulary) -> Pace:
    days = seen.days if plan.study.rules.predicts_in_stays else 0
    is_used = ~pl.col("concept").is_in(list(model.unused_concepts))
    counts = seen.results.filter(is_used, pl.col("patients") >= FEWEST_PATIENTS).sort(
        "patients", "source"
    )
    counts = counts.group_by("concept").agg(pl.last("source"), pl.sum("inside", "moments"))
    # Coders add these days after their time, so the latest are always missing.
    billed = [
        concept.name
        for concept in (plan.history.concepts if plan.history.billing else ())
        if any(is_diagnosis(code, concept.resources) for code in concept.codes)
    ]
    found, results = seen.predictions, seen.events.filter(is_used)
    results = results.with_columns(is_result=pl.col("is_result") | ~pl.col("is_result").any())
    ages, reach = found.select(
        age=(AS_OF - newest_results(plan, found, results)).clip(0) / HOUR,
        reach=reach_of(plan, found, results),
    )
    has_results = len(ages) and ages.count() >= NEARLY_ALL * len(ages)
    cuts = {_rounded(reach.quantile(share) or 0) for share in REACH_QUANTILES} - {0}
    return Pace(
        concepts={
            name: Arrivals(
                source=source,
                per_day=_rounded(_typical_rate(seen, name, days)),
                only_in_stays=bool(days) and inside >= NEARLY_ALL * moments,
            )
            for name, source, inside, moments in counts.sort("concept").rows()
            if name not in billed
        },
        stay_events_per_day=_rounded(seen.stay_events / days) if days else 0,
        usual_age_hours=(
            max(_rounded(ages.quantile(1 - HARDLY_ANY) or 0), 1) if has_results else None
        ),
        reach=[(cut, _rounded(int((reach > cut).sum()) / len(reach))) for cut in sorted(cuts)],
    )


def _typical_rate(seen: Measures, concept: str, days: float) -> float:
    """The median patient's, since a few who are tested hourly would make the mean too high for a
    small ward. Where most have none, each of the others counts once."""
    rates = seen.rates.filter(concept=concept)["per_day"].to_numpy()
    untested = np.zeros(seen.patients - len(rates))
    return max(float(np.median(np.r_[rates, untested])), len(rates) / days) if days else 0


def _rounded(figure: float) -> float:
    """So that no quantile is one patient's."""
    return float(f"{figure:.2g}")
