"""Starting a runtime on its own thread, and leaving it within a bound."""

import asyncio
from functools import partial
from typing import Any

from .._host._runtime import open_runtime
from ._callbacks import call_unattended
from ._loop import LoopThread
from ._mail import running_loop
from ._views import View


class start_runtime:
    """Run `open_runtime`, with the same arguments, on a thread of its own.

    Use ``async with`` from asyncio and ``with`` from blocking code. Either way, ``runtime.awaitable`` and
    ``runtime.blocking`` are both views of it.
    """

    def __init__(self, **options: Any) -> None:
        self._options = options

    def __enter__(self) -> Any:
        home = self._start(None)
        return View(home, home.opened.result(), True)

    def __exit__(self, *error: object) -> None:
        self._home.stop()
        self._home.ended.result()

    async def __aenter__(self) -> Any:
        home = self._start(running_loop())
        return View(home, await asyncio.wrap_future(home.opened), False)

    async def __aexit__(self, *error: object) -> None:
        self._home.stop()
        await asyncio.wrap_future(self._home.ended)

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> LoopThread[Any]:
        options = dict(self._options)
        if callable(runner := options.get("cron")):
            options["cron"] = lambda job: call_unattended(loop, partial(runner, job))
        self._home = LoopThread("tenterhook", partial(open_runtime, **options))
        return self._home
