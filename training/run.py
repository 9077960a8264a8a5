"""Run a model over a hospital's records: log the predictions that are due, and their outcomes.

It keeps no state, so it may be killed, repeated or run twice at once. A key, if the service needs
one, is read from AMINET_API_KEY; it needs the scopes predict and outcomes.

Example:
  python -m training.run sepsis export --url http://127.0.0.1:8000 --every 15
"""

import sys
import time
from datetime import UTC, datetime

from aminet.errors import AminetError
from aminet.events import DAY, instant
from aminet.model.store import store_of
from aminet.study.definition import Study
from training.cli import command
from training.cli.client import connect
from training.options import RunOptions

CLOCK_SKEW = 300 * 10**6  # Microseconds.


def _now() -> int:
    return instant(datetime.now(UTC).replace(microsecond=0))


def main() -> None:
    model, paths, given = command.parse("run", __doc__, RunOptions, model="MODEL[@VERSION]")
    name, _, pinned = model.partition("@")
    # The study's own keys are checked later, together with the version's.
    own = RunOptions.of({k: v for k, v in given.items() if k not in Study.model_fields})
    store, as_of, since = store_of(name, own.folder), own.as_of, own.since
    if since is not None and (since + 1) % DAY == 0:
        since -= DAY  # A date alone takes in that day.
    if as_of is not None and (as_of + 1) % DAY == 0 and as_of - DAY < _now():
        as_of = min(as_of, _now())
    if as_of is not None and as_of > _now() + CLOCK_SKEW:
        raise AminetError("--as-of is in the future. A time with no offset is in UTC.")
    if since is not None and since > (_now() if as_of is None else as_of):
        raise AminetError("--since must come before --as-of, which is now by default.")

    from training.running.cycle import RunLog, run_cycle
    from training.running.due import Period

    with connect(own.url) as client:
        log, with_latest = RunLog(client, name, own.every or None), since is None
        while True:
            started = time.monotonic()
            period = Period(since, _now() if as_of is None else as_of, with_latest)
            try:
                done, warnings = run_cycle(log, store, pinned or None, paths, given, period)
            except AminetError as error:
                if not own.every:
                    raise
                print(f"Error: {error}", file=sys.stderr, flush=True)
            else:
                for warning in warnings:
                    print(f"Warning: {warning}", file=sys.stderr)
                print(done, flush=True)
            if not own.every:
                return
            # Later cycles make up for any that failed or came late.
            since = period.as_of if since is None else since
            time.sleep(max(0, started + 60 * own.every - time.monotonic()))


if __name__ == "__main__":
    command.run(main)
