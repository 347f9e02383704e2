"""A plugin's own asyncio loop, on a thread of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import outcome
import trio

from ._foreign import Job, current_job
from ._interruption import PluginThread
from ._site import Site
from ._trio_private import leak


class AsyncioLoop:
    def __init__(self, site: Site, plugin: str) -> None:
        self._site = site
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[Job, asyncio.Task[None]] = {}
        self._stopped = False
        self._thread = PluginThread(plugin, self._run)
        self._thread.start()

    async def run(self, job: Job, fn: Callable[..., Awaitable[object]], *args: object) -> Any:
        """Await ``fn(*args)`` on the loop. Cancelling this cancels that, and waits for it to end."""
        context = copy_context()
        context.run(current_job.set, job)
        self._loop.call_soon_threadsafe(self._start, job, fn, args, context=context)
        try:
            result = await job.wait()
        except BaseException:
            # Eviction bounds this wait, and the restart that follows stops the loop.
            ended = Job(None)
            self._loop.call_soon_threadsafe(self._cancel, job, ended)
            with trio.CancelScope(shield=True):
                await ended.wait()
            raise
        return result.unwrap()

    def close(self) -> None:
        """Cancel every task of the loop, and stop it within the grace."""
        self._loop.call_soon_threadsafe(self._loop.create_task, self._wind_down())
        self._site.watchdog.chase(self._thread)

    def _start(self, job: Job, fn: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        async def run() -> None:
            try:
                job.finish(await outcome.acapture(fn, *args))
            finally:
                del self._tasks[job]

        self._tasks[job] = self._loop.create_task(run())

    def _cancel(self, job: Job, ended: Job) -> None:
        def report(_: object = None) -> None:
            self._tasks.pop(job, None)
            ended.finish(outcome.Value(None))

        if task := self._tasks.get(job):
            task.add_done_callback(report)
            task.cancel()
        else:
            report()

    async def _wind_down(self) -> None:
        try:
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others, timeout=self._site.limits.grace / 2)
        finally:
            self._stopped = True
            self._loop.stop()

    def _run(self) -> None:
        while not self._stopped:
            # asyncio lets a task's SystemExit, or our own interruption, out of the loop.
            with suppress(BaseException):
                self._loop.run_forever()
        for task in asyncio.all_tasks(self._loop):
            leak(task)  # As for an evicted trio task: finalising it would run more of its code.
        self._loop.close()
