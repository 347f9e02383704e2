"""Events for tests: the author gives the fields that matter, and the catalogue's types give the rest."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import inspect

from tenterhook_protocol._catalogue import HOOKS
from tenterhook_protocol._errors import HostError, suggest
from tenterhook_protocol._hook import Hook

_PLACEHOLDERS: dict[type, Callable[[], object]] = {
    inspect.StrType: lambda: "test",
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.ListType: list,
}
# The ordinary case, where a type's first value is not.
_BY_NAME = {"success": True, "enabled": True}
_USUAL = ("ok", "utf8", "final", "started", "subagent", "startup")


class Events:
    """A builder for each hook, by its name: ``events.agent_end(success=False, context={"run_id": "r"})``."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in HOOKS:
            raise AttributeError(f"unknown hook {name!r}{suggest(name, HOOKS)}")
        return partial(build, HOOKS[name])

    def __dir__(self) -> list[str]:
        return list(HOOKS)


events = Events()


def build(hook: Hook, /, **fields: Any) -> Any:
    """Return `hook`'s event. Fields take either spelling, and the required ones have placeholders."""
    kind = inspect.type_info(hook.event)
    try:
        return msgspec.convert(_complete(kind, fields, hook.name), hook.event)
    except msgspec.ValidationError as error:
        raise HostError(f"bad event for {hook.name}: {error}") from None


def _complete(kind: inspect.Type, value: Any, path: str) -> Any:
    """Return `value` in wire form, at every depth where its type is a struct."""
    match kind, value:
        case inspect.Metadata(type=inner), _:
            return _complete(inner, value, path)
        case inspect.UnionType(types=types), _:
            # Where it could be one of several types, only the exact wire form says which.
            kinds = [each for each in types if not isinstance(each, inspect.NoneType)]
            return _complete(kinds[0], value, path) if len(kinds) == 1 else value
        case inspect.ListType(item_type=item), list():
            return [_complete(item, each, path) for each in value]
        case inspect.StructType(fields=fields), Mapping():
            by_name = {name: field for field in fields for name in (field.encode_name, field.name)}
            wire = {
                field.encode_name: _BY_NAME.get(field.name) or _placeholder(field.type)
                for field in fields
                if field.required
            }
            for name, item in value.items():
                if (field := by_name.get(name)) is None:
                    known = [each.name for each in fields]
                    raise HostError(f"{path} has no field {name!r}{suggest(str(name), known)}")
                wire[field.encode_name] = _complete(field.type, item, f"{path}.{name}")
            return wire
    return value


def _placeholder(kind: inspect.Type) -> Any:
    match kind:
        case inspect.StructType(tag_field=tag_field, tag=tag):
            return _complete(kind, {}, "") | ({tag_field: tag} if tag_field else {})
        case inspect.Metadata(type=inner) | inspect.UnionType(types=[inner, *_]):
            return _placeholder(inner)
        case inspect.LiteralType():
            return next((value for value in _USUAL if value in kind.values), kind.values[0])
    return _PLACEHOLDERS.get(type(kind), dict)()
