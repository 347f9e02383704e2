"""What a call from another thread has done on the loop, in case its caller has to finish it elsewhere."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import msgspec
import trio

from tenterhook_protocol._outcome import Outcome

from ._chain import Chain, Dispatch

current_witness: ContextVar["Witness | None"] = ContextVar("tenterhook witness", default=None)


class Witness(msgspec.Struct, eq=False):
    """Written on the loop, and read from another thread when that loop is blocked."""

    #: The task that makes the call, and its way to the host's functions, for as long as the call lasts.
    task: trio.lowlevel.Task | None = None
    call_host: Callable[[Any], Awaitable[Any]] | None = None
    #: Each dispatch in order, with its outcome once it has one.
    dispatches: dict[Dispatch, Outcome | None] = {}
    #: The hook of each event that the task has emitted.
    emitted: list[str] = []
    #: The id of the run that the call has begun, if its caller gave none.
    run_id: str | None = None
    #: The call was finished elsewhere, so what is left of it here must come to nothing.
    replaced: bool = False

    def begins(self, dispatch: Dispatch) -> None:
        if isinstance(dispatch, Chain):
            dispatch.ahead = iter(dispatch.route.links)  # Or it would seem to have passed every guard.
        if self.task is not None:
            self.dispatches[dispatch] = None
        dispatch.context.run(current_witness.set, None)  # What its handlers do is their own affair.

    def ends(self, dispatch: Dispatch, outcome: Outcome) -> bool:
        """Note an outcome, and say whether the call should go on with it."""
        if self.task is not None:
            self.dispatches[dispatch] = outcome
        return not (self.replaced and self.task is trio.lowlevel.current_task())

    def emits(self, hook: str) -> bool:
        """Note an emitted event, and say whether it should go out."""
        if self.task is not trio.lowlevel.current_task():
            return True
        self.emitted.append(hook)
        return not self.replaced
