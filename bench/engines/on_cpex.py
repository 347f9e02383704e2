"""cpex at its fastest: no payload policy (so no copies), and payloads built before the clock starts."""

import asyncio
import json
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from cpex.framework import GlobalContext, Plugin, PluginError, PluginViolation
from cpex.framework.hooks.tools import ToolPreInvokePayload, ToolPreInvokeResult
from cpex.framework.manager import TenantPluginManager
from cpex.framework.models import Config

HOOK = "tool_pre_invoke"
PASS = ToolPreInvokeResult()
BLOCK = ToolPreInvokeResult(
    continue_processing=False, violation=PluginViolation(reason="not allowed", description="", code="NO")
)


class Guard(Plugin):
    def __init__(self, config):
        super().__init__(config)
        self.needle = config.config["needle"]

    async def tool_pre_invoke(self, payload, context):
        return BLOCK if payload.args.get("command", "").startswith(self.needle) else PASS


class Hangs(Plugin):
    async def tool_pre_invoke(self, payload, context):
        await asyncio.Event().wait()


def entry(name, kind, config, **more):
    kind = f"{kind.__module__}.{kind.__name__}"
    return {"name": name, "kind": kind, "hooks": [HOOK], "config": config, **more}


def entries(trial):
    kind = {"guard": Guard, "hangs": Hangs}[trial.handlers]
    return [entry(f"p{n}", kind, {"needle": needle}, priority=n) for n, needle in enumerate(trial.needles())]


@asynccontextmanager
async def open_manager(plugins, timeout_ms, **options):
    manager = TenantPluginManager(Config(plugins=plugins), timeout=timeout_ms / 1000, **options)
    await manager.initialize()
    if manager.plugin_count != len(plugins):
        raise RuntimeError("cpex skipped a plugin that it could not load")
    yield manager
    await manager.shutdown()


@asynccontextmanager
async def served(plugins):
    """Start cpex's own Unix socket server for `plugins`, and yield the entries that reach them."""
    with tempfile.TemporaryDirectory() as folder:
        config, socket = Path(folder, "config.yaml"), str(Path(folder, "socket"))
        config.write_text(json.dumps({"plugins": plugins}))
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__, config, socket),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        try:
            await asyncio.wait_for(server.stdout.readuntil(b"READY"), 60)
            remote = {"kind": "external", "config": None, "unix_socket": {"path": socket}}
            yield [plugin | remote for plugin in plugins]
        finally:
            with suppress(ProcessLookupError):
                server.kill()
            await server.wait()


async def allowed(manager, payload, context):
    try:
        result, _ = await manager.invoke_hook(HOOK, payload, context)
    except PluginError:
        return False
    return result.continue_processing


def invocation(manager, event):
    payload = ToolPreInvokePayload(name=event["toolName"], args=event["params"])
    return partial(allowed, manager, payload, GlobalContext(request_id="1"))


@asynccontextmanager
async def in_tasks(trial):
    async with open_manager(entries(trial), trial.timeout_ms) as manager:
        yield [invocation(manager, line["event"]) for line in trial.events]


@asynccontextmanager
async def over_socket(trial):
    async with served(entries(trial)) as remote, open_manager(remote, trial.timeout_ms) as manager:
        yield [invocation(manager, line["event"]) for line in trial.events]


if __name__ == "__main__":
    import logging

    from cpex.framework.external.unix.server.server import run_server

    logging.disable()
    asyncio.run(run_server(*sys.argv[1:]))
