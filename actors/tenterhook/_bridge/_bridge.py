"""The calls in flight between a host's threads and one runtime, and the sentry that keeps their deadlines."""

import threading
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from tenterhook_protocol._errors import HostError

from .._host._approvals import Approvals
from .._host._runtime import Runtime
from ._crossing import Attempt, Crossing, Request
from ._loop import CLOSED, LoopThread
from ._mail import LoopMail
from ._outbox import Outbox
from ._twins import Twins
from ._understudy import Spare, Understudy, open_spare

_TICK = 0.02
#: The loop counts as blocked once it owes the sentry an answer, and has stayed in one step from a tick to the
#: next this many times. A loop that is only busy changes step. Ticks and not seconds, because while somebody
#: holds the GIL or the process is suspended, the loop has no chance to answer.
_HELD = 3

# Their waits are the operator's or the host's to end, and no hook's policy says how else they could.
_NO_UNDERSTUDY = (Runtime.reload, Approvals.ask, Approvals.watch)


class Bridge:
    def __init__(self, home: LoopThread[Runtime]) -> None:
        self.home = home
        self.runtime = home.opened.result()
        self.limits = self.runtime._options.limits
        self.ident = home.thread.ident
        self.closed = False
        self._dispatcher = self.runtime._dispatcher
        self._outbox = Outbox(home, self.limits)
        self._calls: set[Crossing] = set()
        self._spare: Spare | None = None
        self._blocked_since: float | None = None
        self._arrivals: SimpleQueue[Crossing | None] = SimpleQueue()
        self._sentry = threading.Thread(target=self._keep_watch, name="tenterhook sentry", daemon=True)
        self._sentry.start()

    def block(self, request: Request) -> Any:
        if threading.get_ident() == self.ident:
            raise HostError("a blocking call on the runtime's own thread would never end; await it instead")
        crossing = Crossing(request, SimpleQueue())
        try:
            return crossing.block(self._send)
        finally:
            self._calls.discard(crossing)

    async def wait(self, request: Request) -> Any:
        crossing = Crossing(request, LoopMail())
        try:
            return await crossing.wait(self._send)
        finally:
            self._calls.discard(crossing)

    def emit(self, hook: str, event: object, ctx: object = None) -> None:
        """Hand an event to an observe hook's handlers. It is copied before this returns, without waiting."""
        if threading.get_ident() == self.ident:
            self._dispatcher.emit(hook, event, ctx)
        elif self.closed or not self._outbox.post(self._dispatcher.seal(hook, event, ctx)):
            raise HostError(CLOSED)

    def close(self) -> None:
        """Take no more calls, and end the bridge's own threads."""
        self.closed = True
        self._arrivals.put(None)
        self._sentry.join()
        if not self.home.closed.done():  # The loop is blocked, and nobody keeps their deadlines any more.
            for crossing in self._calls.copy():
                crossing.abort()
        if self._spare:
            self._spare.loop.stop()

    def _send(self, crossing: Crossing) -> None:
        crossing.owner = Attempt(crossing, self.home)
        self._calls.add(crossing)
        if self.closed or not crossing.owner.start():
            raise HostError(CLOSED)
        if self._blocked_since is not None:
            self._arrivals.put(crossing)

    def _keep_watch(self) -> None:
        current_step = self._dispatcher._site.watchdog._step
        answered, step, asked, held = threading.Event(), None, 0.0, 0
        answered.set()
        while self._pause():
            before, step = step, current_step()
            if not answered.is_set():
                held += step is not None and step == before
                if held >= _HELD:
                    self._blocked_since = asked
                    for crossing in self._calls.copy():
                        if not answered.is_set():
                            self._cover(crossing, asked)
                continue
            if self._blocked_since is not None:
                self._blocked_since = None
                for crossing in self._calls.copy():
                    crossing.dismiss()
            if self._calls:
                answered.clear()
                asked, held = monotonic(), 0
                self.home.soon(answered.set)

    def _pause(self) -> bool:
        """Wait for the next tick, covering calls as they arrive at a blocked loop. False means closed."""
        end = monotonic() + _TICK
        with suppress(Empty):
            while (left := end - monotonic()) > 0 and (crossing := self._arrivals.get(timeout=left)):
                if self._blocked_since is not None:
                    self._cover(crossing, self._blocked_since)
        return not self.closed

    def _cover(self, crossing: Crossing, since: float) -> None:
        """See that a call on the blocked loop has an understudy who knows how far it got."""
        if (first := crossing.owner) is None or first.loop is not self.home:
            return
        if getattr(crossing.request.fn, "__func__", None) in _NO_UNDERSTUDY:
            return
        if isinstance(rival := crossing.rival, Understudy):
            if not rival.outdated:
                return
            crossing.dismiss()
            since = monotonic()
        self._spare = self._spare or self._open_spare()
        understudy = Understudy(first, self._spare, max(since, crossing.began))
        if crossing.enlist(understudy):
            understudy.start()

    def _open_spare(self) -> Spare:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            return self.block(Request("await", self._dispatcher.dispatch, args, kwargs))

        # On the same clock, because a turn may take one reading on each loop.
        loop = LoopThread("tenterhook spare", partial(open_spare, self.home), self.home.clock)
        return Spare(loop, Twins(self.runtime, loop.opened.result()), self._outbox, dispatch)
