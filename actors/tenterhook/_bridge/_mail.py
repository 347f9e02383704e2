"""Where a caller waits: on its thread, or on its asyncio loop. Any thread may post to it."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenterhook_protocol._errors import HostError


def running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise HostError("a started runtime is awaited from asyncio; from trio, use open_runtime") from None


class LoopMail:
    """What `queue.SimpleQueue` is to a thread, for one asyncio task."""

    __slots__ = ("_items", "_waiter", "loop")

    def __init__(self) -> None:
        self.loop = running_loop()
        self._items: deque[Any] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, item: object) -> None:
        self._items.append(item)
        self.soon(self._wake)

    def soon(self, fn: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop is closed, so nobody is waiting.
            self.loop.call_soon_threadsafe(fn)

    async def get(self) -> Any:
        while not self._items:
            self._waiter = self.loop.create_future()
            await self._waiter
        return self._items.popleft()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
