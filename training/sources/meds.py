"""What a MEDS dataset says beside its events: its codes' names and parents, and its splits.

- `description` in `metadata/codes.parquet`: the finding's name.
- `parent_codes` there: other codes for the finding, for FHIR and studies.
- `metadata/subject_splits.parquet`: a column `split`, for `--exclude`, `--folds-by` and
  `--subgroups`.
- `MEDS_BIRTH//…` and `MEDS_DEATH//…`, or `SNOMED/184099003` and `SNOMED/419620001`: birth and
  death, also in `/predict`. As an outcome, `MEDS_DEATH//CARDIAC` is only those deaths.

If a code has a parent, its last part is read as its unit, as in `LAB//50912//mg/dL`. A parent of
several codes goes to the one with 90% of their events, or else to none.

This trains without the held-out patients, and scores them for `meds-evaluation`:

    python -m training.fit meds --at labels --exclude split=held_out --name task
    python -m training.score task meds --at labels/held_out --out predictions.parquet

That file has `subject_id`, `prediction_time`, `boolean_value`, `predicted_boolean_value` and
`predicted_boolean_probability`. It leaves out rows that cannot be scored.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from aminet import text, units
from aminet.codes import canonical, key_of, matcher
from aminet.errors import TableError
from training.options import CohortOptions
from training.sources.source import File, header_of, rows_of, whole

DESCRIPTION = "metadata/dataset.json"
SPLIT = "split"
_COLUMNS = ("code", "description", "parent_codes", "subject_id", SPLIT)
# Of the events under a parent. A code with this many is what the parent stands for.
NEARLY_ALL = 0.9


def is_metadata(file: File, options: CohortOptions, is_configured: bool) -> bool:
    """A pattern in the config, such as *.parquet, does not make events of MEDS's own files."""
    is_named = file.path.name.lower().startswith(("codes.", "subject_splits."))
    if not is_named and (is_configured or "code" not in file.path.name.lower()):
        return False
    with suppress(TableError):  # Reading it as events will say what is wrong.
        header = set(header_of(file, options, _COLUMNS))
        is_codes = header >= {"code", "description", "parent codes"} or (
            is_named and "code" in header
        )
        is_splits = is_named and header >= {"subject id", SPLIT}
        return "time" not in header and (is_splits or (is_codes and "subject id" not in header))
    return False


class Metadata:
    def __init__(self, files: Sequence[File], options: CohortOptions) -> None:
        self.names: dict[str, str] = {}
        self.parents: dict[str, list[str]] = {}  # In FHIR's spelling.
        self.splits: dict[str, str] = {}
        for chunk in (chunk for file in files for chunk in rows_of(file, options, _COLUMNS)):
            frame = chunk.frame
            if "subject id" in frame:
                self.splits |= _pairs(frame, "subject id", SPLIT)
                continue
            self.names |= _pairs(frame, "code", "description")
            for code, cell in _pairs(frame, "code", "parent codes").items():
                self.parents[code] = list(map(canonical, _items(cell)))
        # A number that FHIR can reach needs its unit, which is in the code: LAB//50912//mg/dL.
        ends = {code: code.rpartition("//")[2] for code in self.parents if code.count("//") > 1}
        self.units = {code: end for code, end in ends.items() if _is_unit(end)}

    def children(self, codes: Sequence[str]) -> list[str]:
        is_wanted = matcher(codes)
        return [child for child, parents in self.parents.items() if any(map(is_wanted, parents))]

    def synonyms(self, counts: Counter[str]) -> tuple[dict[str, list[str]], list[str]]:
        """By code, the parents that stand for it alone. Then those that several codes share.

        `counts` has each code's number of events.
        """
        families: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for code, count in counts.items():
            for parent in self.parents.get(code, ()):
                families[parent][canonical(code)] += count
        in_use, own, shared = set(map(key_of, counts)), defaultdict(list), []
        for parent, family in sorted(families.items()):
            ((code, count),) = family.most_common(1)
            if key_of(parent) in in_use:  # It is a finding of its own.
                continue
            if count >= NEARLY_ALL * family.total():
                own[code].append(parent)
            else:
                shared.append(parent)
        return dict(own), shared


def _pairs(frame: pl.DataFrame, key: str, value: str) -> dict[str, str]:
    if value not in frame:
        return {}
    pairs = frame.select(whole(pl.col(key)), pl.col(value).str.strip_chars().replace("", None))
    return dict(pairs.drop_nulls().iter_rows())


def _items(cell: str) -> list[str]:
    """Parquet's lists arrive as JSON."""
    with suppress(ValueError):
        if isinstance(items := json.loads(cell), list):
            return [str(item) for item in items if item]
    return text.split_list(cell, None)


def _is_unit(word: str) -> bool:
    """Not UNK, nor the last part of a code such as DIAGNOSIS//ICD//10//E119."""
    return ("/" in word and text.normalise(word) not in text.MISSING) or units.is_known(word)
