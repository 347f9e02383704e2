"""`api.on`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from tenterhook_protocol._hook import Hook


class HookApi(ABC):
    def on(self, hook: str | Hook, handler: Any = None, **options: Any) -> Any:
        """Register a handler, by a call or as a decorator."""

        def register(handler: Any) -> Any:
            self._on(hook, handler, options)
            return handler

        return register if handler is None and not callable(hook) else register(handler)

    @abstractmethod
    def _on(self, hook: str | Hook, handler: Callable[..., Any], options: Mapping[str, Any]) -> None: ...
