"""A host's own function, called by the runtime and run by the host."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import outcome
import trio

from tenterhook_protocol._errors import HostError


class Callback:
    """One call of a host's function. It is made on a trio loop, which then waits for it."""

    def __init__(self, fn: partial[Any]) -> None:
        self.result: outcome.Outcome[Any] | None = None
        self.fn = fn
        self._token = trio.lowlevel.current_trio_token()
        self._done = trio.Event()
        self._wanted = True
        self._interrupt: Callable[[], object] | None = None

    @property
    def owed(self) -> bool:
        """Whether the runtime is waiting for the host."""
        return self._wanted and self.result is None

    async def wait(self) -> Any:
        """Return what the function returns. Cancelling this cancels the function, if it is asyncio code."""
        try:
            await self._done.wait()
        except BaseException:
            self._wanted = False
            if self._interrupt is not None:
                with suppress(RuntimeError):  # Its loop has closed.
                    self._interrupt()
            raise
        return self.unwrap()

    def unwrap(self) -> Any:
        # Not `Outcome.unwrap`, which works only once.
        if isinstance(self.result, outcome.Error):
            raise self.result.error
        assert isinstance(self.result, outcome.Value)
        return self.result.value

    def run(self) -> None:
        """Call it on this thread. Ctrl-C and the like are the caller's, and are raised here."""
        if self._wanted:
            try:
                self._finish(outcome.Value(_not_awaitable(self.fn())))
            except Exception as error:
                self._finish(outcome.Error(error))

    async def arun(self) -> None:
        """Call it in this asyncio task, whose own cancellation is raised here."""

        def expire() -> None:
            if self._interrupt is not None:
                scope.reschedule(0)

        try:
            async with asyncio.timeout(None) as scope:
                self._interrupt = partial(asyncio.get_running_loop().call_soon_threadsafe, expire)
                if self._wanted:
                    value = self.fn()
                    self._finish(outcome.Value(await value if inspect.isawaitable(value) else value))
        except Exception as error:
            self._finish(outcome.Error(error))
        finally:
            self._interrupt = None

    def _finish(self, result: outcome.Outcome[Any]) -> None:
        self.result = result
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._done.set)


async def call_unattended(loop: asyncio.AbstractEventLoop | None, fn: partial[Any]) -> Any:
    """Call a function that no caller is waiting to run: in a task of the host's `loop`, else on a thread."""
    if loop is None:
        return _not_awaitable(await trio.to_thread.run_sync(fn, abandon_on_cancel=True))
    callback = Callback(fn)

    def check(_: object) -> None:
        if callback.result is None:
            callback._finish(outcome.Error(HostError("the host cancelled the task that ran its function")))

    if loop.is_closed():
        raise HostError("the asyncio loop that this function belongs to has closed")
    asyncio.run_coroutine_threadsafe(callback.arun(), loop).add_done_callback(check)
    return await callback.wait()


def _not_awaitable(value: Any) -> Any:
    if inspect.iscoroutine(value):
        value.close()
        raise HostError("a blocking call takes plain functions; for async ones, await it on `.awaitable`")
    return value
