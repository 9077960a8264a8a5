"""Live performance within the groups of patients by which a version's report breaks it down."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from service.db.engine import Connection
from service.db.logged import documents
from service.inference.findings.bags import Array
from service.inference.findings.small_cells import (
    FEWEST_SHOWN,
    MOST_LEVELS,
    NOT_RECORDED,
    is_small,
    withheld,
)
from service.inference.model import Model
from service.inference.network.manifest import Manifest
from service.monitoring import estimates
from service.monitoring.performance import ScoredVisits
from service.monitoring.report import Subgroup
from service.outcomes.visits import Visit, visit_of
from service.parsing import text

_SEX = "sex: "  # A history states a sex as a finding, such as "Sex: female".


def subgroups(connection: Connection, visits: Sequence[Visit], model: Model) -> list[Subgroup]:
    """`visits` are newest first. A visit's predictions all go by the findings of its first, since
    there are too many responses to read each."""
    manifest = model.manifest
    if not (manifest.training.subgroups and visits):
        return []
    stays = [visit_of(visit.row) for visit in visits]
    firsts = {stay: visit.row.id for stay, visit in zip(stays, visits, strict=True)}
    cells, found = _cells(connection, list(firsts.values()), model), list[Subgroup]()
    for name in manifest.training.subgroups:
        values = np.array([cells[name].get(firsts[stay], "") for stay in stays], object)
        found += _measured(name, dict(_levels(values)), visits, manifest)
    return found


def _cells(connection: Connection, wanted: list[str], model: Model) -> dict[str, dict[str, str]]:
    """By subgroup and prediction id, the folded value."""
    cells, names = defaultdict[str, dict[str, str]](dict), model.manifest.training.subgroups
    known = {name: model.encoder.finding(name) for name in names}
    for key, response in documents(connection, "response", wanted):
        said = {each["name"]: each.get("value", each["state"]) for each in response["findings"]}
        for name, finding in known.items():
            if finding and finding.name in said:
                cells[name][key] = text.fold(str(said[finding.name]))
            elif text.fold(name) == "sex":
                sexes = (each for each in map(text.fold, said) if each.startswith(_SEX))
                cells[name][key] = min(sexes, default="").removeprefix(_SEX)
    # A column that is no finding is only in the request, if the caller sent it.
    others = {text.fold(n): n for n in names if not (known[n] or any(cells[n].values()))}
    for key, request in documents(connection, "request", wanted if others else []):
        for column, value in (request.get("values") or {}).items():
            if (other := others.get(text.fold(column))) and value is not None:
                cells[other][key] = text.fold(str(value))
    return cells


def _levels(values: Array) -> Iterator[tuple[str, Array]]:
    """The commonest of (visit,) cells or, if they are many numbers, their thirds."""
    counts = Counter(values.tolist())
    if counts.keys() == {"present", ""}:  # A listed finding, which others simply lack.
        yield "yes", values != ""
        yield "no", values == ""
        return
    given = Counter({cell: n for cell, n in counts.items() if cell and cell not in text.MISSING})
    numbers = {cell: parsed[0] for cell in given if (parsed := text.quantity(cell))}
    if len(numbers) <= MOST_LEVELS or given.keys() - numbers.keys() - text.MISSING_NUMBER:
        for cell, _ in sorted(given.most_common(MOST_LEVELS)):
            yield cell, values == cell
        yield NOT_RECORDED, np.array([cell not in given for cell in values])
        return
    amounts = np.array([numbers.get(cell, np.nan) for cell in values])
    low, high = _round_cuts(np.nanquantile(amounts, [1 / 3, 2 / 3]).tolist())
    yield f"up to {low:g}", amounts <= low
    yield f"over {low:g}, up to {high:g}", (amounts > low) & (amounts <= high)
    yield f"over {high:g}", amounts > high
    yield NOT_RECORDED, np.isnan(amounts)


def _round_cuts(cuts: list[float]) -> list[float]:
    """With as few digits as tell them apart, so that neither is one patient's result."""
    rounded = ([float(f"{cut:.{digits}g}") for cut in cuts] for digits in (2, 3, 4))
    return next((each for each in rounded if each[0] < each[1]), cuts)


def _measured(
    name: str, levels: dict[str, Array], visits: Sequence[Visit], manifest: Manifest
) -> Iterator[Subgroup]:
    samples = {
        level: ScoredVisits(list(compress(visits, chosen)), manifest, manifest.target.horizon_days)
        for level, chosen in levels.items()
        if chosen.any()
    }
    sizes = np.array([each.count for each in samples.values()])
    few_events = np.array([_has_small_cell(each) for each in samples.values()])
    # An event's rate gives its count, and the other levels' rates give the last one's.
    hidden = withheld(few_events | (sizes < FEWEST_SHOWN), sizes)
    for place, (level, sample) in enumerate(samples.items()):
        if sample.count < FEWEST_SHOWN:
            continue
        figures = {} if few_events[place] else sample.figures()
        figures = figures or {"mean_probability": estimates.mean(sample.risks)}
        shown = Subgroup.model_fields.keys() - ({"observed_rate"} if hidden[place] else set())
        figures = {key: figure for key, figure in figures.items() if key in shown}
        values: dict[str, Any] = {key: figure.value for key, figure in figures.items()}
        yield Subgroup(
            name=name,
            level=level,
            records=len(sample.risks),
            patients=sample.count,
            intervals={key: figure.interval(sample.patients) for key, figure in figures.items()},
            **values,
        )


def _has_small_cell(sample: ScoredVisits) -> bool:
    sides = sample.hits, ~sample.hits
    return bool(is_small(np.array([len(np.unique(sample.patients[side])) for side in sides])).any())
