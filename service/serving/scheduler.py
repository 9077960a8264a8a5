"""Where work runs, so that no request holds up the others: light work on the event loop, and
heavy work on a thread.

A cost is an estimate of CPU time, in the units of `limits`: about 20 ns each.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from service.errors import RefusalError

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
