"""Turns a class of options into a command: flags, a config file, and errors in one line.

Commands import the pipeline inside `main`, so that --help and a mistyped option answer at once.
"""

import argparse
import csv
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from service.drafts import interruptible
from service.errors import AminetError
from service.inference.model import REPORT_FILE
from service.inference.network.manifest import Manifest
from service.inference.store.versions import ModelStore
from service.parsing.config import read_toml
from service.parsing.options import Options
from training.pipeline.options import without_twins


class Arguments(NamedTuple):
    model: str
    data: list[Path]
    given: dict[str, Any]  # The flags, over the config file.


def new_parser(command: str, summary: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"python -m training.{command}",
        description=summary,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # An abbreviation that works today would break with the next option.
    )


def parse(
    command: str, summary: str | None, options: type[Options], *, model: str = ""
) -> Arguments:
    """`model` is how the help shows a model that comes before the tables."""
    parser = new_parser(command, summary)
    parser.argument_default = argparse.SUPPRESS
    if model:
        parser.add_argument("model", metavar=model)
    parser.add_argument("data", type=Path, nargs="+", metavar="DATA", help="One or more tables.")
    parser.add_argument("--config", type=Path, metavar="FILE.toml", help="Any of these options.")
    for name, field in options.model_fields.items():
        if name in options.flagless or not isinstance(extra := field.json_schema_extra, dict):
            continue  # Only the config file can hold it.
        how: dict[str, Any] = {"metavar": extra["metavar"]}
        if field.annotation is bool:
            how = {"action": "store_true"}
        elif field.default in ([], {}):
            how |= (
                {"action": "append"} if extra["repeat"] else {"action": "extend", "type": _commas}
            )
        flag = (field.alias or name).replace("_", "-")
        text = (field.description or "").replace("%", "%%")
        parser.add_argument(f"--{flag}", dest=field.alias or name, help=text, **how)
    flags = vars(parser.parse_args())
    config = read_toml(flags.pop("config")) if "config" in flags else {}
    given = {key.replace("-", "_"): value for key, value in config.items()}
    return Arguments(flags.pop("model", ""), flags.pop("data"), without_twins(given, flags) | flags)


def _commas(text: str) -> list[str]:
    """As a line of CSV, so that a name with a comma can be quoted."""
    return [item.strip() for item in next(csv.reader([text]), []) if item.strip()]


def announce(store: ModelStore, manifest: Manifest) -> None:
    name, version = manifest.name, manifest.version
    print(f"\nWrote {name}@{version}. Its report is {store.folder(name, version) / REPORT_FILE}")
    is_active = store.state(name).active == version
    print("It is active." if is_active else f"To serve it: aminet models promote {name} {version}")
    if store.state(name).silent:
        print(f"{name} is in a silent trial. To end that: aminet models silence {name} --stop")


def check_out(flag: str, out: Path, data: Sequence[Path]) -> None:
    if any(out.resolve() == path.resolve() for path in data):
        raise AminetError(f"{flag} {out} would overwrite the table itself.")


def run(main: Callable[[], None]) -> None:
    """Run a command so that a user's mistake, or an interruption, ends in one plain line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of a table's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interruptible():
            main()
    except AminetError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror or error}.")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is missing. Install aminet with its `train` extra.")
    except KeyboardInterrupt:
        print("Interrupted. Nothing was left half written.", file=sys.stderr)
        sys.exit(130)
