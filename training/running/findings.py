"""The findings of the predictions that are to be sent, as `/predict` takes them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from service.inference.encoding.encoder import LISTED_CODES, Encoder
from service.inference.findings.vocabulary import Statement
from service.inference.history.events import time_text
from service.parsing.fields import MAX_NAME
from training.data.history import work
from training.data.history.form import Problems
from training.data.history.results import LEFT_OUT
from training.running.follow_up import KEY

Key = tuple[str, str | None, int]


def findings_of(
    plan: work.Plan, encoder: Encoder, events: pl.DataFrame, due: pl.DataFrame, problems: Problems
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """For those of the `due` predictions whose patients have these events."""
    own = due.join(events, "subject", "semi").sort("subject", "as_of")
    own = own.with_columns(excluded=pl.lit(None, pl.String))
    for table, met in work.in_batches(plan, *work.numbered(events, own), Problems()):
        problems.update(met)
        sent = [_as_sent(encoder, each) for each in table.statements]
        bounds = np.searchsorted(table.rows, np.arange(1, len(table)))
        rows = zip(table.records[KEY].rows(), np.split(table.statement_ids, bounds), strict=True)
        left_out = table.records.get_column(LEFT_OUT, default=[None] * len(table))
        for (key, numbers), unused in zip(rows, left_out, strict=True):
            # The service leaves these out too, and so its answer says that they were.
            beside = {} if unused is None else {"events": list(map(_as_event, unused))}
            known = [each for number in numbers.tolist() if (each := sent[number])]
            if known:
                symptoms = [name for name, value in known if value is None]
                values = {name: value for name, value in known if value is not None}
                yield key, {"symptoms": symptoms, "values": values} | beside
            else:
                # The service decides, as for `score`, whether such a record has a risk.
                strange = [table.statements[number][0] for number in numbers[:LISTED_CODES]]
                yield key, {"symptoms": strange, "events": []} | beside


def _as_event(unused: dict[str, Any]) -> dict[str, Any]:
    text, unit = (unused[name] and unused[name][:MAX_NAME] for name in ("text", "unit"))
    value = text if unused["number"] is None else unused["number"]
    return {"time": time_text(unused["time"]), "code": unused["name"], "value": value, "unit": unit}


def _as_sent(encoder: Encoder, statement: Statement) -> tuple[str, float | str | None] | None:
    """None for what is no finding: it would move no risk, and only fill the log."""
    name, state, value = statement
    if (finding := encoder.finding(name)) is None:
        return None
    if state != "value":
        return name, None
    return name, float(value) if finding.kind == "number" else value
