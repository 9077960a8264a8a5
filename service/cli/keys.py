"""`aminet keys`."""

import sys
from typing import Annotated

import typer

from service.callers import Scope
from service.cli.common import database, group, print_table, with_rules
from service.db import keys
from service.db.engine import writing

app = group("Make and revoke API keys. Example: aminet keys add ward-7 --scope predict")


@app.command()
@with_rules("service.auth.access")
def add(
    name: Annotated[str, typer.Argument(help="For the log and the audit trail.")],
    scope: Annotated[list[Scope], typer.Option(help="What the key may do. May repeat.")],
    more: Annotated[list[Scope] | None, typer.Argument(hidden=True, metavar="")] = None,
    rate: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="Requests a second. Default: AMINET_RATE_LIMIT."),
    ] = None,
) -> None:
    """Make a key and print it, once. From the first key on, every caller needs one.

    Example: aminet keys add ward-7 --scope predict read
    """
    with database() as engine, writing(engine) as connection:
        secret = keys.add(connection, name, [*scope, *(more or [])], rate)
    print(secret)
    print("Keep this key now: only its hash is stored.", file=sys.stderr)


@app.command("list")
def list_keys() -> None:
    """List every key ever made.

    Example: aminet keys list
    """
    with database() as engine, engine.connect() as connection:
        made = keys.by_digest(connection).values()
    rows = (
        (
            key.name,
            ",".join(key.scopes),
            key.rate_limit or "default",
            f"{key.created_at:%Y-%m-%d}",
            f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else "valid",
        )
        for key in made
    )
    print_table(("NAME", "SCOPES", "RATE", "MADE", "STATE"), rows)


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="The key's name.")]) -> None:
    """Revoke a key. Running services refuse it within seconds.

    Example: aminet keys revoke ward-7
    """
    with database() as engine, writing(engine) as connection:
        keys.revoke(connection, name)
    print(f"{name} is revoked.")
