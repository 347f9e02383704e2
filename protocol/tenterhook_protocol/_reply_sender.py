"""The context of `reply_dispatch`, through which a handler sends a turn's replies itself."""

from typing import Any

from ._message import Context


class ReplyContext(Context):
    """The context of `reply_dispatch`."""

    cfg: dict[str, Any] | None = None
    session_key: str | None = None
    run_id: str | None = None
    dispatch_kind: str | None = None
