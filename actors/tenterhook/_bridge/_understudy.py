"""Finishing a call on a spare loop, while a plugin blocks the runtime's own.

The spare loop runs the same services over a dispatcher that has no actors and a store that is down. It
replays what the call had done, and gives each further dispatch the outcome of its failure policy once the
handlers' budgets have run out. Until then nothing of this shows, and if the loop comes back it is dropped.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from time import monotonic
from typing import Any, NoReturn

import msgspec
import outcome
import trio
from msgspec.structs import replace

from tenterhook_protocol._approvals import _DEFAULT_TIMEOUT_MS, ApprovalRequest
from tenterhook_protocol._outcome import Outcome

from .._actors._call import Call
from .._actors._chain import NO_OPINION, Broadcast, Chain, Dispatch
from .._actors._dispatcher import Dispatcher
from .._actors._generation import Generation
from .._actors._site import Site, open_site
from .._actors._stalled import give_up, position
from .._actors._witness import Witness
from .._host._run_context import RunContexts
from .._host._runtime import Runtime
from .._state import StateError, Store
from ._callbacks import Callback
from ._crossing import Attempt
from ._loop import LoopThread
from ._outbox import Outbox
from ._twins import Twins

_current: ContextVar["Understudy"] = ContextVar("tenterhook understudy")


def _progress(witness: Witness) -> object:
    """Return something that changes whenever the witnessed call gets further."""
    return len(witness.emitted), [
        (position(each), ended) for each, ended in witness.dispatches.copy().items()
    ]


class Spare(msgspec.Struct, frozen=True):
    """The spare loop, and its ways back to the runtime's own."""

    loop: LoopThread[Runtime]
    twins: Twins
    outbox: Outbox
    #: Dispatches from any thread, with a deadline of its own.
    dispatch: Callable[..., Outcome]


class Understudy(Attempt):
    """Made by the sentry, for a `first` attempt that has not moved `since` that time."""

    def __init__(self, first: Attempt, spare: Spare, since: float) -> None:
        super().__init__(first.crossing, spare.loop)
        self._first, self._spare, self._since = first, spare, since
        self._progress = _progress(first.witness)
        self.witness.run_id = first.witness.run_id
        self._dispatches = list(first.witness.dispatches.copy().items())
        self._ran: list[Callback] = []
        self._emitted: list[tuple[str, list[Call]]] = []
        #: When the caller may be told that the state can't be reached, if it has to be.
        self._patient_until = 0.0
        self._approval = 0.0
        self._timed_out = False

    @property
    def outdated(self) -> bool:
        return self._progress != _progress(self._first.witness)

    def beats(self, other: Attempt) -> None:
        if self.crossing.request.kind == "exit":
            return  # It is not redone here, so it goes ahead when the loop comes back.
        other.witness.replaced = self.crossing.replaced = True
        sent = list(other.witness.emitted)
        for hook, calls in self._emitted:
            if hook in sent:
                sent.remove(hook)
            else:
                self._spare.outbox.post(calls)

    async def perform(self) -> Any:
        request, twins = self.crossing.request, self._spare.twins
        if request.kind == "exit":
            return False
        _current.set(self)
        self._ran = [each for each in self.crossing.callbacks if not _is_approver(each.fn)]
        fn, merge = twins.copy(request.fn)
        answer = await outcome.acapture(self.call, fn)
        await self._wait_for_turn()
        merge()
        value = answer.unwrap()
        twins.bring_home(value[1] if request.kind == "enter" else value)
        return value

    async def call_host(self, fn: partial[Any]) -> Any:
        if self._ran:
            return self._ran.pop(0).unwrap()
        await self._wait_for_turn()
        return await super().call_host(fn)

    async def answer(self, fresh: Dispatch, again: Callable[[Callable[..., Outcome]], Outcome]) -> Outcome:
        """Return the outcome that this dispatch had on the runtime's loop, or else its failure policy's."""
        if self is self.crossing.owner:  # The loop may be back by now.
            return await trio.to_thread.run_sync(again, self._spare.dispatch, abandon_on_cancel=True)
        name = fresh.route.hook.name
        earlier = next((each for each in self._dispatches if each[0].route.hook.name == name), None)
        if earlier is not None:
            self._dispatches.remove(earlier)
        dispatch, known = earlier or (fresh, None)
        if known is None:
            patience, known = give_up(dispatch, monotonic() - self._since)
            await trio.sleep(max(patience, 0))
            self._since, self._timed_out = monotonic(), True
        asked = [each for o in known.opinions if (each := getattr(o.result, "require_approval", None))]
        self._approval = max((each.timeout_ms or _DEFAULT_TIMEOUT_MS for each in asked), default=0) / 1000
        # A call that went on to run its tool had been granted its approvals.
        return replace(known, allowed=True) if asked and self._ran else known

    def emit(self, hook: str, calls: list[Call]) -> None:
        if self is self.crossing.owner:
            self._spare.outbox.post(calls)
        else:
            self._emitted.append((hook, calls))

    def needs_state(self, timeout: float) -> None:
        self._patient_until = self._since + max(timeout, self._approval)

    async def _wait_for_turn(self) -> None:
        """Wait until the runtime's own loop has had all the time that the call allows it."""
        if self is self.crossing.owner:
            return
        if not self._timed_out:
            await trio.sleep(max(self._patient_until - monotonic(), 0))
        if self is not self.crossing.rival or self.outdated:
            await trio.sleep_forever()  # The loop has moved, so the sentry is about to cancel this.


