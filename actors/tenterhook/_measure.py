"""Applying load and timing each call, for `tenterhook bench` and the project's own benchmarks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from time import perf_counter_ns as now

import attrs
import trio

SECOND = 10**9
MAX_IN_FLIGHT = 10_000
# The kernel rounds a sleep up to the millisecond, which would be counted as latency.
_SPIN_NS = 2_000_000

Call = Callable[[], Awaitable[object]]


@attrs.define
class Latencies:
    """A histogram of nanoseconds, exact to 0.05%, whose size does not depend on the length of the run."""

    counts: defaultdict[int, int] = attrs.Factory(lambda: defaultdict(int))
    dropped: int = 0

    def __len__(self) -> int:
        return sum(self.counts.values())

    def record(self, ns: int, times: int = 1) -> None:
        shift = (ns >> 12).bit_length()
        self.counts[ns >> shift << shift] += times

    def add(self, other: "Latencies") -> None:
        self.dropped += other.dropped
        for ns, times in other.counts.items():
            self.counts[ns] += times

    def quantile(self, fraction: float) -> float | None:
        """The least time, in seconds, that `fraction` of the calls stayed within. None without calls."""
        rank = max(1, math.ceil(fraction * len(self)))
        for ns in sorted(self.counts):
            rank -= self.counts[ns]
            if rank <= 0:
                return ns / SECOND
        return None

    def total(self) -> float:
        """All the calls' times together, in seconds."""
        return sum(ns * times for ns, times in self.counts.items()) / SECOND


Job = tuple[Call, Latencies]


async def in_nursery(calls: Sequence[Call]) -> None:
    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(call)


async def closed_loop(
    jobs: Iterator[Job],
    *,
    callers: int,
    seconds: float,
    together: Callable[[Sequence[Call]], Awaitable[object]] = in_nursery,
) -> float:
    """Let each caller take its next job when its last is answered, and return the seconds that passed.

    Every caller makes at least one call. Only `together` knows the event loop, so asyncio is timed alike.
    """
    began = now()
    end = began + seconds * SECOND

    async def caller() -> None:
        for call, latencies in jobs:
            start = now()
            await call()
            answered = now()
            latencies.record(answered - start)
            if answered >= end:
                return

    await together([caller] * callers)
    return (now() - began) / SECOND


async def open_loop(jobs: Iterator[Job], *, rate: float, seconds: float) -> float:
    """Start `rate` jobs a second, answered or not, and return the seconds that passed.

    Latency counts from when a job was due, so a stall is charged to every job that it kept waiting.
    A job that finds `MAX_IN_FLIGHT` others unanswered is dropped.
    """
    in_flight = 0

    async def timed(call: Call, latencies: Latencies, due: int) -> None:
        nonlocal in_flight
        await call()
        latencies.record(now() - due)
        in_flight -= 1

    began = now()
    async with trio.open_nursery() as nursery:
        for number, (call, latencies) in enumerate(itertools.islice(jobs, math.ceil(rate * seconds))):
            due = began + int(number * SECOND / rate)
            while (early := due - now()) > 0:
                await trio.sleep(max(0, early - _SPIN_NS) / SECOND)
            if in_flight < MAX_IN_FLIGHT:
                in_flight += 1
                nursery.start_soon(timed, call, latencies, due)
            else:
                latencies.dropped += 1
    return max(seconds, (now() - began) / SECOND)


def duration(seconds: float | None) -> str:
    """A time as people read it: `18.4 µs`, `250 ms`."""
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if abs(seconds) >= 1 else (1e3, "ms") if abs(seconds) >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def table(header: Sequence[str], rows: Sequence[Sequence[object]], *, labels: int = 1) -> str:
    """A Markdown table that lines up in a terminal too. Columns after the first `labels` align right."""
    lines = [[str(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (width - 1) + ("-" if i < labels else ":") for i, width in enumerate(widths)])

    def align(line: list[str]) -> Iterator[str]:
        for i, (cell, width) in enumerate(zip(line, widths, strict=True)):
            yield cell.ljust(width) if i < labels else cell.rjust(width)

    return "\n".join(f"| {' | '.join(align(line))} |" for line in lines)
