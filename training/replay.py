"""Send a cohort to a running service as live traffic, with its outcomes, to watch monitoring work.

The predictions are marked as replays, and exports leave them out. A key, if the service needs
one, is read from AMINET_API_KEY; it needs the scopes predict and outcomes.

Example:
  python -m training.replay trial cohort.csv --label relapse --id patient --rate 20

For a model of histories, give the history with its `--at` or `--config`. Predictions are dated back
by the model's horizon, so that their outcomes count at once. A history's events move with them, and
ages stay the same. Replays stay out of the figures for alerts. `AMINET_MONITOR_REPLAYS=false` keeps
them out of the rest of monitoring.
"""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import httpx

from aminet.errors import AminetError
from aminet.origins import Origin
from aminet.study.labels import COMPETING
from aminet.time import Time, instant
from training.address import Location
from training.cli import command
from training.cli.client import ask, connect, route_of
from training.cli.command import PrintedProgress
from training.options import ReplayOptions

if TYPE_CHECKING:
    from training.cohort.follow_up import FollowUpLabels
    from training.cohort.table import Table


def replay(
    model: str, paths: Sequence[Location], options: ReplayOptions, client: httpx.Client
) -> None:
    import numpy as np

    from training.cohort.follow_up import FollowUpLabels
    from training.cohort.history_reader import open_reader
    from training.cohort.labels import UNLABELLED
    from training.cohort.listed import has_meds_labels
    from training.cohort.requests import Requests

    served = ask(client, "GET", route_of(model))
    horizon = served["horizon_days"] or options.horizon
    options = options.model_copy(update={"timezone": options.timezone or served["timezone"]})
    if horizon and horizon != options.horizon:
        days, hours = (None, round(horizon * 24, 6)) if horizon % 1 else (horizon, None)
        options = options.model_copy(update={"horizon_days": days, "horizon_hours": hours})
    if options.reads_history and not served.get("history"):
        raise AminetError("This model was trained on a table, so it cannot read a history.")
    labelled = bool(options.label or options.outcome) or has_meds_labels(options)
    reader = open_reader(options, labelled=labelled)
    table = reader.read(paths)
    for note in reader.provenance.notes:
        print(f"Warning: {note}", file=sys.stderr)
    table = table[table.records["excluded"].is_null().to_numpy()]
    labels, classes = np.full(len(table), UNLABELLED), served["classes"]
    endings = None
    if labelled:
        read = reader.labels(table, classes)
        if read.classes and not classes:
            raise AminetError("The model predicts one event. Name its labels with --positive.")
        if isinstance(read, FollowUpLabels):
            endings = _endings(read)
        elif served.get("risk_days"):
            raise AminetError("The model was trained with follow-up. Name it with --follow-up.")
        labels = read.values
    histories = None
    if options.reads_history:
        known = ask(client, "GET", f"{route_of(model)}/vocabulary")["findings"]
        histories = Requests(paths, options, known, served["history"]["look_back_days"])
    # Dated back, since an outcome counts only once its horizon has passed.
    as_of = datetime.now(UTC) - timedelta(days=horizon or 0)
    common = {"model": model, "origin": Origin.REPLAY, "as_of": as_of.isoformat()}
    progress, counts = PrintedProgress(), Counter[str]()
    # Shuffled, since a table that is sorted by anything would look like drift.
    for sent, row in enumerate(np.random.default_rng(0).permutation(len(table)).tolist()):
        time.sleep(max(0, progress.start + sent / options.rate - time.time()))
        patient, encounter, date, end = table.records["id", "encounter", "date", "date_end"].row(
            row
        )
        request = common | {"patient_id": patient, "encounter_id": encounter}
        request |= (
            histories.of(patient, Time(instant(date), end), as_of)
            if histories
            else _findings(table, row)
        )
        own_as_of = datetime.fromisoformat(request["as_of"])
        answer = ask(client, "POST", "/predict", request, may_refuse=True)
        counts[answer.get("code", "Predictions")] += 1
        if "id" in answer and labels[row] != UNLABELLED:
            outcome = classes[labels[row]] if classes else bool(labels[row])
            report = {"outcome": outcome}
            if endings is not None:
                followed, report["competing"] = endings[row]
                report["observed_at"] = (own_as_of + timedelta(days=followed)).isoformat()
            ask(client, "PUT", f"/predictions/{answer['id']}/outcome", report)
            counts["Outcomes"] += 1
        progress.tick(f"{sent + 1:,} of {len(table):,} sent")
    made, reported = counts.pop("Predictions", 0), counts.pop("Outcomes", 0)
    print(f"Replayed {made:,} of {len(table):,} records, with {reported:,} outcomes.")
    for code, count in counts.items():
        print(f"Refused, {code}: {count:,}")
    if not made:
        raise AminetError("The model could score none of them.")


def _endings(labels: "FollowUpLabels") -> list[tuple[float, bool]]:
    """The days of follow-up, and whether a competing event ended it."""
    follow_up, horizon = labels.follow_up, labels.horizon_days
    # An event at the as-of time itself would count as nothing.
    days = follow_up.days.clip(1 / 86400, horizon).tolist()
    rivals = (follow_up.ends == COMPETING) & (follow_up.days <= horizon)
    return list(zip(days, rivals.tolist(), strict=True))


def _findings(table: "Table", row: int) -> dict[str, Any]:
    stated = table.statements_of(row)
    return {
        "symptoms": [name for name, state, _ in stated if state == "present"],
        "absent": [name for name, state, _ in stated if state == "absent"],
        "values": {name: cell for name, state, cell in stated if state == "value"},
    }


def main() -> None:
    model, data, given = command.parse("replay", __doc__, ReplayOptions, model="MODEL")
    options = ReplayOptions.of(given)
    with connect(options.url) as client:
        replay(model, data, options, client)


if __name__ == "__main__":
    command.run(main)
