"""The service's log and lists, as a run reads and writes them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode

import httpx
import polars as pl

from aminet.time import in_utc, instant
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
        "interim": pl.Boolean,
        "basis": pl.String,
    }
)
STAYS = pl.Schema(
    {"subject": pl.String, "encounter": pl.String, "open": pl.Boolean, "ended_at": pl.Int64}
)
_NAMES = {"subject": "patient_id", "encounter": "encounter_id"}
_TIMES = ("as_of", "observed_at", "started_at", "ended_at")


def iso(time: int | None) -> str | None:
    return None if time is None else in_utc(time).isoformat()


def _received(rows: Sequence[Mapping[str, Any]], schema: pl.Schema) -> pl.DataFrame:
    sent = {_NAMES.get(n, n): pl.String() if n in _TIMES else kind for n, kind in schema.items()}
    times = pl.col(name for name in _TIMES if name in schema).str.to_datetime("%+", time_unit="us")
    frame = pl.DataFrame(rows, sent).with_columns(times.dt.epoch("us"))
    return frame.rename({theirs: ours for ours, theirs in _NAMES.items()})


def _sent(frame: pl.DataFrame) -> list[dict[str, Any]]:
    times = pl.col(name for name in _TIMES if name in frame).cast(pl.Datetime("us"))
    frame = frame.with_columns(times.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
    return frame.rename(_NAMES, strict=False).to_dicts()


class LastCycle(NamedTuple):
    """Its times are None if there has been none."""

    as_of: int | None
    began_at: int | None  # The as-of time of the run's first cycle.
    complete_until: int | None  # That of its last good one.
    stays: pl.DataFrame  # As `STAYS`.


class RunLog:
    def __init__(
        self, client: httpx.Client, model: str, name: str, every_minutes: float | None
    ) -> None:
        self._client, self.model, self._route = client, model, f"{route_of(model)}/runs"
        self._name, self._every_minutes = name, every_minutes

    def last_cycle(self) -> LastCycle:
        last = self._ask("GET", f"{self._route}?{urlencode({'run_name': self._name})}")
        times = (last[name] for name in LastCycle._fields[:3])
        as_of, began_at, complete = (t and instant(datetime.fromisoformat(t)) for t in times)
        return LastCycle(as_of, began_at, complete, _received(last["stays"], STAYS))

    def served(self) -> dict[str, Any]:
        return dict(self._ask("GET", route_of(self.model)))

    def predictions(self, since: int, *, of_open_stays: bool) -> pl.DataFrame:
        """As `LOGGED`. With `of_open_stays`, theirs come however old they are."""
        pages = []
        queries: list[dict[str, Any]] = [{"since": iso(since)}, {"open_stays": "true"}]
        for query in queries[: 1 + of_open_stays]:
            paging: dict[str, Any] = {"limit": PAGE}
            while paging.get("after", "") is not None:
                page = self._ask("GET", f"{self._route}/predictions?{urlencode(paging | query)}")
                pages.append(_received(page["predictions"], LOGGED))
                paging["after"] = page["next"]
        return pl.concat(pages).unique("id")

    def predict(self, requests: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """For each, a prediction's `id` or a problem."""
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
            answer = self._ask("POST", f"{self._route}/outcomes", {"outcomes": _sent(some)})
            refused += [refusal["code"] for refusal in answer["refused"]]
        return refused

    def end_cycle(self, as_of: int, **told: Any) -> None:
        """`told` are the route's other fields. Its lists are frames."""
        cycle = {"as_of": iso(as_of), "run_name": self._name, "every_minutes": self._every_minutes}
        told = {k: _sent(v) if isinstance(v, pl.DataFrame) else v for k, v in told.items()}
        self._ask("POST", self._route, cycle | told)

    def alerts(self, step: str, **body: Any) -> Any:
        return self._ask("POST", f"{self._route}/alerts/{step}", body | {"run_name": self._name})

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        return ask(self._client, method, path, body, keyed=False, patience=PATIENCE_SECONDS)
