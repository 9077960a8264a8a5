"""A model's run predictions in the service's log, which is a run's only state."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

import httpx
import polars as pl

from service.inference.history.events import moment_of
from training.cli.client import ServiceError, ask, route_of

PATIENCE_SECONDS = 600
PAGE, OUTCOMES_AT_ONCE = 5000, 1000
TOO_LARGE = ("batch_too_large", "body_too_large", "too_much_work")
LOGGED = pl.Schema(
    {
        "subject": pl.String,
        "encounter": pl.String,
        "as_of": pl.Int64,
        "id": pl.String,
        "version": pl.String,
        "outcome": pl.Boolean,
        "observed_at": pl.Int64,
    }
)
_NAMES = {"subject": "patient_id", "encounter": "encounter_id"}


def iso(time: int | None) -> str | None:
    return None if time is None else moment_of(time).isoformat()


class RunLog:
    def __init__(
        self, client: httpx.Client, model: str, every_minutes: float | None = None
    ) -> None:
        self._client, self.model, self._route = client, model, route_of(model)
        self._every_minutes = every_minutes

    def served(self) -> dict[str, Any]:
        return dict(self._ask("GET", self._route))

    def predictions(self, since: int) -> pl.DataFrame:
        """As `LOGGED`."""
        query, pages = {"since": iso(since), "limit": PAGE}, []
        sent = {_NAMES.get(name, name): pl.String() for name in LOGGED} | {"outcome": pl.Boolean()}
        while True:
            page = self._ask("GET", f"{self._route}/runs/predictions?{urlencode(query)}")
            pages.append(pl.DataFrame(page["predictions"], sent))
            if page["next"] is None:
                break
            query["after"] = page["next"]
        times = pl.col("as_of", "observed_at").str.to_datetime("%+", time_unit="us")
        logged = pl.concat(pages).with_columns(times.dt.epoch("us"))
        return logged.rename({theirs: ours for ours, theirs in _NAMES.items()})

    def predict(self, requests: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """For each, a prediction or a problem."""
        try:
            yield from self._ask("POST", "/predict/batch", {"patients": requests})["results"]
        except ServiceError as error:
            if error.code not in TOO_LARGE or len(requests) == 1:
                raise
            half = len(requests) // 2
            yield from self.predict(requests[:half])
            yield from self.predict(requests[half:])

    def report(self, outcomes: pl.DataFrame) -> list[str]:
        """The code of each that was refused."""
        refused = []
        for some in outcomes.iter_slices(OUTCOMES_AT_ONCE):
            rows = [row | {"observed_at": iso(row["observed_at"])} for row in some.to_dicts()]
            answer = self._ask("POST", f"{self._route}/runs/outcomes", {"outcomes": rows})
            refused += [each["code"] for each in answer["refused"]]
        return refused

    def end_cycle(self, as_of: int, stays: pl.DataFrame, unscored: pl.DataFrame) -> None:
        listed = stays.rename(_NAMES).select(*_NAMES.values(), "open", "ended_at").to_dicts()
        ended = [row | {"ended_at": iso(row["ended_at"])} for row in listed]
        reasons = unscored.select(patient_id="subject", reason="reason", is_due="is_due").to_dicts()
        cycle = {"as_of": iso(as_of), "problem": None, "stays": ended, "unscored": reasons}
        self._ask("POST", f"{self._route}/runs", cycle | {"every_minutes": self._every_minutes})

    def fail_cycle(self, as_of: int, problem: str) -> None:
        cycle = {"as_of": iso(as_of), "problem": problem}
        self._ask("POST", f"{self._route}/runs", cycle)

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        return ask(self._client, method, path, body, keyed=False, patience=PATIENCE_SECONDS)
