"""What the commands share."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

import typer

from service.db.engine import Engine, migrated
from service.settings import load_settings


def group(summary: str) -> typer.Typer:
    # A traceback with local variables would print patients' data.
    return typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def database() -> AbstractContextManager[Engine]:
    return migrated(load_settings().database_url)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut or wrapped, so that scripts can read them."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
