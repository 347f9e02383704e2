"""The misbehaviours for trio and asyncio alike. Each gives up after a while, in case nobody stops it."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import trio

PATIENCE = 20


def sleep(seconds):
    return (trio if trio.lowlevel.in_trio_task() else asyncio).sleep(seconds)


class Misbehaviours:
    """Each case that concerns a tool call is the method of its name, which takes the call's params."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def step(self):
        with open(self.folder / "work", "a") as work:
            work.write(".")

    def steps(self):
        end = time.monotonic() + PATIENCE
        while time.monotonic() < end:
            self.step()
            yield

    async def awaits(self, params):
        for _ in self.steps():
            await sleep(0.02)

    async def shields(self, params):
        if trio.lowlevel.in_trio_task():
            with trio.CancelScope(shield=True):
                await self.awaits(params)
        else:
            await asyncio.shield(self.awaits(params))

    async def swallows(self, params):
        for _ in self.steps():
            try:
                await sleep(0.02)
            except BaseException:
                continue

    def plain_sleeps(self, params):
        for _ in self.steps():
            time.sleep(0.2)

    def plain_spins(self, params):
        for _ in self.steps():
            for _ in range(300_000):
                pass

    async def async_sleeps(self, params):
        self.step()
        time.sleep(3)
        self.plain_sleeps(params)

    async def async_spins(self, params):
        self.plain_spins(params)

    async def exits(self, params):
        self.step()
        sys.exit(3)

    async def aborts(self, params):
        self.step()
        os.abort()

    async def native(self, params):
        self.step()
        (self.folder / "pid").write_text(str(os.getpid()))
        sum(range(2 * 10**9))

    async def child(self, params):
        loop = f"for i in $(seq {PATIENCE * 20}); do printf . >> work; sleep 0.05; done"
        subprocess.Popen(["sh", "-c", loop], cwd=self.folder, stdout=subprocess.DEVNULL)
        await sleep(0.02)
        await self.native(params)

    async def mutates(self, params):
        self.step()
        params["env"]["MODE"] = "changed"

    async def crash_once(self):
        await sleep(0.05)
        if not (self.folder / "work").exists():
            self.step()
            raise RuntimeError("a background task failed")

    async def hang(self):
        await sleep(3600)

    async def flush(self):
        await sleep(0.05)
        self.step()
