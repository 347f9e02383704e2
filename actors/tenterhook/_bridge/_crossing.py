"""One call, from a host's thread to the runtime's loop and back.

The caller waits on its mail, which brings it the host's functions to run and, last, the answer. Nobody else
runs them while the call lasts, so a call whose caller has left can never run its tool.

If the loop is blocked, a rival attempt at the same call starts on another. Whichever next has something for
the caller owns the call from then on, and the other is cancelled.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Literal

import msgspec
import outcome
import trio

from tenterhook_protocol._errors import HostError

from .._actors._witness import Witness, current_witness
from ._callbacks import Callback, call_unattended
from ._loop import CLOSED, LoopThread
from ._mail import LoopMail

# How long a cancelled caller waits for its call to unwind, which is time that a blocked loop can cost it.
_UNWIND = 0.05


class HostFunction(msgspec.Struct, frozen=True):
    """An argument that the host must call itself."""

    fn: Callable[..., Any]


class Request(msgspec.Struct, frozen=True):
    """A method, its arguments, and what to do with its result.

    An "enter" gives the context manager and its value. An "exit" is awaited, and is never cancelled.
    """

    kind: Literal["await", "plain", "enter", "exit"]
    fn: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class Crossing:
    """The caller's side. Its methods may be called from any thread."""

    def __init__(self, request: Request, mail: "LoopMail | SimpleQueue[Any]") -> None:
        self.request = request
        self.began = monotonic()
        self.context = copy_context()
        #: The host's functions that the method itself has called, and not a plugin through it.
        self.callbacks: list[Callback] = []
        self.owner: Attempt | None = None
        self.rival: Attempt | None = None
        self.answered = self.left = self.replaced = False
        self._mail = mail
        self._lock = threading.Lock()

    def block(self, send: Callable[["Crossing"], None]) -> Any:
        """Make the call, and hold this thread until it ends."""
        mail = self._mail
        assert isinstance(mail, SimpleQueue)
        try:
            send(self)
            while isinstance(message := mail.get(), Callback):
                message.run()
        except BaseException:
            if self._leave():
                with suppress(Empty):
                    mail.get(timeout=_UNWIND)
            raise
        return message.unwrap()

    async def wait(self, send: Callable[["Crossing"], None]) -> Any:
        """Make the call from an asyncio task."""
        mail = self._mail
        try:
            send(self)
            while isinstance(message := await mail.get(), Callback):
                await message.arun()
        except BaseException as error:
            if self._leave() and isinstance(error, asyncio.CancelledError):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_UNWIND):
                        await mail.get()
            raise
        return message.unwrap()

    def enlist(self, rival: "Attempt") -> bool:
        """Let `rival` compete for the call, unless it is over or it is the host's move."""
        with self._lock:
            if self.answered or self.left or any(callback.owed for callback in self.callbacks):
                return False
            self.rival = rival
        return True

    def dismiss(self) -> None:
        """Cancel the rival, if there is one."""
        with self._lock:
            rival, self.rival = self.rival, None
        if rival is not None:
            rival.cancel()

    def deliver(self, attempt: "Attempt | None", message: Callback | outcome.Outcome[Any]) -> bool:
        """Post `message` to the caller and return True, unless `attempt` has lost the call."""
        with self._lock:
            if self.answered or attempt not in (self.owner, self.rival):
                return False
            loser = self.rival if attempt is self.owner else self.owner
            self.owner, self.rival = attempt, None
            if isinstance(message, Callback):
                self.callbacks.append(message)
            else:
                self.answered = True
            if attempt is not None and loser is not None:
                attempt.beats(loser)
        if loser is not None:
            loser.cancel()
        self._mail.put(message)
        return True

    def abort(self) -> None:
        """End the call, because no loop will."""
        self.deliver(self.owner, outcome.Error(HostError(CLOSED)))
        if self.owner is not None:
            self.owner.cancel()

    async def call_aside(self, fn: partial[Any]) -> Any:
        """Call a host's function outside the method's own course, as a listener or a plugin's sender is."""
        if self.left or self.replaced:
            raise HostError("the call that lent this function was given up")
        if self.answered:
            return await call_unattended(getattr(self._mail, "loop", None), fn)
        callback = Callback(fn)
        self._mail.put(callback)
        return await callback.wait()

    def _leave(self) -> bool:
        """Give the call up, and say whether it has yet to unwind."""
        self.left = True
        self.dismiss()
        return self.owner is not None and self.owner.cancel() and not self.answered


