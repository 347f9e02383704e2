"""One call, from a host's thread to the runtime's loop and back.

The caller waits on its mail, which brings it the host's functions to run and, last, the answer. Nobody else
runs them while the call lasts, so a call whose caller has left can never run its tool.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import outcome
import trio

from tenterhook_protocol._errors import HostError

from ._callbacks import Callback, call_unattended
from ._loop import CLOSED, LoopThread
from ._mail import LoopMail

# How long a cancelled caller waits for its call to unwind, which is time that a blocked loop can cost it.
_UNWIND = 0.05


class HostFunction:
    """An argument that the host must call itself."""

    __slots__ = ("fn",)

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn


class Crossing:
    def __init__(
        self, home: LoopThread[Any], fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        #: Is given the answer, on the loop, if the caller left without it.
        self.undo: Callable[[Any], Any] | None = None
        self.cancellable = True
        self._home, self._fn, self._args, self._kwargs = home, fn, args, kwargs
        self._context = copy_context()
        self._mail: LoopMail | SimpleQueue[Any]
        self._scope: trio.CancelScope | None = None
        self._answer: outcome.Outcome[Any] | None = None
        self._left = False

    def block(self) -> Any:
        """Make the call, and hold this thread until it ends."""
        mail = self._mail = SimpleQueue()
        try:
            self._send()
            while isinstance(message := mail.get(), Callback):
                message.run()
        except BaseException:
            if self._leave():
                with suppress(Empty):
                    mail.get(timeout=_UNWIND)
            raise
        return message.unwrap()

    async def wait(self) -> Any:
        """Make the call from an asyncio task."""
        mail = self._mail = LoopMail()
        try:
            self._send()
            while isinstance(message := await mail.get(), Callback):
                await message.arun()
        except BaseException as error:
            if self._leave() and isinstance(error, asyncio.CancelledError):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_UNWIND):
                        await mail.get()
            raise
        return message.unwrap()

    def _send(self) -> None:
        if not self._home.soon(self._start):
            raise HostError(CLOSED)

    def _leave(self) -> bool:
        self._left = True
        return self._home.soon(self._cancel) and self._answer is None

    def _start(self) -> None:
        if not self._home.spawn(self._run, self._context):
            self._mail.put(outcome.Error(HostError(CLOSED)))

    async def _run(self) -> None:
        answer: outcome.Outcome[Any] = outcome.Error(HostError(CLOSED))
        try:
            with trio.CancelScope() as self._scope:
                if self._left and self.cancellable:
                    return
                args = [self._lend(each) for each in self._args]
                kwargs = {name: self._lend(each) for name, each in self._kwargs.items()}
                answer = outcome.Value(await self._fn(*args, **kwargs))
        except trio.Cancelled:
            raise
        except BaseException as error:
            answer = outcome.Error(error)
        finally:
            self._answer = answer
            self._mail.put(answer)
        if self._left:
            self._cancel()

    def _cancel(self) -> None:
        if self._answer is None:
            if self._scope is not None and self.cancellable:
                self._scope.cancel()
        elif self.undo is not None and isinstance(self._answer, outcome.Value):
            undo, self.undo = self.undo, None
            self._home.spawn(partial(undo, self._answer.value), self._context)

    def _lend(self, argument: Any) -> Any:
        return partial(self._call_host, argument.fn) if type(argument) is HostFunction else argument

    async def _call_host(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = partial(fn, *args, **kwargs)
        if self._answer is not None and not self._left:
            return await call_unattended(getattr(self._mail, "loop", None), call)
        callback = Callback(call)
        self._mail.put(callback)
        return await callback.wait()
