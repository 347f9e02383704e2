"""The soak's plugins, one of each kind. Each does to an event what the order in its text says.

An order is `<plugin> <deed> <marker>`.
"""

import asyncio
import os
import signal
import time
from contextlib import nullcontext

import trio

import tenterhook as th

BUDGET_MS = 400

_EVERYWHERE = ("raise", "invalid", "block", "rewrite", "ask", "hang", "crash")
DEEDS = {
    "task": (*_EVERYWHERE, "stall"),
    "def": _EVERYWHERE,
    "asyncio": _EVERYWHERE,
    "process": (*_EVERYWHERE, "stall", "stubborn", "die"),
}

# Where each hook's events carry the order, and what a handler may answer.
HOOKS = {
    "before_tool_call": (
        lambda event: event.params["order"],
        lambda order: {
            "block": {"block": True, "blockReason": order},
            "rewrite": {"params": {"order": order, "rewritten": True}},
            "ask": {
                "requireApproval": {"title": "Go?", "description": order, "onResolution": lambda _: None}
            },
        },
    ),
    "before_agent_run": (
        lambda event: event.prompt.rpartition("\n")[2],
        lambda order: {"block": {"outcome": "block", "reason": order}},
    ),
    "message_sending": (
        lambda event: event.content,
        lambda order: {"block": {"cancel": True, "cancelReason": order}, "rewrite": {"content": f"{order}!"}},
    ),
    "message_received": (lambda event: event.content, lambda order: {}),
}


def crash(order):
    raise RuntimeError(order)


def obey(api, hook, event):
    """Do whatever needs no waiting. Return the deed and the result."""
    read, results = HOOKS[hook]
    order = read(event)
    plugin, deed, _ = order.split()
    if plugin != api.id:
        return None, None
    if deed == "raise":
        raise ValueError(order)
    if deed == "crash":
        api.start_soon(crash, order)
    if deed == "stall":
        time.sleep(60)
    if deed == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return deed, {"block": order} if deed == "invalid" else results(order).get(deed)


def awaiting(api, hook, sleep):
    async def handler(event):
        deed, result = obey(api, hook, event)
        with trio.CancelScope(shield=True) if deed == "stubborn" else nullcontext():
            await sleep(60 if deed in ("hang", "stubborn") else 0)
        return result

    return handler


def plain(api, hook):
    def handler(event):
        deed, result = obey(api, hook, event)
        while deed == "hang":
            time.sleep(0.02)
        return result

    return handler


def register(api, make, *args):
    for hook in HOOKS:
        api.on(hook, make(api, hook, *args), timeout_ms=BUDGET_MS)

    @api.on("after_tool_call")
    async def look(event):
        api.logger.debug("%d params", len(event.params))

    @api.on("agent_end")
    async def remind(event, ctx):
        await api.enqueue_next_turn_injection(
            session_key=ctx.session_key, text=f"{len(event.messages)} so far"
        )


@th.plugin("task")
def in_tasks(api):
    register(api, awaiting, trio.sleep)


@th.plugin("def")
def on_threads(api):
    register(api, plain)


@th.plugin("asyncio", asyncio=True)
def on_asyncio(api):
    register(api, awaiting, asyncio.sleep)
