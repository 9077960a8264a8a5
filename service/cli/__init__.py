"""The `aminet` command."""

import sys
from typing import Annotated

import typer

from aminet.drafts import interruptible
from aminet.errors import AminetError
from aminet.reference import entry
from service.cli import feed, keys, models, outcomes, predictions
from service.cli.common import database, group
from service.settings import Settings

app = group("Serve clinical prediction models. Example: aminet serve --port 8000")
app.add_typer(models.app, name="models")
app.add_typer(keys.app, name="keys")
app.add_typer(outcomes.app, name="outcomes")
app.add_typer(predictions.app)
app.add_typer(feed.app)


@app.callback()
def _end_in_order(context: typer.Context) -> None:
    if context.invoked_subcommand != "serve":  # Uvicorn has its own handlers.
        context.with_resource(interruptible())


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes; one for each core.")] = 1,
) -> None:
    """Migrate the database, then serve the models. `aminet settings` lists what else can be set.

    Example: aminet serve --port 8000 --workers 2
    """
    from service import server

    server.serve(host, port, workers)


@app.command()
def migrate() -> None:
    """Bring the database up to this release's schema.

    Example: AMINET_DATABASE_URL=postgresql://aminet@localhost/aminet aminet migrate
    """
    with database():
        print("The database is up to date.")


@app.command()
def settings() -> None:
    """List the environment variables that the service reads. Put commas between a list's items.

    Example: aminet settings
    """
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, [], {}) else f" (default: {field.default})"
        print(entry(f"AMINET_{name.upper()}{default}", field.description))


def main() -> None:
    try:
        app(prog_name="aminet")
    except (AminetError, OSError) as error:
        sys.exit(f"Error: {error}")
