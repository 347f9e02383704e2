"""The runtime's life: start, reload and shutdown."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial

import trio

from tenterhook_protocol._hook import Hook
from tenterhook_protocol._limits import Limits
from tenterhook_protocol._outcome import Failure

from .._actors._config_file import ConfigSource, read_config
from .._actors._dispatcher import Dispatcher, catalogue, open_dispatcher
from .._actors._loading import find_plugins
from .._actors._plugin import Plugin
from .._actors._tracing import Tracer


class Runtime:
    """A host's handle on its plugins. Made by `open_runtime`."""

    def __init__(
        self, dispatcher: Dispatcher, plugins: tuple[Plugin, ...], config: ConfigSource, show_errors: bool
    ) -> None:
        # The dispatcher's own methods, so that the busiest calls pass through no wrapper.
        self.dispatch = dispatcher.dispatch
        self.emit = dispatcher.emit
        self.status = dispatcher.status
        self.hooks = dispatcher.hooks
        self._dispatcher = dispatcher
        self._plugins, self._config, self._show_errors = plugins, config, show_errors
        self._reloading = trio.Lock()

    @property
    def unfinished(self) -> tuple[Failure, ...]:
        """The calls that shutdown cut short."""
        return self._dispatcher.unfinished

    async def reload(self, config: ConfigSource = None) -> None:
        """Read the config and import the plugins again, and swap them in whole, or raise and change nothing."""
        config = self._config if config is None else config
        async with self._reloading:
            file = await trio.to_thread.run_sync(read_config, config, self.hooks)
            show = self._show_errors or file.config.plugins.show_errors
            found = await trio.to_thread.run_sync(partial(find_plugins, file, self._plugins, show_errors=show))
            async with self._dispatcher.loading(found, show_errors=show):
                self._config = config


@asynccontextmanager
async def open_runtime(
    *,
    plugins: Iterable[Plugin] = (),
    config: ConfigSource = None,
    hooks: Iterable[Hook] = (),
    limits: Limits | None = None,
    tracer: Tracer | None = None,
    show_errors: bool = False,
) -> AsyncIterator[Runtime]:
    """Start the plugins, and shut them down within `limits.shutdown` when the block is left."""
    plugins, rows, limits = tuple(plugins), catalogue(hooks), limits or Limits()
    file = read_config(config, rows)
    show = show_errors or file.config.plugins.show_errors
    found = find_plugins(file, plugins, show_errors=show)
    async with open_dispatcher(rows, limits, tracer) as dispatcher:
        async with dispatcher.loading(found, show_errors=show):
            runtime = Runtime(dispatcher, plugins, config, show_errors)
        try:
            await dispatcher.dispatch("gateway_start", {"port": 0})
            yield runtime
        finally:
            # Stopping the actors afterwards can take the grace.
            share = max(0, limits.shutdown - limits.grace) / 2
            with dispatcher.closing(), trio.CancelScope(shield=True):
                with trio.move_on_after(share):
                    await dispatcher.drain()
                with trio.move_on_after(share):
                    await dispatcher.dispatch("gateway_stop", {"reason": "gateway stopping"})
