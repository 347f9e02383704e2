"""When a plugin that has crashed starts again."""

from collections import deque

from tenterhook_protocol._limits import Limits

_MAX_BACKOFF = 40


class Restarts:
    def __init__(self, limits: Limits) -> None:
        self.count = 0
        self._limits = limits
        self._recent: deque[float] = deque()

    def plan(self, now: float) -> float | None:
        """Note a crash, and return how long to back off, or None if the restarts are used up for now."""
        while self._recent and self._recent[0] <= now - self._limits.restart_window:
            self._recent.popleft()
        self.count += 1
        earlier = len(self._recent)
        if earlier >= self._limits.restarts:
            return None
        self._recent.append(now)
        return self._limits.backoff * min(1 << earlier >> 1, _MAX_BACKOFF)
