"""Does in one go whatever is waiting. There is no timer, so a lone caller never waits."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
ENOUGH = 12  # Items. More would leave the event loop idle while they are committed.


class Batcher(Generic[Item, Result]):
    def __init__(
        self, work: Callable[[list[Item]], Awaitable[Sequence[Result]]], *, most: int
    ) -> None:
        self._work, self._most = work, most
        self._waiting: list[tuple[Item, asyncio.Future[Result]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((item, future))
        if self._task is None:
            self._task = loop.create_task(self._drain())
        return future

    async def _let_others_join(self) -> None:
        """For as long as the batch grows. A request that has reached the socket needs one round of
        the event loop to be read, and another to get here."""
        seen = 1
        while seen < len(self._waiting) < ENOUGH:
            seen = len(self._waiting)
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def _drain(self) -> None:
        try:
            while self._waiting:
                await self._let_others_join()
                batch = self._waiting[: self._most]
                del self._waiting[: self._most]
                try:
                    results = await self._work([item for item, _ in batch])
                except Exception as error:
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
        finally:
            self._task = None
