"""What a call from another thread has done on the loop, in case its caller has to finish it elsewhere."""

from contextvars import ContextVar

from tenterhook_protocol._outcome import Outcome

from ._chain import Dispatch

current_witness: ContextVar["Witness | None"] = ContextVar("tenterhook witness", default=None)


class Witness:
    """Written on the loop, and read from another thread when that loop is blocked."""

    __slots__ = ("dispatches", "emitted", "replaced")

    def __init__(self) -> None:
        #: Each dispatch in order, with its outcome once it has one.
        self.dispatches: dict[Dispatch, Outcome | None] = {}
        self.emitted = 0
        #: The call was finished elsewhere, so what is left of it here must not be reported to observers.
        self.replaced = False

    def begins(self, dispatch: Dispatch) -> None:
        self.dispatches[dispatch] = None
        dispatch.context.run(current_witness.set, None)  # What its handlers do is their own affair.

    def emits(self) -> bool:
        """Count an emitted event, and say whether it should go out."""
        self.emitted += 1
        return not self.replaced
