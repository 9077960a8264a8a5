"""How long work shares a worker with other callers, and ends when its own has left."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import count
from typing import TypeVar

from service.errors import RefusalError

T = TypeVar("T")
LOOP_TURN_SECONDS = 0.002
THREAD_TURN_SECONDS = 0.01

# Gives what ends when this request's caller hangs up. Whoever reads the request sets it.
hang_up: ContextVar[Callable[[], Awaitable[object]] | None] = ContextVar("hang_up", default=None)


class Caller:
    """A request, as one of those that take turns."""

    def __init__(self) -> None:
        self.seconds = 0.0  # That it has had of the thread.
        self._hung_up: asyncio.Future[object] | None = None

    def check_present(self) -> None:
        # Watched only from its first wait, so that a quick request pays nothing.
        if self._hung_up is None:
            if wait := hang_up.get():
                self._hung_up = asyncio.ensure_future(wait())
        elif self._hung_up.done():
            raise RefusalError("caller_left", "The caller left, and nothing was logged.")

    def close(self) -> None:
        if self._hung_up is not None:
            self._hung_up.cancel()


class Turns:
    def __init__(self) -> None:
        self._gate = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)
        self._is_busy = False
        self._line: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = count()

    async def paced(self, items: Iterable[T]) -> AsyncIterator[T]:
        """The items, letting other requests run whenever a turn on the event loop is used up."""
        start = time.monotonic()
        for item in items:
            if time.monotonic() - start > LOOP_TURN_SECONDS:
                async with self._gate:  # One long request to a round of the loop, however many.
                    await asyncio.sleep(0)
                start = time.monotonic()
            yield item

    async def run(self, work: Callable[[], T], caller: Caller) -> T:
        """On the one thread for heavy work. Whoever has had least of it goes next, so a short
        request never waits for a long one to end."""
        loop, results = asyncio.get_running_loop(), list[T]()
        while not results:
            await self._wait(caller)
            start = time.monotonic()
            try:
                caller.check_present()
                results = [await loop.run_in_executor(self._thread, work)]
            finally:
                caller.seconds += time.monotonic() - start
                # Not at once: this caller may be the one with the best claim to the next turn.
                loop.call_soon(self._pass_on)
        return results[0]

    async def _wait(self, caller: Caller) -> None:
        if not self._is_busy:
            self._is_busy = True
            return
        called = asyncio.get_running_loop().create_future()
        heapq.heappush(self._line, (caller.seconds, next(self._arrivals), called))
        try:
            await called
        except asyncio.CancelledError:
            if not called.cancelled():
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        while self._line:
            if not (called := heapq.heappop(self._line)[-1]).cancelled():
                called.set_result(None)
                return
        self._is_busy = False

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
