"""The files of SPSS, Stata and SAS, with their value labels and missing codes."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyreadstat

from service.parsing.errors import TableError
from service.parsing.text import NOT_KNOWN, fold, tidy, yes_no
from training.data.io.chunk import Chunk, typed_chunks

READERS: dict[str, Any] = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}
_NO_ANSWER = re.compile(
    rf"({'|'.join(NOT_KNOWN)}|refus\w+|do(n.?t| not) know|not (applicable|done|asked|measured))\b"
)
MOST_CODES = 1000


def package_chunks(
    source: str, suffix: str, stream: IO[bytes], path: Path, encoding: str | None
) -> Iterator[Chunk]:
    options: dict[str, Any] = {"output_format": "polars", "encoding": encoding}
    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    try:
        frame, about = READERS[suffix](stream, **options)
        labels = about.variable_value_labels
        if suffix == ".sas7bdat" and (catalog := next(filter(Path.exists, catalogs), None)):
            formats = pyreadstat.read_sas7bcat(catalog, **options)[1].value_labels
            labels = {name: formats.get(key, {}) for name, key in about.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise TableError(
            f"{source}: damaged, not what its ending says, or in need of --encoding ({error})."
        ) from None
    codes = {tidy(n): found for n, own in labels.items() if (found := _codes(frame[n], own))}
    for chunk in typed_chunks(source, frame.lazy()):
        yield replace(chunk, codes=codes)


def _codes(column: pl.Series, labels: Mapping[Any, str]) -> dict[str, str]:
    """Where only some values have labels, as the ends of a scale do, the column holds numbers."""
    is_coded = set(column.drop_nulls().unique()) <= labels.keys() and len(labels) <= MOST_CODES
    unanswered = {code for code, label in labels.items() if _is_no_answer(label, whole=is_coded)}
    if is_coded and any(yes_no(fold(labels[code])) is None for code in labels.keys() - unanswered):
        unanswered = set()  # Among categories, "Unknown" is one more. Declared codes are null.
    return {
        str(code).removesuffix(".0"): "" if code in unanswered else tidy(label)
        for code, label in labels.items()
        if is_coded or code in unanswered
    }


def _is_no_answer(label: str, *, whole: bool) -> bool:
    """Beside numbers it is enough that a label begins so, since its code is no amount."""
    return bool((_NO_ANSWER.fullmatch if whole else _NO_ANSWER.match)(fold(label)))
