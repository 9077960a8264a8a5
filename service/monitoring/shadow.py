"""A candidate version scores logged requests. It never sees a live one, so it cannot fail one.

Only predictions made since you set it count. The report's `shadow` says how often the two versions
agree on the latest 1,000 patients. As outcomes arrive, it adds their paired difference in AUC, by
the active version's horizon.

If the active version is a model of histories, a shadow can score only what the log holds. A shadow
that is a model of a table scores the active version's findings. One that is a model of histories
scores:

- From `/predict`: the events, by its own codes and look-back, and any findings that were sent by
  name.
- From FHIR or CDS Hooks: the events that the log kept, which may lack codes that only the shadow
  knows. If its look-back is longer, they count as `refused`.
- From a run: the active version's findings. If its look-back differs, they count as `refused`.

A shadow scores about 300,000 events for each report, and leaves the rest for the next.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from aminet.errors import RefusalError
from aminet.findings.bags import Bags
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import History
from aminet.model.manifest import Manifest
from aminet.model.scorer import Model
from aminet.model.store import Shadow
from aminet.origins import FROM_EHR, OF_RUNS
from service.db import ids
from service.db.engine import Connection
from service.db.logged import Logged, documents
from service.db.monitoring import ShadowScore, shadow_scores_of
from service.monitoring.performance import ScoredVisits
from service.monitoring.report import Comparison
from service.outcomes.dataset import as_findings
from service.outcomes.visits import Visit

# In one refresh. Those that must wait are scored in later ones.
MOST_RECENT, MOST_LABELLED = 1000, 2000
MOST_EVENTS = 300_000


def compare(
    connection: Connection,
    active: Manifest,
    shadow: Shadow,
    candidate: Model,
    recent: Sequence[Logged],
    visits: Sequence[Visit],
) -> tuple[Comparison, dict[str, ShadowScore]]:
    """Agreement on `recent` and the paired difference on `visits`, and the new scores by id."""
    start = ids.bound(shadow.since)
    recent = [row for row in recent if row.id >= start][:MOST_RECENT]
    verdicts = {row.id: verdict for row, verdict in visits}
    labelled = [row for row, _ in visits if row.id >= start]
    scores = shadow_scores_of(connection, shadow.version, [row.id for row in (*recent, *labelled)])
    wanted = [row for row in recent if row.id not in scores]
    wanted += [row for row in labelled if row.id not in scores][:MOST_LABELLED]
    new = _score(connection, active, candidate, {row.id: row for row in wanted})
    scores |= new
    manifests = active, candidate.manifest
    ours, theirs = _paired(recent, scores)
    first, second = ([Visit(r, verdicts[r.id]) for r in rows] for rows in _paired(labelled, scores))
    found = _agreement(ours, theirs, *manifests) | _lead(first, second, *manifests)
    comparison = Comparison(
        version=shadow.version,
        since=shadow.since,
        scored=len(ours),
        refused=sum(row.id in scores for row in recent) - len(ours),
        **found,
    )
    return comparison, new


def _score(
    connection: Connection, active: Manifest, candidate: Model, wanted: Mapping[str, Logged]
) -> dict[str, ShadowScore]:
    scores: dict[str, ShadowScore] = {}
    bags, classes, events = {}, candidate.manifest.target.classes, 0
    ours, theirs = active.vocabulary.history, candidate.manifest.vocabulary.history
    requests = documents(connection, "request", sorted(wanted))
    if wanted and ours and _takes_findings(active, candidate.manifest):
        encoder = Encoder(active.vocabulary)
        requests = as_findings(connection, sorted(wanted), lambda _: encoder)
    for prediction_id, request in requests:
        scores[prediction_id] = None, None
        origin = wanted[prediction_id].origin
        if origin in FROM_EHR and _needs_more(ours, theirs, request):
            continue
        if origin in OF_RUNS and ours and theirs and ours.look_backs != theirs.look_backs:
            continue  # Its findings have the same names, and mean something else.
        with suppress(RefusalError):
            bags[prediction_id] = candidate.encoder.encode(request).instances
        if (events := events + len(request.get("events") or ())) >= MOST_EVENTS:
            break
    if bags:
        every = candidate.predictor.probabilities(Bags.of(list(bags.values()))).tolist()
        for prediction_id, shares in zip(bags, every, strict=True):
            scores[prediction_id] = max(shares), dict(zip(classes, shares, strict=False)) or None
    return scores


def _takes_findings(active: Manifest, candidate: Manifest) -> bool:
    """Those that the active version made of the events: it is a model of a table, or would make
    the same ones."""
    ours, theirs = active.vocabulary, candidate.vocabulary
    is_same = (ours.history, ours.aliases) == (theirs.history, theirs.aliases)
    known = {finding.name for finding in ours.findings}
    return not theirs.history or (
        is_same and all(finding.name in known for finding in theirs.findings)
    )


def _needs_more(ours: History | None, theirs: History | None, request: Mapping[str, Any]) -> bool:
    """Than the log has of an EHR's record, which was read for the active version's look-back."""
    if not (ours and theirs):
        return False
    if ours.look_back_days is not None and _lasting(theirs) - _lasting(ours):
        return True
    if ours.look_back_days == theirs.look_back_days:
        return False
    kept, needed = ours.look_back_days, theirs.look_back_days  # None is the whole record.
    is_further = kept is not None and (needed is None or needed > kept)
    return is_further or request.get("events") is None


def _lasting(history: History) -> set[str]:
    return {code for concept in history.concepts if concept.lasts for code in concept.codes}


def _paired(
    rows: Sequence[Logged], scores: Mapping[str, ShadowScore]
) -> tuple[list[Logged], list[Logged]]:
    """The rows that both versions scored: as logged, and as the shadow would have answered."""
    ours, theirs = [], []
    for row in rows:
        probability, probabilities = scores.get(row.id, (None, None))
        if probability is not None:
            ours.append(row)
            theirs.append(row._replace(probability=probability, probabilities=probabilities))
    return ours, theirs


def _decision(row: Logged, manifest: Manifest) -> object:
    if manifest.threshold is not None:
        return row.probability >= manifest.threshold
    shares = row.probabilities or {}
    return max(shares, key=shares.__getitem__)


def _agreement(
    ours: Sequence[Logged], theirs: Sequence[Logged], active: Manifest, candidate: Manifest
) -> dict[str, Any]:
    pairs = list(zip(ours, theirs, strict=True))
    if not pairs:
        return {}
    return {
        "agreement": np.mean([_decision(a, active) == _decision(b, candidate) for a, b in pairs]),
        "mean_difference": np.mean([abs(a.probability - b.probability) for a, b in pairs]),
    }


def _lead(
    ours: Sequence[Visit], theirs: Sequence[Visit], active: Manifest, candidate: Manifest
) -> dict[str, Any]:
    """Both are judged by the active version's horizon."""
    name, horizon = active.target.headline, active.target.horizon_days
    sample = ScoredVisits(ours, active, horizon)
    first, second = sample.figures(), ScoredVisits(theirs, candidate, horizon).figures()
    counts = {"figure": name, "records": len(ours)}
    if not (first and second):
        return counts | {"status": "too_little_data"}
    lead = second[name].minus(first[name])
    low, high = lead.interval(sample.patients)
    return counts | {
        "status": "better" if low > 0 else "worse" if high < 0 else "no_clear_difference",
        "active": first[name].value,
        "shadow": second[name].value,
        "lead": lead.value,
        "lead_interval": (low, high),
        "active_brier": first["brier"].value,
        "shadow_brier": second["brier"].value if candidate.target.horizon_days == horizon else None,
    }
