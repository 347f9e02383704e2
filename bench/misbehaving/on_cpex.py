"""The cases as cpex plugins, with its protections on: copy-on-write payloads, and threads for plain code."""

import asyncio
import inspect
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from cpex.framework import GlobalContext, Plugin
from cpex.framework.hooks.policies import HookPayloadPolicy
from cpex.framework.hooks.tools import ToolPostInvokePayload, ToolPreInvokePayload

from ..engines.on_cpex import BLOCK, HOOK, PASS, allowed, entry, open_manager, open_remote_manager
from . import BUDGET_MS
from .handlers import Misbehaviours


class Culprit(Plugin):
    async def initialize(self):
        self.case, self.bad = self.config.config["case"], Misbehaviours(self.config.config["folder"])
        if self.case == "background":
            self.task = asyncio.create_task(self.bad.crash_once())

    async def tool_pre_invoke(self, payload, context):
        if payload.name == "bad":
            act = getattr(self.bad, self.case)
            await (act if inspect.iscoroutinefunction(act) else partial(asyncio.to_thread, act))(payload.args)
        return PASS

    async def tool_post_invoke(self, payload, context):
        await self.bad.hang()

    async def shutdown(self):
        if self.case == "stuck":
            await asyncio.shield(self.bad.hang())


class Bystander(Plugin):
    async def tool_pre_invoke(self, payload, context):
        return PASS if payload.args["env"]["MODE"] == "original" else BLOCK

    async def shutdown(self):
        await Misbehaviours(self.config.config["folder"]).flush()


@asynccontextmanager
async def host(opens, case, folder):
    config = {"case": case, "folder": folder}
    plugins = [entry("culprit", Culprit, config, priority=1)]
    if case in ("mutates", "stuck"):
        plugins.append(entry("bystander", Bystander, config, priority=2))
    if case == "flood":
        plugins.append(entry("observer", Culprit, config, hooks=["tool_post_invoke"], mode="fire_and_forget"))
    policies = {HOOK: HookPayloadPolicy(writable_fields=frozenset({"args"}))}
    async with AsyncExitStack() as stack:
        # cpex has one timeout for every hook. The flood's observer gets the 30 s that it has elsewhere.
        budget_ms = 30_000 if case == "flood" else BUDGET_MS
        manager = await stack.enter_async_context(opens(plugins, budget_ms, hook_policies=policies))

        async def call(tool):
            payload = ToolPreInvokePayload(name=tool, args={"env": {"MODE": "original"}})
            passed = await allowed(manager, payload, GlobalContext(request_id="1"))
            return passed and payload.args["env"]["MODE"] == "original"

        async def emit(count):
            for number in range(count):
                payload = ToolPostInvokePayload(name="good", result=f"{number:2000}")
                await manager.invoke_hook("tool_post_invoke", payload, GlobalContext(request_id="1"))
            await asyncio.sleep(0)

        yield {"call": call, "emit": emit, "stop": stack.aclose}


in_tasks = partial(host, open_manager)
over_socket = partial(host, open_remote_manager)
