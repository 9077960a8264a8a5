"""`aminet backup` and `aminet restore`."""

from pathlib import Path
from typing import Annotated

import typer

from service.cli.common import group
from service.db import backup
from service.settings import load_settings

app = group("")


@app.command("backup")
def back_up(file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Copy the database, as of one moment, to a file that only you can read. Traffic goes on.

    Example: aminet backup monday.backup
    """
    count = backup.back_up(load_settings().database_url, file)
    print(f"Wrote {file}, with {count:,} predictions. Back up the models folder next.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[
        bool,
        typer.Option(
            "--replace", help="Lose what it holds now, but for its erasures and revocations."
        ),
    ] = False,
) -> None:
    """Fill the database from a backup of either kind of database. Stop the service first.

    Example: aminet restore monday.backup
    """
    count = backup.restore(load_settings().database_url, file, replace=replace)
    print(f"Restored {count:,} predictions.")
    if replace:
        print("The replaced database's erasures and revocations still hold.")
    else:
        print("Repeat any revocation or erasure made since: this database had no record of them.")
