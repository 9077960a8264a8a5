"""A history's events as the summariser takes them, and the results that it cannot use."""

from collections.abc import Collection

import numpy as np
import polars as pl

from service.inference.findings.bags import Array
from service.inference.history.events import ALWAYS, DAY, UNDATED
from service.inference.history.interpreter import OTHER_UNIT, UNUSABLE, Events
from service.inference.history.summariser import Summariser
from training.data.history.form import Problems
from training.data.io.cells import each
from training.data.unit_faults import Results, UnitFaults

# A column of predictions: the latest unusable event of each concept in the look-back.
LEFT_OUT = "left_out"
_LABEL = ("code", "text", "unit")
_TIME = pl.col("time")


def as_columns(events: pl.DataFrame) -> tuple[pl.DataFrame, Events]:
    """The events in the order of their columns. Only what is marked to last holds with no time."""
    labels = events.select(_LABEL).unique(maintain_order=True)
    events = events.join(labels.with_row_index("label"), on=_LABEL, nulls_equal=True)
    is_blank = (_TIME == ALWAYS) & ~pl.col("lasts").fill_null(False)
    times = pl.when(is_blank).then(UNDATED).otherwise(_TIME)
    patients, at, numbers, ids = (
        column.to_numpy() for column in events.select("patient", times, "number", "label")
    )
    return events, Events(patients, at, numbers, ids, labels.rows())


def judge_units(
    summariser: Summariser, events: pl.DataFrame, faults: UnitFaults, known: Collection[str]
) -> None:
    """`known` are the concepts that a trained model relies on. In training, a concept's unit is
    only its commonest."""
    concepts = summariser.history.concepts
    measured = [c for c in events["code"].unique() if (it := summariser.concept(c)) and it.unit]
    distinct = events.filter(pl.col("code").is_in(measured)).group_by("source", "number", *_LABEL)
    rows, columns = as_columns(distinct.len().with_columns(patient=0, time=0, lasts=False))
    outcomes, values, _ = summariser.interpreter.values(columns)
    rows = rows.with_columns(
        name=each(rows["code"], lambda code: getattr(summariser.concept(code), "name", None)),
        outcome=outcomes,
        value=values,
        has_unit=pl.col("unit").is_not_null() | pl.col("number").is_null(),
    )
    places = {concept.name: index for index, concept in enumerate(concepts)}
    for (source, name), own in rows.group_by("source", "name"):
        read = own.filter(pl.col("outcome") >= 0)
        key = source, name, str(concepts[places[name]].unit)
        if name in known:
            faults.results[*key, "another unit"] += int(own.filter(outcome=OTHER_UNIT)["len"].sum())
        if limits := summariser.interpreter.limits(places[name]):
            arrays = (column.to_numpy() for column in read["value", "has_unit", "len"])
            faults.add(source, name, limits, Results(*arrays))
        else:
            faults.results[*key, None] += int(read["len"].sum())


def unusable(
    summariser: Summariser, events: pl.DataFrame, outcomes: Array, problems: Problems
) -> pl.DataFrame:
    """Those events, each with its concept's `name`. They are counted in `problems`."""
    unused = events.with_columns(outcome=outcomes).filter(np.isin(outcomes, list(UNUSABLE)))
    unused, names = unused.sort(-pl.col("outcome"), "code", "source", "line"), {}
    for (outcome, code), own in unused.group_by("outcome", "code", maintain_order=True):
        concept = summariser.concept(code)
        assert concept is not None
        names[code], unit = concept.name, f" ({concept.unit})" if concept.unit else ""
        what = f"results for {concept.name!r}{unit} are {UNUSABLE[outcome]}"
        problems.add(what, f"{own['source'][0]}, line {own['line'][0]}", len(own))
    return unused.with_columns(name=pl.col("code").replace(names))


def with_left_out(found: pl.DataFrame, unused: pl.DataFrame, days: float | None) -> pl.DataFrame:
    found, by = found.with_row_index("index"), ["patient", "name"]
    unused = unused.select(*by, "time", "number", "text", "unit").sort("time")
    pairs = found.select("index", "patient", "as_of").join(unused[by].unique(), "patient")
    latest = pairs.sort("as_of").join_asof(
        unused, left_on="as_of", right_on="time", by=by, coalesce=False, check_sortedness=False
    )
    start = ALWAYS if days is None else pl.col("as_of") - round(days * DAY)
    latest = latest.filter((_TIME == ALWAYS) | (start <= _TIME)).sort("name")
    lists = latest.group_by("index").agg(pl.struct(unused.columns[1:]).alias(LEFT_OUT))
    return found.join(lists, "index", "left", maintain_order="left").drop("index")
