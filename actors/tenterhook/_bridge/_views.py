"""The runtime and its services as a host on another thread sees them. No method is named here but `emit`."""

import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import msgspec

from ._crossing import Crossing, HostFunction
from ._loop import LoopThread


class View:
    """Stands for an object that lives on the runtime's loop."""

    _home: LoopThread[Any]
    _target: Any
    _blocks: bool

    def __init__(self, home: LoopThread[Any], target: object, blocks: bool) -> None:
        self.__dict__.update(_home=home, _target=target, _blocks=blocks)

    @property
    def blocking(self) -> Any:
        """The same object, with methods that block."""
        return self if self._blocks else View(self._home, self._target, True)

    @property
    def awaitable(self) -> Any:
        """The same object, with methods to await from any asyncio loop."""
        return View(self._home, self._target, False) if self._blocks else self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._target, name)
        if not inspect.isroutine(value):
            return self._export(value)
        method = self.__dict__[name] = wraps(value)(self._method(value))
        return method

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._target, name, value)

    def __bool__(self) -> bool:
        return bool(self._target)

    def __enter__(self) -> Any:
        return self.blocking._export(self._enter().block())

    def __exit__(self, *error: Any) -> Any:
        return self._exit(error).block()

    async def __aenter__(self) -> Any:
        return self.awaitable._export(await self._enter().wait())

    async def __aexit__(self, *error: Any) -> Any:
        return await self._exit(error).wait()

    def _enter(self) -> Crossing:
        crossing = Crossing(self._home, self._target.__aenter__, (), {})
        crossing.undo = lambda _: self._target.__aexit__(GeneratorExit, GeneratorExit(), None)
        return crossing

    def _exit(self, error: tuple[Any, ...]) -> Crossing:
        crossing = Crossing(self._home, partial(self._target.__aexit__, *error), (), {})
        crossing.cancellable = False
        return crossing

    def _method(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        async def plain(*args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(fn)

        def cross(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Crossing:
            kwargs = {name: self._import(each) for name, each in kwargs.items()}
            return Crossing(self._home, fn if is_async else plain, list(map(self._import, args)), kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            return self._export(await cross(args, kwargs).wait())

        def block(*args: Any, **kwargs: Any) -> Any:
            return self._export(cross(args, kwargs).block())

        return wait if is_async and not self._blocks else block

    def _import(self, value: Any) -> Any:
        if isinstance(value, View):
            return value._target
        return HostFunction(value) if callable(value) and not isinstance(value, type) else value

    def _export(self, value: Any) -> Any:
        return View(self._home, value, self._blocks) if _is_live(value.__class__) else value


@cache
def _is_live(kind: type) -> bool:
    """Tell services, and the context managers that they give, from plain data."""
    if issubclass(kind, msgspec.Struct):
        return False
    return kind.__module__.startswith("tenterhook._host") or any(
        inspect.iscoroutinefunction(member) for _, member in inspect.getmembers_static(kind)
    )
