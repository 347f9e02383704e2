"""Plugin code that runs off the loop, seen from the trio task that waits for it.

That task is the code's handle on trio: it is cancelled in the code's place, and runs its errands.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import outcome
import trio
from trio.lowlevel import Abort

from tenterhook_protocol._errors import RequestError

from ._call import Call

T = TypeVar("T")
_Errand = tuple[Callable[[], Awaitable[Any]], Future[Any]]

OVER = "this handler's call is over; use api.start_soon for work that outlives it"

current_job: ContextVar["Job"] = ContextVar("tenterhook job")


class Job:
    def __init__(self, call: Call | None) -> None:
        self.call = call
        self.closed = False
        self._token = trio.lowlevel.current_trio_token()
        self._mail: deque[outcome.Outcome[Any] | _Errand] = deque()
        self._waiting: trio.lowlevel.Task | None = None

    def finish(self, result: outcome.Outcome[Any]) -> None:
        """From any thread: end the wait with `result`."""
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._receive, result)

    def errand(self, fn: Callable[[], Awaitable[T]]) -> Future[T]:
        """From any thread: have the waiting task run `fn`."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        try:
            self._token.run_sync_soon(self._receive, (fn, future))
        except trio.RunFinishedError:
            raise RequestError(OVER) from None
        return future

    async def wait(self) -> outcome.Outcome[Any]:
        try:
            while True:
                if not self._mail:
                    self._waiting = trio.lowlevel.current_task()
                    await trio.lowlevel.wait_task_rescheduled(self._abort)
                if isinstance(self._mail[0], outcome.Outcome):
                    return self._mail[0]
                fn, future = self._mail[0]
                try:
                    future.set_result(await fn())
                except Exception as error:
                    future.set_exception(error)
                self._mail.popleft()
        finally:
            self.closed = True
            while self._mail:
                self._receive(self._mail.popleft())

    def _abort(self, _: object) -> Abort:
        self._waiting = None
        return Abort.SUCCEEDED

    def _receive(self, message: outcome.Outcome[Any] | _Errand) -> None:
        if not self.closed:
            self._mail.append(message)
            if self._waiting is not None:
                trio.lowlevel.reschedule(self._waiting)
                self._waiting = None
        elif isinstance(message, tuple):
            message[1].set_exception(RequestError(OVER))


async def wait_until(done: Callable[[], bool]) -> None:
    """Wait, though cancelled, for code off the loop to stop. Eviction is what bounds this."""
    with trio.CancelScope(shield=True):
        while not done():
            await trio.sleep(0.005)
