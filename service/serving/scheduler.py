"""Where work runs, so that no request holds up the others: light work on the event loop, and
heavy work on a thread.

A cost is an estimate of CPU time, in units of about 20 ns.

Some requests are heavy: large batches, many events, effects for many findings, or many misspelt
names. They run beside other callers' work. If you hang up meanwhile, the work stops after the
current patient, and nothing is logged. A light request is logged even then.

- 413 `too_much_work` means that the request is past a limit. None of it was scored, so split it.
- 503 `overloaded` means that the worker has too much heavy work. It still answers light requests.
  Retry later.

A request may cost 300 million units:

- A patient costs the square of their number of findings, or the cube with `effects`. Even with
  `effects`, 1,000 patients of 66 findings fit.
- Each suggestion for an unknown name costs as the patient does again.
- An event costs 1,000, and each character of a note 500.
- A phrase that goes to the text model costs 100,000.
- If the model has over 200 findings, each different unknown name costs 1 for each finding, or 25 if
  it gets suggestions.

A worker takes four times that work at once, and one and a half times a request's answer and unknown
findings. Past that, heavy requests get 503.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from aminet.errors import RefusalError
from service.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")
LIGHT_COST = 200_000  # A few milliseconds.
LONG_COST = 1_000_000

# Gives what ends when this request's caller disconnects. Whoever reads the request may set it.
disconnection: ContextVar[Callable[[], Awaitable[object]] | None] = ContextVar(
    "disconnection", default=None
)


def is_light(cost: int) -> bool:
    return cost <= LIGHT_COST


class Scheduler:
    def __init__(self) -> None:
        # A call cannot be pre-empted, so long ones queue apart from short ones. More threads
        # would only make the event loop wait longer for the GIL.
        self._short, self._long = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    async def run(self, work: Callable[[], Result], cost: int) -> Result:
        """What `work` returns. If the caller disconnects first, it is refused at once, and
        work that has not started never does."""
        if is_light(cost):
            return work()
        return await self._on_thread(work, cost)

    async def in_slices(
        self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item], costs: Sequence[int]
    ) -> AsyncIterator[Result]:
        """What `work` returns for each slice of `items`, in order. `costs` has one for each item.

        Each slice joins the back of a thread's queue, so heavy requests share it round-robin.
        """
        if is_light(sum(costs)):
            yield work(items)
            return
        for some, cost in slices(items, costs):
            yield await self._on_thread(partial(work, some), cost)

    async def _on_thread(self, work: Callable[[], Result], cost: int) -> Result:
        thread = self._long if cost > LONG_COST else self._short
        result = asyncio.get_running_loop().run_in_executor(thread, work)
        if (wait := disconnection.get()) is None:
            return await result
        left = asyncio.ensure_future(wait())
        try:
            both: list[asyncio.Future[Any]] = [result, left]
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            if left.done():
                raise RefusalError("caller_left", "The caller left, and nothing was logged.")
            return result.result()
        finally:
            result.cancel()
            left.cancel()

    def close(self) -> None:
        for thread in (self._short, self._long):
            thread.shutdown(wait=False, cancel_futures=True)


def slices(items: Sequence[Item], costs: Sequence[int]) -> Iterator[tuple[Sequence[Item], int]]:
    """Runs of `items`, with their summed `costs`. Each is light, or else is one item."""
    start = total = 0
    for index, cost in enumerate(costs):
        if index > start and not is_light(total + cost):
            yield items[start:index], total
            start, total = index, 0
        total += cost
    yield items[start:], total


# Work is counted in pairs of findings, as self-attention's is.
MOST_WORK = 300_000_000
MOST_ANSWER_BYTES = 32 * 2**20
MOST_UNKNOWN = 200_000


@dataclass(eq=False)
class Quota:
    per_request: int
    per_worker: int
    exempt: int = 0  # A request that takes no more is never shed for what others hold.
    held: int = 0


class Limits:
    def __init__(self, settings: Settings) -> None:
        # Limits of size grow in step for an operator who allows larger bodies or batches.
        sizes = ("max_body_bytes", "max_batch")
        scale = max(1.0, *(getattr(settings, s) / Settings.model_fields[s].default for s in sizes))
        patients = max(settings.max_waiting, settings.max_batch)
        self.patients = Quota(patients, patients)
        self.work = Quota(MOST_WORK, 4 * MOST_WORK, exempt=MOST_WORK // 100)
        answer_bytes, unknown = int(scale * MOST_ANSWER_BYTES), int(scale * MOST_UNKNOWN)
        self.answer_bytes = Quota(answer_bytes, 3 * answer_bytes // 2, exempt=2**21)
        self.unknown = Quota(unknown, 3 * unknown // 2, exempt=MOST_UNKNOWN // 100)


class Admission:
    """One request's share of the limits, which it holds until its `with` block ends."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._taken = limits, dict[Quota, int]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for quota, taken in self._taken.items():
            quota.held -= taken

    def add_patients(self, count: int) -> None:
        self._take(self._limits.patients, count, "Send at most {:,} patients at a time.")

    def add_work(self, work: int, advice: str) -> None:
        self._take(self._limits.work, work, advice)

    def add_answer_bytes(self, count: int) -> None:
        advice = "The answer would be over {:,} bytes. Send fewer patients at a time."
        self._take(self._limits.answer_bytes, count, advice)

    def add_unknown(self, count: int) -> None:
        advice = (
            "Over {:,} of these findings are unknown to the model. "
            "Leave them out, or send fewer patients at a time."
        )
        self._take(self._limits.unknown, count, advice)

    def _take(self, quota: Quota, amount: int, advice: str) -> None:
        """The one rule. A request past its own limit is refused for good, and one that
        overfills the worker is shed, to be tried again."""
        taken = self._taken[quota] = self._taken.get(quota, 0) + amount
        quota.held += amount
        if taken > quota.per_request:
            raise RefusalError("too_much_work", advice.format(quota.per_request))
        if amount and taken > quota.exempt and quota.held > quota.per_worker:
            raise RefusalError("overloaded", "Too much is waiting at once. Try again shortly.")
