"""pandas frames and arrays, as Polars frames of the cells that a file would hold."""

from typing import Any

import numpy as np
import polars as pl
from sklearn.utils import check_array, column_or_1d

from aminet.delimited import column_names
from training.sources.cells import FRAME, as_text, cell_text


def is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def frame_of(data: Any) -> pl.DataFrame:
    """An array's columns are named x0, x1 and so on."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if is_pandas(data) and data.ndim == 2:
        names, columns = list(map(str, data.columns)), [column for _, column in data.items()]
    else:
        array = check_array(data, dtype=None, ensure_all_finite=False)
        names, columns = [f"x{index}" for index in range(array.shape[1])], list(array.T)
    names = column_names(FRAME, names)
    return pl.DataFrame([column_of(c).alias(name) for name, c in zip(names, columns, strict=True)])


def column_of(data: Any) -> pl.Series:
    if isinstance(data, pl.Series):
        return data
    if isinstance(dtype := getattr(data, "dtype", None), np.dtype) and dtype.kind in "biuf":
        return pl.Series(np.asarray(data))
    cells = data.astype(object).where(data.notna(), None) if is_pandas(data) else data
    return pl.Series(list(map(_text, cells)), dtype=pl.String)


def _text(cell: Any) -> str | None:
    if isinstance(cell, float | np.floating):
        return None if np.isnan(cell) else str(cell).removesuffix(".0")
    return cell_text(list(cell) if isinstance(cell, np.ndarray | tuple | set) else cell)


def text_of(data: Any) -> pl.Series:
    return as_text(column_of(data))


def split_outcome(y: Any) -> tuple[Any, str, pl.Series | None]:
    """The labels, their name and, of scikit-survival's structured array, the times."""
    fields: Any = getattr(getattr(y, "dtype", None), "names", None) or ()
    if len(fields) == 2:
        label, time = fields[::-1] if y[fields[1]].dtype == bool else fields
        return y[label], label, text_of(y[time]).alias(time)
    is_flat = isinstance(y, pl.Series) or getattr(y, "ndim", 0) == 1
    return y if is_flat else column_or_1d(y, warn=True), str(getattr(y, "name", None) or ""), None
