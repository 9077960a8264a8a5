"""Turns a class of options into a command: flags, a config file, and errors in one line.

Commands import the pipeline inside `main`, so that --help and a mistyped option answer at once.
"""

import argparse
import csv
import io
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from aminet.drafts import interruptible
from aminet.errors import AminetError
from aminet.model.manifest import Manifest
from aminet.model.scorer import REPORT_FILE
from aminet.model.store import ModelStore
from aminet.options import Options, read_toml
from training.address import Location, location_of, without_secrets
from training.cli.topics import CONFIG, TOPICS, topic
from training.options import without_twins
from training.runtime.progress import Progress


class Arguments(NamedTuple):
    model: str
    data: list[Location]
    given: dict[str, Any]  # The flags, over the config file.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(without_secrets(message))


class _Help(argparse.Action):
    """`const` is the command's options."""

    def __call__(self, parser: argparse.ArgumentParser, _: Any, name: Any, *__: Any) -> NoReturn:
        print(topic(name, self.const) if name in (CONFIG, *TOPICS) else parser.format_help())
        parser.exit()


def new_parser(
    command: str, summary: str | None, *, add_help: bool = True
) -> argparse.ArgumentParser:
    return _Parser(
        prog=f"python -m training.{command}",
        description=summary,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=add_help,
        allow_abbrev=False,  # An abbreviation that works today would break with the next option.
    )


def parse(
    command: str, summary: str | None, options: type[Options], *, model: str = ""
) -> Arguments:
    """`model` is how the help shows a model that comes before the tables."""
    parser = new_parser(command, summary, add_help=False)
    parser.argument_default = argparse.SUPPRESS
    about = f"Show this, or the rules of one topic: {', '.join([CONFIG, *TOPICS])}."
    parser.add_argument(
        "-h", "--help", action=_Help, nargs="?", const=options, metavar="TOPIC", help=about
    )
    if model:
        parser.add_argument("model", metavar=model, help="A trained model's name.")
    parser.add_argument(
        "data",
        type=location_of,
        nargs="+",
        metavar="DATA",
        help="Files, folders or a database's URL.",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE.toml",
        help="Any of these options, and more: --help config.",
    )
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
    # An empty one is not given, as where a script's variable is not set.
    flags = {
        name: value for name, value in vars(parser.parse_args()).items() if value not in ("", [""])
    }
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


def check_out(flag: str, out: Path, data: Sequence[Location]) -> None:
    if any(out.resolve() == path.resolve() for path in data if isinstance(path, Path)):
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


QUIET_SECONDS = 10
ENOUGH_TO_FORECAST = 0.05  # Of the work.


class Forecast:
    """When the work will end, if it keeps its mean pace."""

    def __init__(self, start: float) -> None:
        self.start, self.done, self._end = start, 0.0, start

    def reach(self, done: float | None, now: float) -> None:
        if done and done > self.done:
            self.done, self._end = done, self.start + (now - self.start) / done

    def text(self, now: float) -> str:
        if self.done < ENOUGH_TO_FORECAST or self.done >= 1:
            return ""
        return f"{int(100 * self.done)}%, about {_clock(max(self._end - now, 1))} left"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


class PrintedProgress(Progress):
    def __init__(self) -> None:
        self.start, self._last = time.time(), 0.0
        self._forecast = Forecast(self.start)

    def say(self, news: str) -> None:
        self._last = now = time.time()
        left = self._forecast.text(now)
        line = f"[{_clock(now - self.start):>5}] {news}" + (f" ({left})" if left else "")
        print(line, file=sys.stderr, flush=True)

    def tick(self, news: str, done: float | None = None) -> None:
        self._forecast.reach(done, time.time())
        if time.time() - self._last > QUIET_SECONDS:
            self.say(news)


class BarProgress(Progress):
    def __init__(self) -> None:
        self._forecast, self._news = Forecast(time.time()), ""

    def say(self, news: str) -> None:
        self._news = news

    def tick(self, news: str, done: float | None = None) -> None:
        self._news = news
        self._forecast.reach(done, time.time())

    def __rich__(self) -> Table:
        now, done = time.time(), self._forecast.done
        clock = f"{_clock(now - self._forecast.start)} {self._forecast.text(now)}"
        line = Table.grid(padding=(0, 1), expand=True)
        for ratio in (None, None, 1):  # In a narrow terminal, the news is what is cut.
            line.add_column(no_wrap=True, ratio=ratio)
        line.add_row(ProgressBar(1, done, width=20, pulse=not done), clock, Text(self._news))
        return line


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Print nothing else inside the block. The bar is gone once it ends."""
    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield PrintedProgress()
        return
    with Live(bar := BarProgress(), console=console, transient=True, redirect_stdout=False):
        yield bar
