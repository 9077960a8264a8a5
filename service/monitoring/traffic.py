"""Whether patients are being scored at all. Drift sees only those who were."""

from collections import Counter
from datetime import datetime, timedelta

from service.db import refusals
from service.db.logged import VersionLog
from service.monitoring.report import Alarm, Traffic

# The short one shows a sudden fault under heavy traffic, and the long one a night's batch.
WINDOWS = {"hour": timedelta(hours=1), "24 hours": refusals.KEPT}
FEWEST_REFUSED, TOLERATED_SHARE = 20, 0.2


def traffic(log: VersionLog, now: datetime, silent_hours: float) -> Traffic:
    found: dict[str, str] = {}
    for words, span in WINDOWS.items():
        since = now - span
        codes = refusals.since(log.connection, (log.model, log.version), since)
        unassigned = refusals.since(log.connection, None, since)
        scored, _ = log.count(since, now, labelled=False)
        if _is_alarming(codes, scored):
            found.setdefault("own", _refused(codes, words, f"and {scored:,} scored"))
        if unassigned.total() >= FEWEST_REFUSED and _is_alarming(unassigned, log.all_since(since)):
            found.setdefault("others", _refused(unassigned, words, "before a model was chosen"))
    alarms = [Alarm(check="refusals", message=message) for message in found.values()]
    last = log.last_of_model()
    if last and (hours := (now - last) / timedelta(hours=1)) > silent_hours > 0:
        message = f"No patient has been scored for {hours:,.0f} hours. Check what sends them."
        alarms.append(Alarm(check="silence", message=message))
    return Traffic(
        status="refusing" if found else "silent" if alarms else "ok" if last else "no_traffic",
        scored=scored,
        refused=codes.total(),
        refusals=dict(codes.most_common()),
        unassigned=dict(unassigned.most_common()),
        last_scored_at=last,
        alarms=alarms,
    )


def _is_alarming(codes: Counter[str], scored: int) -> bool:
    refused = codes.total()
    return refused >= FEWEST_REFUSED and refused > TOLERATED_SHARE * (refused + scored)


def _refused(codes: Counter[str], window: str, beside: str) -> str:
    why = ", ".join(f"{code} ({count:,})" for code, count in codes.most_common(3))
    return (
        f"In the last {window}, {codes.total():,} requests were refused, {beside}. "
        f"The commonest reasons: {why}. Ask whoever sends them what has changed."
    )
