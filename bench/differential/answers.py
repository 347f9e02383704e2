"""Each engine's answer to a chain, in one form."""

import math
from fnmatch import fnmatchcase

import msgspec
import trio

import tenterhook as th

from . import TOOLS

VETOES = {"block": True, "cancel": True, "outcome": "block"}


async def ours(chains, clock):
    """Answer chains that share their hook, plugins and priorities, in one runtime."""
    hook, script, calls, answers = th.HOOKS[chains[0]["hook"]], {}, [], []

    def scripted(id, priority):
        async def handler(event):
            calls.append([id, [msgspec.to_builtins(getattr(event, field)) for field in hook.rewrites]])
            step = script[id]
            if step["delayMs"]:
                await trio.sleep(step["delayMs"] / 1000)
            if step["fails"]:
                raise RuntimeError("scripted")
            return step["result"]

        return th.plugin(id)(lambda api: api.on(hook.name, handler, priority=priority))

    plugins = [scripted(step["plugin"], step["priority"]) for step in chains[0]["steps"]]
    async with th.open_runtime(plugins=plugins, state=":memory:", keep_sessions=True, cron=False) as runtime:
        clock.autojump_threshold = 0  # not while starting and stopping, which wait for threads
        for chain in chains:
            script, calls = {step["plugin"]: step for step in chain["steps"]}, []
            outcome = await runtime.dispatch(hook.name, chain["event"], {})
            result = msgspec.to_builtins(outcome.result) or {}
            result = result.get("outcomes", []) if hook.kind == "evaluate" else result
            failed = any(failure.plugin == outcome.decided_by for failure in outcome.failures)
            answers.append(answer(chain, calls, outcome.allowed, result, failed))
        clock.autojump_threshold = math.inf
    return answers


def theirs(chain, raw):
    """Read the runner's result as OpenClaw's host does."""
    result, failed = raw["result"] or {}, raw.get("failed", False)
    if chain["hook"] == "skill_proposal_evaluate":
        allowed = all(each.get("result", {}).get("decision") != "block" for each in result)
        return answer(chain, raw["calls"], allowed, list(result), failed)
    if chain["hook"] == "before_agent_run":
        result = result.get("decision", {})
    refused = chain["hook"] != "resolve_exec_env" and (
        "requireApproval" in result or any(result.get(key) == no for key, no in VETOES.items())
    )
    return answer(chain, raw["calls"], not (refused or failed), result, failed)


def answer(chain, calls, allowed, result, failed):
    """Leave out the ways of saying nothing, which no host can tell apart."""
    hook = th.HOOKS[chain["hook"]]
    if failed:
        result = {}  # the runner raises, where Tenterhook words a refusal
    elif hook.kind == "evaluate":
        result = [{key: value for key, value in each.items() if key != "error"} for each in result]
    elif hook.name != "resolve_exec_env":
        result = {key: value for key, value in result.items() if value is not None and value is not False}
        for field in hook.rewrites:
            if result.get(field) == chain["event"][field]:
                del result[field]
        if "toolsAllow" in result:
            globs = [name.lower() for name in result["toolsAllow"]]
            result["toolsAllow"] = [tool for tool in TOOLS if any(fnmatchcase(tool, glob) for glob in globs)]
        if hook.name == "before_agent_finalize" and "action" not in result:
            result = {}
        if hook.name == "before_message_write" and not allowed:
            result.pop("message", None)
    return {"calls": calls, "allowed": allowed, "result": result}
