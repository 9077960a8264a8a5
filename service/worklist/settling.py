"""Outcomes that a run has read from the records."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from service.db.engine import Connection
from service.db.logged import Logged, by_id
from service.db.outcomes import Observed
from service.errors import RefusalError
from service.inference.history.study import Study
from service.inference.network.manifest import Manifest
from service.origins import Origin
from service.outcomes import reports
from service.parsing.dates import exact, moment


def settle(
    connection: Connection,
    model: str,
    given: Sequence[reports.Report],
    manifest_of: Callable[[str], Manifest],
    caller: str | None,
) -> list[reports.Answer]:
    """An answer for each report, in order. `manifest_of` gives a version's manifest."""
    logged = by_id(connection, [id for id, _ in given])
    checked: list[reports.Report | RefusalError] = []
    for id, observed in given:
        row = logged.get(id)
        if row and (row.model, row.origin) == (model, Origin.RUN):
            checked.append((id, _as_meant(observed, row, manifest_of(row.version).study)))
        else:
            checked.append(RefusalError("prediction_not_found", "No run made this prediction."))
    return reports.report(
        connection,
        checked,
        stored_horizon=lambda row: manifest_of(row.version).target.horizon_days,
        caller=caller,
    )


def _as_meant(observed: Observed, prediction: Logged, study: Study) -> Observed:
    """Midnight is a moment. Under `during_stay`, discharge rules the event out."""
    if observed.outcome is None:
        return Observed(None)
    if observed.at is None:
        return observed
    is_early = exact(observed.at) - prediction.as_of < timedelta(days=study.horizon or 0)
    has_left = is_early and bool(study.outcome and study.outcome.during_stay)
    competing = observed.competing or (has_left and observed.outcome is False)
    return Observed(observed.outcome, moment(observed.at), competing)
