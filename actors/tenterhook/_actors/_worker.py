"""A task that runs a plugin's handlers, one after another.

Between calls it is parked. A call's first step is taken at once, on the stack of whoever starts the call but
as this task, so a handler that never waits costs no task switch, and one that does wait is already inside the
right cancel scope. That scope is entered once: a worker whose call was cancelled exits.
"""

from __future__ import annotations

import types
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import trio
from msgspec.structs import replace

from ._call import Reply
from ._timer import Alarm
from ._trio_private import PARKED
from ._watchdog import Tenant, calls_plugin_code

if TYPE_CHECKING:
    from ._local import LocalLife


class Worker(Tenant):
    __slots__ = ("eviction", "reply", "scope", "send", "task", "waited")

    def __init__(self, life: LocalLife, nursery: trio.Nursery) -> None:
        super().__init__(life.id)
        self.scope = trio.CancelScope()
        #: Whether the current call outlasted its first step. If not, its starter collects `reply`.
        self.waited = False
        self.reply: Reply = None
        self.eviction: Alarm | None = None
        steps = self._serve(life)
        #: Takes the next step. To start a call, set `call` and send the handler.
        self.send = steps.send
        self.task = life.site.loop.spawn(nursery, lambda: self._run(life, steps), f"plugin {life.id}")
        life.site.watchdog.tenants[self.task] = self

    @trio.lowlevel.enable_ki_protection
    async def _run(self, life: LocalLife, steps: Any) -> None:
        try:
            with self.scope:
                await steps
        except RuntimeError as error:  # A handler left a cancel scope or a nursery open.
            life.crash("a handler", error)
        finally:
            life.site.watchdog.tenants.pop(self.task, None)

    # A generator, because sending straight into it skips a frame, and it outlives its calls, so none of them
    # ends in a StopIteration. With Ctrl-C held back here, it goes to the host, and never to a plugin.
    @trio.lowlevel.enable_ki_protection
    @calls_plugin_code
    @types.coroutine
    def _serve(self, life: LocalLife) -> Generator[object, Any, None]:
        cancellation = life.site.loop.cancellation
        own_scope = cancellation()
        while True:
            handler = yield PARKED
            if (call := self.call) is None:
                return
            try:
                event = call.envelope.event
                if handler.copies or handler.ctx_copies is not None:
                    parts, own = call.envelope.parts, {}
                    for name, decode in handler.copies:
                        if name in parts:
                            own[name] = decode(parts[name])
                    if handler.ctx_copies is not None:
                        own["context"] = life.context(handler, call)
                    event = replace(event, **own)
                reply = yield from handler.run(event)
                if reply is not None:
                    reply = life.accept(handler, call, reply)
            except BaseException as error:
                reply = life.fault(call, error)
            if not self.waited:
                self.reply = reply
            elif not life.finish(self, call, reply, sound=cancellation() is own_scope):
                return
            call = event = own = parts = reply = None  # type: ignore[assignment]
