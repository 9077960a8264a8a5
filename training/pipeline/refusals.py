"""The rows of a table to which `/predict` would give no risk, though they can be encoded."""

from collections import defaultdict

import numpy as np

from aminet.errors import RefusalError
from aminet.findings.prediction import OnUnknown
from aminet.model import checks
from aminet.model.scorer import Model
from training.cohort.table import Encoded, Table

ROWS_AT_ONCE = 1024


def refusals_of(
    model: Model, table: Table, encoded: Encoded, unknown: OnUnknown
) -> dict[int, RefusalError]:
    doubtful = {} if unknown == "ignore" else _doubtful(model, table, encoded)
    return doubtful | encoded.implausible(table)


def _doubtful(model: Model, table: Table, encoded: Encoded) -> dict[int, RefusalError]:
    guesses, by_row = {}, defaultdict[int, list[checks.Guess]](list)
    for number, reading in enumerate(encoded.readings):
        if reading and reading.unknown:
            (entry,) = model.encoder.unknown([(statement := table.statements[number], reading)])
            if own := list(checks.guesses(model.encoder, statement, entry)):
                guesses[number] = own
    for row, own in table.rows_with(guesses):
        if row not in encoded.refusals:
            by_row[row] += own

    readings, found = encoded.readings, {}
    instances = np.fromiter((r and r.instance for r in readings), object, len(readings))
    bounds, rows = np.r_[0, np.cumsum(encoded.bags.sizes)], list(by_row)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        bags = (instances[encoded.in_bags[bounds[row] : bounds[row + 1]]].tolist() for row in some)
        patients = list(zip(bags, map(by_row.__getitem__, some), strict=True))
        for row, telling in zip(some, checks.hang_on(model.predictor, patients), strict=True):
            if telling:
                found[row] = checks.doubtful_findings(telling, "give --unknown ignore")
    return found
