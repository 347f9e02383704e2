"""Checked by mypy, never run. A wrong call carries an ignore, and an ignore that is not needed fails."""

from functools import partial
from typing import Any, assert_type

import tenterhook as th


class DeployEvent(th.Event):
    service: str


class DeployResult(th.Result):
    block: bool = False


DEPLOY = th.Hook("before_deploy", "gate", DeployEvent, result=DeployResult, veto=th.Veto("block"))
DEPLOYED = th.Hook("deployed", "observe", DeployEvent)


async def guard(event: th.BeforeToolCallEvent) -> th.BeforeToolCallResult | None:
    assert_type(event.params, dict[str, Any])
    assert_type(event.context, th.ToolContext)
    return th.BeforeToolCallResult(block=True)


def with_context(event: th.BeforeToolCallEvent, ctx: th.ToolContext) -> dict[str, bool]:
    return {"block": True}


def wrong_result(event: th.BeforeToolCallEvent) -> th.MessageSendingResult:
    return th.MessageSendingResult(cancel=True)


def wrong_context(event: th.BeforeToolCallEvent, ctx: th.AgentContext) -> None: ...
def deploy(event: DeployEvent) -> DeployResult | None: ...
def anything(event: th.Event) -> None: ...
def limited(limit: int, event: th.BeforeToolCallEvent) -> None: ...


def right(api: th.Api, name: str) -> None:
    api.on("before_tool_call", guard, priority=5, matcher=["exec"], timeout_ms=100, on_failure="skip")
    api.on("before_tool_call", with_context)
    api.on("before_tool_call", partial(limited, 3))
    api.on("before_agent_reply", anything, eligible_triggers=["cron"])
    api.on("session_end", lambda event, ctx: print(event))
    api.on("resolve_exec_env", lambda event: {"HOST": event.host})
    api.on("before_deploy", deploy)
    api.on(name, deploy)
    api.on(DEPLOY, deploy)
    api.on(DEPLOYED, anything)

    @api.on("message_received")
    @api.on("message_sent", priority=1)
    async def both(event: th.MessageReceivedEvent | th.MessageSentEvent, ctx: th.MessageContext) -> None: ...


def wrong(api: th.Api) -> None:
    api.on("message_sending", guard)  # type: ignore[unused-coroutine]
    api.on("before_tool_call", wrong_result)  # type: ignore[unused-coroutine]
    api.on("before_tool_call", wrong_context)  # type: ignore[unused-coroutine]
    api.on("session_end", anything, matcher=["exec"])  # type: ignore[unused-coroutine]
    api.on("before_tool_call", guard, prioritty=1)  # type: ignore[unused-coroutine]
    api.on(DEPLOY, guard)  # type: ignore[arg-type]

    @api.on("before_tool_call")  # type: ignore[arg-type]
    async def other_hook(event: th.MessageSendingEvent) -> None: ...

    @api.on("before_tool_call")  # type: ignore[arg-type]
    async def bare_answer(event: th.BeforeToolCallEvent) -> bool:
        return False


def messages(event: th.BeforeToolCallEvent) -> None:
    th.BeforeToolCallResult(blok=True)  # type: ignore[call-arg]
    th.BeforeToolCallResult(block="yes")  # type: ignore[arg-type]
    th.Approval(title="t", description="d", on_resolution=lambda decision: print(decision.upper()))
    event.tool_name = "other"  # type: ignore[misc]