class Attempt:
    """The loop's side: a task that carries out the request."""

    def __init__(self, crossing: Crossing, loop: LoopThread[Any]) -> None:
        self.crossing, self.loop = crossing, loop
        self._scope: trio.CancelScope | None = None
        self._cancelled = False
        self.witness = Witness()
        self._manager: Any = None

    def start(self) -> bool:
        return self.loop.soon(self._spawn)

    def cancel(self) -> bool:
        if self.crossing.request.kind in ("plain", "exit"):
            return False
        self._cancelled = True
        return self.loop.soon(self._cancel)

    def beats(self, other: "Attempt") -> None:
        """Note that the call is this attempt's, and no longer the other's."""

    async def perform(self) -> Any:
        return await self.call(self.crossing.request.fn)

    async def call(self, fn: Callable[..., Any]) -> Any:
        request = self.crossing.request
        kwargs = request.kwargs and {name: self._lend(each) for name, each in request.kwargs.items()}
        result = fn(*map(self._lend, request.args), **kwargs)
        if request.kind == "enter":
            value = await result.__aenter__()
            self._manager = result
            return result, value
        return result if request.kind == "plain" else await result

    async def call_host(self, fn: partial[Any]) -> Any:
        callback = Callback(fn)
        if not self.crossing.deliver(self, callback):
            await trio.sleep_forever()  # Its cancellation is on the way.
        try:
            return await callback.wait()
        finally:
            if self.witness.replaced:
                await trio.sleep_forever()

    def _spawn(self) -> None:
        if not self.loop.spawn(self._run, self.crossing.context):
            self.crossing.deliver(self, outcome.Error(HostError(CLOSED)))

    async def _run(self) -> None:
        answer: outcome.Outcome[Any] | None = None
        witness = self.witness
        witness.task, witness.call_host = trio.lowlevel.current_task(), self.call_host
        current_witness.set(witness)
        try:
            with trio.CancelScope() as self._scope:
                if not self._cancelled:
                    answer = outcome.Value(await self.perform())
        except trio.Cancelled:
            raise
        except BaseException as error:
            answer = outcome.Error(error)
        finally:
            self._scope = None
            if answer is not None or self is self.crossing.owner:
                self.crossing.deliver(self, answer or outcome.Error(HostError(CLOSED)))
            # Events that it emitted keep its context variables, and must not keep all of this with them.
            witness.task = witness.call_host = None
            witness.dispatches = {}
        if self._cancelled:
            self._cancel()

    def _cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()
        elif self._manager is not None:  # Nobody else is going to leave it.
            manager, self._manager = self._manager, None
            self.loop.spawn(partial(self._abandon, manager), self.crossing.context)

    async def _abandon(self, manager: Any) -> None:
        current_witness.set(Witness(trio.lowlevel.current_task(), replaced=self.witness.replaced))
        with suppress(Exception):  # Its caller has gone, and the runtime must not fall over that.
            await manager.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)

    def _lend(self, argument: Any) -> Any:
        return partial(self._called, argument.fn) if type(argument) is HostFunction else argument

    def _called(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        call = partial(fn, *args, **kwargs)
        # The call under way, which for a turn's `store` is a later one than the call that lent it.
        witness = current_witness.get()
        return ((witness and witness.call_host) or self.crossing.call_aside)(call)
