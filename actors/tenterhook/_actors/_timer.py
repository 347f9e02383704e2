"""One timer for all deadlines.

A cancel scope per call would cost more than most handlers do. Entries of one duration fall due in the order
in which they were added, so each duration has a queue, a "lane", and adding and removing are O(1).
"""

from collections import OrderedDict
from collections.abc import Callable
from math import inf
from typing import NoReturn, Protocol

import attrs
import trio


class Timed(Protocol):
    deadline: float
    lane: object

    def expire(self) -> None: ...


@attrs.define(eq=False)
class Alarm:
    deadline: float
    lane: object
    ring: Callable[[], object]

    def expire(self) -> None:
        self.ring()


class Timer:
    def __init__(self) -> None:
        self.lanes: dict[object, OrderedDict[Timed, None]] = {}
        self.wake_at = inf
        #: How many entries have fallen due together with the one that is expiring now.
        self.burst = 0
        self._scope = trio.CancelScope()

    def add(self, entry: Timed) -> None:
        lane = self.lanes.get(entry.lane)
        if lane is None:
            lane = self.lanes[entry.lane] = OrderedDict()
        lane[entry] = None
        if entry.deadline < self.wake_at:
            self.wake_at = self._scope.deadline = entry.deadline

    def discard(self, entry: Timed) -> None:
        if lane := self.lanes.get(entry.lane):
            lane.pop(entry, None)

    def after(self, seconds: float, ring: Callable[[], object]) -> Alarm:
        alarm = Alarm(trio.current_time() + seconds, seconds, ring)
        self.add(alarm)
        return alarm

    def earliest(self) -> float:
        return min((next(iter(lane)).deadline for lane in self.lanes.values() if lane), default=inf)

    async def run(self) -> NoReturn:
        while True:
            with trio.CancelScope(deadline=self.wake_at) as self._scope:
                await trio.sleep_forever()
            self._expire_due()

    def _expire_due(self) -> None:
        now = trio.current_time()
        for lane in list(self.lanes.values()):
            while lane and (entry := next(iter(lane))).deadline <= now:
                del lane[entry]
                entry.expire()
                self.burst += 1
        self.burst = 0
        self.lanes = {key: lane for key, lane in self.lanes.items() if lane}
        self.wake_at = self.earliest()
