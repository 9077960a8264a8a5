"""The findings that move the model's answers most, and which way."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from service.inference.findings.bags import Array, Bags
from service.inference.findings.vocabulary import Finding
from service.inference.network.predictor import Predictor

SAMPLE = 4000
FEWEST_HOLDERS = 10
SHOWN = 15


def influential_findings(predictor: Predictor, bags: Bags, patients: Array) -> list[dict[str, Any]]:
    """Mean contributions to the logit, ranked by their size and by how many patients have them."""
    step = -(-len(bags) // SAMPLE)
    bags = bags[::step]
    whose = np.repeat(patients[::step], bags.sizes)
    scoring, mask = predictor.scoring, bags.mask
    contributions = predictor.network(bags).contributions[mask] * scoring.calibration.scale
    contributions, classes = scoring.target.centred(contributions), scoring.target.classes
    places = bags.tokens[mask] + bags.fractions[mask].astype(np.float64)
    order = np.argsort(places)
    edges = np.searchsorted(places[order], scoring.vocabulary.first_tokens)
    rows: list[dict[str, Any]] = []
    for index, finding in enumerate(scoring.vocabulary.findings):
        own = order[edges[index] : edges[index + 1]]
        for label, chosen in _parts(finding, places[own] - scoring.vocabulary.first_tokens[index]):
            if len(np.unique(whose[own[chosen]])) >= FEWEST_HOLDERS:
                means = contributions[own[chosen]].mean(axis=0)
                rows.append(
                    {
                        "finding": label,
                        "share": float(chosen.sum() / len(bags)),
                        "contribution": float(means.max()),
                        "towards": classes[means.argmax()] if classes else None,
                    }
                )
    return sorted(rows, key=lambda row: -abs(row["contribution"]) * row["share"] ** 0.5)[:SHOWN]


def _parts(finding: Finding, places: Array) -> Iterator[tuple[str, Array]]:
    name = finding.name
    for index, state in enumerate(finding.states):
        yield name if state == "present" else f"{name}: absent", places == index
    for index, category in enumerate(finding.categories):
        yield f"{name}: {category}", places == index
    if len(finding.knots) > 1 and len(places):
        low = min(int(np.quantile(places, 0.2)), finding.size - 2)
        high = max(int(np.ceil(np.quantile(places, 0.8))), low + 1)
        yield f"{name} up to {finding.knots[low]:g}", places <= low
        yield f"{name} from {finding.knots[high]:g}", places >= high
