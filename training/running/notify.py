"""Sends each alert once, through Apprise. The service knows which are due, and who is sending.

`--notify` and `AMINET_NOTIFY` take any Apprise URL. A message has the model, the ward, the bed and
a link, but no name, id, risk or finding.

A patient who needs review is alerted on once. They are alerted on again when the snooze has passed,
when their odds have doubled, or when a later review no longer stands. Nothing is sent in a silent
trial, or for a prediction that a later one has replaced.

An alert that fails is sent again at each cycle. Until then the worklist and health say so, and a
single run exits with 1. Two runs do not both send an alert. One can arrive twice only if a run is
killed just after sending it, or its receiver takes over 30 seconds.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode, urlsplit

from aminet.errors import AminetError
from training.running.log import RunLog, iso

BUSY_SECONDS = 0.5


class Receivers:
    """A URL holds a secret, so no message quotes one, and the service gets only its hash."""

    def __init__(self, urls: Sequence[str], page: str) -> None:
        self._page, self._receivers = page.rstrip("/"), dict[str, tuple[str, Any]]()
        for number, url in enumerate(urls, start=1):
            import apprise  # It takes a second to load.

            if not (receiver := apprise.Apprise()).add(url):
                raise AminetError(
                    f"--notify: Apprise cannot read URL {number}. Write it as its manual does, "
                    "such as mailtos://user:password@host or json://host/path."
                )
            name = f"--notify URL {number} ({urlsplit(url.partition('//')[0] + '//').scheme})"
            self._receivers[hashlib.sha256(url.encode()).hexdigest()] = name, receiver

    def notify(self, log: RunLog, as_of: int) -> str | None:
        """What could not be sent, if anything."""
        faults = [
            f"{name} took none of the last {waiting:,} alerts."
            for key, (name, receiver) in self._receivers.items()
            if (waiting := self._send(log, key, receiver, as_of))
        ]
        problem = f"{' '.join(faults)} Each is sent again at every cycle." if faults else None
        if self._receivers:
            log.alerts("status", problem=problem)
        return problem

    def _send(self, log: RunLog, key: str, receiver: Any, as_of: int) -> int:
        """How many are left. After one failure the rest wait too, as each may take a timeout."""
        due = log.alerts("due", receiver=key, as_of=iso(as_of))
        for number, alert in enumerate(due["alerts"]):
            which = {"receiver": key, "id": alert["id"]}
            # Another run may be sending it, or have been killed as it did. Its claim runs out.
            while (claim := log.alerts("claim", **which, listed_at=due["listed_at"])) == "busy":
                time.sleep(BUSY_SECONDS)
            if claim == "yours":
                is_sent = bool(receiver.notify(**self._message(log.model, alert)))
                log.alerts("release", **which, sent=is_sent)
                if not is_sent:
                    return len(due["alerts"]) - number
        return 0

    def _message(self, model: str, alert: dict[str, str | None]) -> dict[str, str]:
        place = "".join(f" {key.title()}: {alert[key]}." for key in ("ward", "bed") if alert[key])
        query = {"model": model} | ({"ward": alert["ward"]} if alert["ward"] else {})
        link = f"{self._page}/?{urlencode(query)}#worklist"
        body = f"A patient on the worklist of {model} needs review.{place} {link}"
        return {"title": f"{model}: a patient needs review", "body": body, "body_format": "text"}
