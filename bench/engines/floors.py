"""What the same work costs with no deadlines, copies or validation."""

from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import msgspec
import trio

import tenterhook as th

from .ours import handler


def guard(needle):
    def before_tool_call(event):
        if event["params"].get("command", "").startswith(needle):
            return {"block": True}

    return before_tool_call


@asynccontextmanager
async def on_pluggy(trial):
    import pluggy

    @pluggy.HookspecMarker("bench")(firstresult=True)
    def before_tool_call(event): ...

    manager = pluggy.PluginManager("bench")
    manager.add_hookspecs(SimpleNamespace(before_tool_call=before_tool_call))
    for needle in reversed(trial.needles()):  # pluggy calls the newest first
        implementation = pluggy.HookimplMarker("bench")(guard(needle))
        manager.register(SimpleNamespace(before_tool_call=implementation), needle)

    async def call(event):
        return manager.hook.before_tool_call(event=event) is None

    yield [partial(call, line["event"]) for line in trial.events]


@asynccontextmanager
async def on_threads(trial):
    guards = [guard(needle) for needle in trial.needles()]

    async def call(event):
        for check in guards:
            if await trio.to_thread.run_sync(check, event, abandon_on_cancel=True):
                return False
        return True

    yield [partial(call, line["event"]) for line in trial.events]


@asynccontextmanager
async def bare_awaits(trial):
    """Our own handlers, awaited in a row after one checkpoint, all on one event that was built beforehand."""
    handlers = [handler(trial.handlers, needle) for needle in trial.needles()]

    async def call(event):
        await trio.lowlevel.checkpoint()
        for check in handlers:
            if await check(event):
                return False
        return True

    kind = th.HOOKS[trial.hook].event
    yield [partial(call, msgspec.convert(line["event"], kind)) for line in trial.events]


@asynccontextmanager
async def checkpoint(trial):
    async def call():
        await trio.lowlevel.checkpoint()
        return True

    yield [call for _ in trial.events]
