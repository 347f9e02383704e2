"""Which object on one loop stands for which on the other."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any

import msgspec


def is_live(value: Any) -> bool:
    """Tell services, and the objects that they give, from plain data."""
    return _is_live(value.__class__)


@cache
def _is_live(kind: type) -> bool:
    if issubclass(kind, msgspec.Struct | BaseException) or not kind.__module__.startswith("tenterhook"):
        return False
    return kind.__module__.startswith("tenterhook._host") or any(
        inspect.iscoroutinefunction(member) for _, member in inspect.getmembers_static(kind)
    )


class Twins:
    """Pairs the runtime's services with the spare's. Whatever else is live, such as a turn, is copied."""

    def __init__(self, real: object, spare: object) -> None:
        self._to_spare: dict[int, object] = {}
        self._to_real: dict[int, object] = {}
        pending = [(real, spare)]
        while pending:
            one, other = (getattr(each, "__self__", each) for each in pending.pop())
            if is_live(one) and is_live(other) and id(one) not in self._to_spare:
                self._to_spare[id(one)], self._to_real[id(other)] = other, one
                if type(one) is type(other):
                    others = _attributes(other)
                    pending += [(value, others.get(name)) for name, value in _attributes(one).items()]

    def copy(self, method: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[[], None]]:
        """Return `method` for the spare loop, and a function that makes its changes in the originals too."""
        twins = dict(self._to_spare)
        copied: list[tuple[Any, Any, dict[str, Any]]] = []

        def twin(value: Any) -> Any:
            if inspect.ismethod(value):
                return getattr(twin(value.__self__), value.__name__, value)
            if type(value) is dict:
                return {key: twin(item) for key, item in value.copy().items()}
            if type(value) in (list, set):
                return value.copy()
            if id(value) not in twins and _is_mutable(value):
                made = twins[id(value)] = copy(value)
                before = {}
                for name, item in _attributes(value).items():
                    _set(made, name, twin(item))
                    before[name] = twin(item)
                copied.append((value, made, before))
            return twins.get(id(value), value)

        def merge() -> None:
            for original, made, before in copied:
                for name, item in _attributes(made).items():
                    if name not in before or (item is not before[name] and item != before[name]):
                        _set(original, name, item)
                if hasattr(made, "__dict__"):  # A context manager that it opened still holds the copy.
                    made.__dict__ = original.__dict__

        return twin(method), merge

    def bring_home(self, value: object) -> None:
        """Give an object that was made on the spare loop the runtime's own services."""
        seen, pending = set(self._to_spare), [value]
        while pending:
            if is_live(each := pending.pop()) and id(each) not in seen:
                seen.add(id(each))
                for name, item in _attributes(each).items():
                    if id(item) in self._to_real:
                        _set(each, name, self._to_real[id(item)])
                    else:
                        pending.append(item)


def _is_mutable(value: object) -> bool:
    if isinstance(value, msgspec.Struct):
        return not value.__struct_config__.frozen
    return is_live(value)


def _attributes(value: object) -> dict[str, Any]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return {**(in_dict or {}), **(in_slots or {})}


def _set(target: object, name: str, value: object) -> None:
    (setattr if isinstance(target, msgspec.Struct) else object.__setattr__)(target, name, value)
