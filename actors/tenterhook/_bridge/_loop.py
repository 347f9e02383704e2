"""A trio loop on a thread of its own."""

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

import trio

from tenterhook_protocol._errors import HostError

T = TypeVar("T")

CLOSED = "the runtime is closed"


class LoopThread(Generic[T]):
    """Holds an async context manager open, from its own start until `stop`."""

    def __init__(self, name: str, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        #: What the context manager gave, or why it could not be entered.
        self.opened: Future[T] = Future()
        self.ended: Future[None] = Future()
        for future in self.opened, self.ended:
            future.set_running_or_notify_cancel()  # So that a waiter who gives up can't cancel it.
        self._token: trio.lowlevel.TrioToken | None = None
        self._nursery: trio.Nursery | None = None
        self._scope = trio.CancelScope()
        self._stopping = False
        # A daemon, because a plugin that blocks it for good must not keep the process from exiting.
        self.thread = threading.Thread(
            target=copy_context().run, args=(self._run, open), name=name, daemon=True
        )
        self.thread.start()

    def soon(self, fn: Callable[..., object], *args: Any) -> bool:
        """From any thread: have the loop call `fn`, in order. Returns False if the loop is not running."""
        if self._token is None:
            return False
        try:
            self._token.run_sync_soon(fn, *args)
        except trio.RunFinishedError:
            return False
        return True

    def spawn(self, fn: Callable[[], Awaitable[None]], context: Context) -> bool:
        """On the loop: start a task, unless the context manager has been left."""
        if self._nursery is not None:
            context.run(self._nursery.start_soon, fn, name="host's call")
        return self._nursery is not None

    def stop(self) -> None:
        """From any thread: leave the context manager, or give up entering it."""
        self._stopping = True
        self.soon(self._scope.cancel)

    def _run(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        error = None
        try:
            trio.run(self._main, open)
        except BaseException as caught:
            error = caught
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
        if not self.opened.done():
            self.opened.set_exception(error or HostError(CLOSED))
            error = None
        if error is None:
            self.ended.set_result(None)
        else:
            self.ended.set_exception(error)

    async def _main(self, open: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._stopping:
            return
        # Outside the runtime, so that calls in flight get the answers that its shutdown gives them.
        async with trio.open_nursery() as self._nursery:
            try:
                with self._scope:
                    async with open() as value:
                        self.opened.set_result(value)
                        await trio.sleep_forever()
            finally:
                self._nursery.cancel_scope.deadline = trio.current_time() + 0.05
                self._nursery = None
