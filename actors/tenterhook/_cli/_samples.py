"""Ordinary events for a runtime's handlers, for someone who has no recording."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from .._host._runtime import Runtime
from ._events import Recorded

_TEXT = "Please run the tests, and tell me which of them fail and why."
_MESSAGE = {"role": "user", "content": _TEXT, "timestamp": 1}
_BY_NAME: dict[str, Any] = {
    "toolName": "exec",
    "params": {"command": "pytest -q tests", "path": "tests"},
    "message": _MESSAGE,
    "messages": [_MESSAGE] * 20,
    "historyMessages": [_MESSAGE] * 20,
}
_BY_TYPE = {inspect.BoolType: True, inspect.IntType: 1, inspect.FloatType: 1, inspect.StrType: _TEXT}
_CONTEXT = {"agentId": "main", "sessionKey": "agent:main:bench", "sessionId": "bench", "runId": "bench"}


def sample_events(runtime: Runtime) -> Iterator[Recorded]:
    """Yield an event for each handled hook, and one for each tool or trigger that a handler asks for."""
    for name, handlers in runtime.status().chains.items():
        if name not in runtime.hooks or name in ("gateway_start", "gateway_stop"):
            continue
        hook = runtime.hooks[name]
        event = {
            key: _BY_NAME.get(key, value) for key, value in _sample(inspect.type_info(hook.event)).items()
        }
        for tool, trigger in dict.fromkeys(
            (each.registration.matcher, each.registration.eligible_triggers) for each in handlers
        ):
            named = {"toolName": re.sub(r"[*?]|\[(.).*?\]", lambda m: m[1] or "x", tool[0])} if tool else {}
            ctx = _CONTEXT | {"trigger": trigger[0] if trigger else "user"}
            yield Recorded(
                0, hook, msgspec.convert(event | named, hook.event), msgspec.convert(ctx, hook.context)
            )


def _sample(kind: inspect.Type) -> Any:
    match kind:
        case inspect.StructType():
            return {field.encode_name: _sample(field.type) for field in kind.fields if field.required}
        case inspect.Metadata(type=inner) | inspect.UnionType(types=[inner, *_]):
            return _sample(inner)
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.ListType():
            return [_sample(kind.item_type)]
    return _BY_TYPE.get(type(kind), {})
