"""The file of --at, which lists the predictions."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from service.parsing.text import fold
from training.data.history.form import File, header_of
from training.data.io.reader import TableReader
from training.data.options import CohortOptions
from training.data.reader import Provenance
from training.data.table import Table

AT_COLUMNS = {"id": "subject_id", "date": "prediction_time", "label": "boolean_value"}


def read_listed(
    path: Path, options: CohortOptions, inherited: Collection[str], *, labelled: bool
) -> tuple[Table, Provenance]:
    """Its other columns are read only for a report's subgroups."""
    given = {role: getattr(options, role) for role in AT_COLUMNS}
    expected = [*AT_COLUMNS.values(), *filter(None, given.values())]
    header = header_of(File(path, str(path)), options, expected)
    own: dict[str, Any] = {
        role: name if name and (role not in inherited or fold(name) in header) else AT_COLUMNS[role]
        for role, name in given.items()
    }
    if not labelled:
        own |= {"label": None, "follow_up": None}
    own |= {"keep": ["\0"], "drop": [], "numeric": [], "long": None, "join": False}
    optional = {"keep", "subgroups", *{"encounter", "exclude"}.intersection(inherited)}
    reader = TableReader(options.model_copy(update=own), optional=optional)
    table = reader.read([path])
    needed = {"id": "no patient id", "date": "no prediction time"}
    lacking = (pl.when(pl.col(c).is_null()).then(pl.lit(why)) for c, why in needed.items())
    records = table.records.with_columns(excluded=pl.coalesce("excluded", *lacking))
    return replace(table, records=records), reader.met
