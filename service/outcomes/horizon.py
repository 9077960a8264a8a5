"""Each logged prediction's horizon. Reports are stored as given, and labelled when used."""

from collections.abc import Callable

from aminet.errors import ModelError
from aminet.study.labels import Horizon, HorizonLabel, Observed
from service.db.engine import Connection
from service.db.logged import Logged, documents
from service.db.times import logged_as_of

HorizonOf = Callable[[Logged], Horizon]


def label_of(observed: Observed, prediction: Logged, horizon: Horizon) -> HorizonLabel:
    return horizon.label(observed, logged_as_of(prediction.as_of, horizon.clock))


def standing(observed: Observed, prediction: Logged, horizon: Horizon) -> Observed:
    """What stands after a report. Repeating one without its date keeps the date, if it counts
    the same either way."""
    before = prediction.observed
    if observed.at or observed.outcome != before.outcome or observed.competing > before.competing:
        return observed
    old, new = (label_of(each, prediction, horizon).counts_as for each in (before, observed))
    return before if old == new else observed


def horizons(connection: Connection, stored: HorizonOf) -> HorizonOf:
    """Each prediction's horizon as it was answered, which outlasts its version's folder. Answers
    that an earlier release logged do not have it, and only the `stored` version knows of stays."""
    known: dict[tuple[str, str], Horizon] = {}

    def horizon_of(row: Logged) -> Horizon:
        if (key := (row.model, row.version)) not in known:
            answer = dict(documents(connection, "response", [row.id])).get(row.id, {})
            try:
                own = stored(row)
            except (ModelError, OSError):
                if "horizon_days" not in answer:
                    raise
                own = Horizon(None)
            known[key] = own._replace(days=answer.get("horizon_days", own.days))
        return known[key]

    return horizon_of
