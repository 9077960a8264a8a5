"""What the commands share."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, TypeVar

import typer

from aminet.reference import rules
from service.db.engine import Engine, migrated
from service.settings import load_settings

Command = TypeVar("Command", bound=Callable[..., None])
ModelName = Annotated[str, typer.Argument(help="The model's name.")]


def with_rules(*modules: str) -> Callable[[Command], Command]:
    """Adds their docstrings to a command's --help."""

    def add(command: Command) -> Command:
        command.__doc__ = f"{inspect.getdoc(command)}\n\n{rules(*modules)}"
        return command

    return add


def group(summary: str) -> typer.Typer:
    # A traceback with local variables would print patients' data.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )


def database() -> AbstractContextManager[Engine]:
    return migrated(load_settings().database_url)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut or wrapped, so that scripts can read them."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
