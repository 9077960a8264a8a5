"""Which of a feed's statements are of one result, and from when until when each stood."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import polars as pl

from aminet.feed.statements import CORRECTED, DELETED, FINAL, PRELIMINARY, STATUSES
from aminet.time import NEVER

Row = dict[str, Any]
_KEY = ("subject", "order_id", "sub_id", "code")
_SAID = itemgetter("value", "unit", "start", "end")
_KEPT = ("subject", "code", "name", "value", "unit", "start", "end", "known", "until")


def versions(results: pl.DataFrame, *, only_latest: bool) -> pl.DataFrame:
    """With `only_latest`, a correction takes the place of what it corrects, from the start."""
    status, key = pl.col("status"), pl.col("key")
    results = results.with_columns(key=pl.struct(_KEY).hash(), known="first_sent", until=NEVER)
    # Nearly every result is sent once, or always the same.
    is_revised = status.is_in([CORRECTED, DELETED]) | pl.struct(key, "start").is_duplicated()
    mixed = results.filter(status=PRELIMINARY).join(
        results.filter(status=FINAL)["key", "status"], "key", "semi"
    )
    is_plain = ~key.is_in(pl.concat([results.filter(is_revised)["key"], mixed["key"]]).implode())
    plain, revised = results.filter(is_plain).select(_KEPT), results.remove(is_plain)
    revised = revised.with_columns(known=pl.concat_list("first_sent", "last_sent").list.unique())
    rank = status.replace_strict(STATUSES, range(len(STATUSES)), return_dtype=pl.Int64)
    ordered = revised.explode("known").sort(*_KEY, "known", rank, "received")
    rows = [
        row
        for _, own in groupby(ordered.iter_rows(named=True), itemgetter(*_KEY))
        for chain in _chains(list(own))
        for row in _standing(chain, only_latest=only_latest)
    ]
    found = pl.concat([plain, pl.DataFrame(rows, plain.schema)])
    return found.with_columns(pl.col("start", "end").fill_null(pl.col("known")))


def _chains(rows: Sequence[Row]) -> list[list[Row]]:
    """For each result, the statements that changed it. A monitor may send all its readings under
    one order, or under none, so another time is another result. The exception is an order with
    only one, whose time may be corrected too."""
    chains, by_time = list[list[Row]](), dict[Any, list[Row]]()
    for row in rows:
        is_revision = row["status"] in (CORRECTED, DELETED)
        when = row["start"] or (None if row["order_id"] or is_revision else row["value"])
        if when not in by_time:
            is_only = len(chains) == 1 and (row["order_id"] or row["start"] is None)
            is_final = is_only and (chains[0][-1]["status"], row["status"]) == (PRELIMINARY, FINAL)
            if not (is_only and (is_revision or is_final)):
                chains.append([])
            by_time[when] = chains[-1]
        chain = by_time[when]
        last = chain[-1]["status"] if chain else DELETED
        if last == DELETED or STATUSES.index(row["status"]) >= STATUSES.index(last):
            # A correction that gives no time keeps the result's.
            first = chain[0] if chain and last != DELETED else row
            time = {name: row[name] or first[name] or first["known"] for name in ("start", "end")}
            chain.append(row | time)
    return chains


def _standing(chain: Sequence[Row], *, only_latest: bool) -> Iterator[Row]:
    changes = [next(own) for _, own in groupby(chain, lambda r: (r["status"] == DELETED, _SAID(r)))]
    if only_latest:
        changes = [changes[-1] | {"known": changes[0]["known"]}]
    for row, following in pairwise([*changes, {"known": NEVER}]):
        if row["status"] != DELETED and row["known"] < following["known"]:
            yield row | {"until": following["known"]}