def _is_approver(fn: partial[Any]) -> bool:
    return any(isinstance(each, ApprovalRequest) for each in fn.args)


class _SpareDispatcher(Dispatcher):
    def __init__(self, site: Site, real: Dispatcher) -> None:
        self._real = real
        super().__init__(site, real.hooks)

    @property
    def generation(self) -> Generation:
        return self._real.generation

    @generation.setter
    def generation(self, _: Generation) -> None:
        pass

    async def dispatch(
        self,
        hook: str,
        event: object,
        ctx: object = None,
        *,
        plugin: str | None = None,
        handler: str | None = None,
        generation: Generation | None = None,
    ) -> Outcome:
        site, route = self._site, (generation or self.generation).routes.get(hook)
        if hook not in site.hooks:
            raise self._unknown(hook)
        if (route := route and route.only(plugin, handler)) is None:
            return NO_OPINION
        kind = Broadcast if route.hook.kind in ("observe", "evaluate") else Chain
        fresh = kind(site, route, route.packer.seal(event, ctx), copy_context(), (), site.loop.cancellation())
        Witness().begins(fresh)
        return await _current.get().answer(
            fresh, lambda real: real(hook, event, ctx, plugin=plugin, handler=handler)
        )

    def emit(self, hook: str, event: object, ctx: object = None) -> None:
        _current.get().emit(hook, self._real.seal(hook, event, ctx))

    def call_back(self, plugin: str, token: int | None, decision: str) -> None:
        """Do nothing: the plugin hears when the attempt on its own loop is cancelled."""


class _NoStore(Store):
    async def _call(self, *_: object, **__: object) -> NoReturn:
        self._transact()

    def _transact(self, *_: object) -> NoReturn:
        if understudy := _current.get(None):
            understudy.needs_state(self._timeout)
        raise StateError("the state can't be reached, because a plugin is blocking the runtime's thread")

    async def settle(self, fn: Callable[..., object]) -> None:
        """Do nothing: no write was made here that needs settling."""

    async def check(self) -> None:
        pass

    async def _disconnect(self) -> None:
        pass


class _RunsAtHome:
    """Run context stays with the plugins, so their loop is told when a run begins and ends."""

    def __init__(self, home: LoopThread[Runtime], real: RunContexts) -> None:
        self.begin, self.end = partial(home.soon, real.begin), partial(home.soon, real.end)


@asynccontextmanager
async def open_spare(home: LoopThread[Runtime]) -> AsyncIterator[Runtime]:
    """Give a runtime with the services of the one at `home`, and none of its plugins or state."""
    real = home.opened.result()
    site = real._dispatcher._site
    async with open_site(site.hooks, site.limits, None, watch=False) as spare:
        dispatcher = _SpareDispatcher(spare, real._dispatcher)
        store = _NoStore("no state", dispatcher.nursery, timeout=site.limits.state, threads=1)
        runtime = Runtime(dispatcher, store, real._options, real._config, real._file)
        runtime.sessions._runs = _RunsAtHome(home, real._runs)  # type: ignore[assignment]
        yield runtime
