"""One door for a tool call: policies and hooks, approvals, the tool, and then its observers."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec
import trio
from msgspec.structs import asdict, replace

from tenterhook_protocol import (
    AfterToolCallEvent,
    BeforeToolCallEvent,
    Context,
    HostError,
    TenterhookError,
    ToolContext,
)
from tenterhook_protocol._approvals import ToolRun, ToolVerdict
from tenterhook_protocol._exec_env import filter_exec_env

from .._actors._dispatcher import Dispatcher
from ._asking import Approver, Asker
from ._reading import ContextLike, explain
from ._tool_params import Snapshot, try_pack

_BLOCKED = "Tool call blocked by plugin hook"
_NO_CONTEXT = ToolContext()


def tool_context(ctx: ContextLike) -> ToolContext:
    """Return `ctx`, which may be an agent's context or a wire dict, as a tool's."""
    if ctx is None:
        return _NO_CONTEXT
    try:
        return msgspec.convert(ctx, ToolContext, from_attributes=isinstance(ctx, Context))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HostError(f"bad context for a tool call: {error}") from None


class Tools:
    def __init__(self, dispatcher: Dispatcher, asker: Asker) -> None:
        self._dispatcher = dispatcher
        self._asker = asker

    async def check_tool(
        self,
        name: str,
        params: Any,
        ctx: ContextLike = None,
        *,
        approver: Approver | None = None,
        wait: bool = True,
        cwd: str | None = None,
    ) -> ToolVerdict:
        """Ask the plugins whether a tool may run, and wait for any approvals that they want.

        If the verdict allows it, run the tool with `verdict.params`. `approver` is awaited with each request
        and returns a decision, or None to leave it to others. With ``wait=False`` nobody is asked, and the
        requests come back in `verdict.owed`. Relative paths in a patch start from `cwd`.
        """
        if approver is not None and not wait:
            raise HostError("an `approver` can't be asked with wait=False")
        context = tool_context(ctx)
        snapshot = Snapshot(params) if self._dispatcher.handles("before_tool_call") else None
        judged = params if snapshot is None else snapshot.copy
        event = BeforeToolCallEvent(
            tool_name=_normalise(name),
            params=_as_shown(judged),
            run_id=context.run_id,
            tool_call_id=context.tool_call_id,
            tool_kind=context.tool_kind,
            tool_input_kind=context.tool_input_kind,
            cwd=cwd,
        )
        outcome = await self._dispatcher.dispatch("before_tool_call", event, context)
        result, failures = outcome.result, outcome.failures
        if result is not None and result.block:
            reason = result.block_reason or _BLOCKED
            return ToolVerdict(allowed=False, reason=reason, decided_by=outcome.decided_by, failures=failures)
        if result is not None and result.params is not None:
            judged = result.params
        if not outcome.allowed:
            wanted = [
                (o.plugin, o.result.require_approval) for o in outcome.opinions if o.result.require_approval
            ]
            assert wanted, "a call that is not blocked is held only for approval"
            verdict = await self._asker.ask(wanted, name, judged, context, approver, wait)
            if not verdict.allowed:
                return replace(verdict, failures=failures, params=judged if verdict.owed else None)
        params = judged if snapshot is None else snapshot.restore(judged)
        return ToolVerdict(allowed=True, params=params, failures=failures)

    async def call_tool(
        self,
        name: str,
        params: Any,
        execute: Callable[[Any], Awaitable[Any]],
        ctx: ContextLike = None,
        *,
        approver: Approver | None = None,
        cwd: str | None = None,
    ) -> ToolRun:
        """Check a tool call, await ``execute(params)`` if it is allowed, and emit `after_tool_call`.

        An exception from `execute` is raised here. The observers hear of every ending: a result, an
        exception, a refusal or a cancellation.
        """
        context, tool_name = tool_context(ctx), _normalise(name)
        started = result = error = None
        try:
            verdict = await self.check_tool(name, params, context, approver=approver, cwd=cwd)
            if not verdict.allowed:
                result, error = verdict.refusal, verdict.reason
                return ToolRun(**asdict(verdict))
            params = verdict.params
            if self._dispatcher.handles("after_tool_call"):
                params = Snapshot(params).copy  # A tool is free to change its arguments.
            started = trio.current_time()
            result = await execute(verdict.params)
            return ToolRun(allowed=True, params=verdict.params, failures=verdict.failures, result=result)
        except BaseException as exception:
            error = explain(exception)
            raise
        finally:
            if self._dispatcher.handles("after_tool_call"):
                event = AfterToolCallEvent(
                    tool_name=tool_name,
                    params={key: _sendable(value) for key, value in _as_shown(params).items()},
                    run_id=context.run_id,
                    tool_call_id=context.tool_call_id,
                    result=_sendable(result),
                    error=error,
                    duration_ms=None if started is None else round((trio.current_time() - started) * 1000),
                )
                # A tool can outlast the runtime, and its result must not be lost over that.
                with suppress(HostError):
                    self._dispatcher.emit("after_tool_call", event, context)

    async def resolve_exec_env(
        self,
        env: Mapping[str, str] | None = None,
        ctx: ContextLike = None,
        *,
        host: Literal["gateway", "sandbox", "node"] = "gateway",
    ) -> dict[str, str]:
        """Return `env` with the plugins' variables laid over it, except those that could subvert a command.

        Raises `TenterhookError` if a handler fails whose failure policy is "block".
        """
        event = {"toolName": "exec", "host": host, "sessionKey": tool_context(ctx).session_key}
        outcome = await self._dispatcher.dispatch("resolve_exec_env", event, ctx)
        if not outcome.allowed:
            raise TenterhookError(f"the command may not run: {outcome.failures[-1]}")
        return {**(env or {}), **filter_exec_env(outcome.result or {})}


def _normalise(name: str) -> str:
    if not isinstance(name, str):
        raise HostError(f"a tool's name is a string, not {type(name).__name__}")
    return name.strip().lower()


def _as_shown(params: Any) -> dict[str, Any]:
    if type(params) is dict:
        return params
    plain = dict(params) if isinstance(params, Mapping) else Snapshot(params).copy
    return plain if isinstance(plain, dict) else {}


def _sendable(value: object) -> object:
    return value if try_pack(value) is not None else f"<{type(value).__name__}>"
