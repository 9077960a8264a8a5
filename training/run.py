"""Run a model over a hospital's records: log the predictions that are due, and their outcomes.

It keeps no state, so it may be killed, repeated or run twice at once. A key, if the service needs
one, is read from AMINET_API_KEY; it needs the scopes predict and outcomes.

Example:
  python -m training.run sepsis export --url http://127.0.0.1:8000 --every 15
"""

import os
import sys
import time
from datetime import UTC, datetime

from aminet.errors import AminetError
from aminet.model.store import store_of
from aminet.study.definition import Study
from aminet.time import CLOCK_SKEW, Clock, instant
from training.cli import command
from training.cli.client import connect
from training.options import RunOptions


def _now() -> int:
    return instant(datetime.now(UTC).replace(microsecond=0))


def _period(options: RunOptions, clock: Clock) -> tuple[int | None, int | None]:
    """The instants of --as-of and --since. A date takes in its day, as far as that has come."""
    as_of = since = None
    if options.as_of:
        start, end = clock.place(options.as_of)
        if start > _now() + CLOCK_SKEW:
            hint = "" if clock.name else " With no --timezone, a time with no offset is in UTC."
            raise AminetError(f"--as-of is in the future.{hint}")
        as_of = min(end, max(start, _now()))
    if options.since:
        start, end = clock.place(options.since)
        if (since := start - (start < end)) > (_now() if as_of is None else as_of):
            raise AminetError("--since must come before --as-of, which is now by default.")
    return as_of, since


def main() -> None:
    model, paths, given = command.parse("run", __doc__, RunOptions, model="MODEL[@VERSION]")
    name, _, pinned = model.partition("@")
    # The study's own keys are checked later, together with the version's.
    own = RunOptions.of({k: v for k, v in given.items() if k not in Study.model_fields})
    store, zone = store_of(name, own.folder), own.timezone
    if (own.as_of or own.since) and not zone:
        zone = store.manifests(name)(pinned or store.state(name).active).clock.name
    as_of, since = _period(own, Clock(zone))

    from training.running.cycle import run_cycle
    from training.running.due import Period
    from training.running.log import RunLog
    from training.running.notify import Receivers

    urls = own.notify or os.environ.get("AMINET_NOTIFY", "").split()
    receivers = Receivers(urls, str(own.link or own.url))

    def cycle(log: RunLog, period: Period) -> tuple[bool, list[str]]:
        """Whether the export was good, and all that went wrong. Alerts go out even if it is not."""
        try:
            summary, warnings, problem = run_cycle(log, store, pinned or None, paths, given, period)
            for warning in warnings:
                print(f"Warning: {warning}", file=sys.stderr)
            print(summary, flush=True)
        except AminetError as error:
            problem = str(error)
        try:
            unsent = receivers.notify(log, period.as_of)
        except AminetError as error:
            unsent = str(error)
        return not problem, list(filter(None, dict.fromkeys([problem, unsent])))

    with connect(own.url) as client:
        log = RunLog(client, name, own.run_name, own.every or None)
        while True:
            started = time.monotonic()
            is_good, faults = cycle(log, Period(since, as_of or _now(), with_latest=since is None))
            if not own.every:
                if faults:
                    raise AminetError(" ".join(faults))
                return
            for fault in faults:
                print(f"Error: {fault}", file=sys.stderr, flush=True)
            since = None if is_good else since
            time.sleep(max(0, started + 60 * own.every - time.monotonic()))


if __name__ == "__main__":
    command.run(main)
