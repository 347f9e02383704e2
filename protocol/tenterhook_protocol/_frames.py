"""The messages between a host and a plugin's process. docs/processes.md describes the format."""

from typing import Any

import msgspec

from ._config import Entry
from ._limits import Limits
from ._outcome import Failure
from ._registration import Registration

VERSION = 1


class _Frame(
    msgspec.Struct,
    frozen=True,
    tag=str.lower,
    rename="camel",
    omit_defaults=True,
    gc=False,
    forbid_unknown_fields=True,  # Or a `done` with a misspelt `result` would be an allow.
):
    pass


class Start(_Frame, frozen=True):
    version: int
    id: str
    source: dict[str, Any]
    entry: Entry
    limits: Limits
    show_errors: bool
    log_levels: dict[str, int]


class Invoke(_Frame, frozen=True):
    id: int
    handler: int
    event: dict[str, bytes]
    ctx: dict[str, bytes]
    emitted: bool = False


class Cancel(_Frame, frozen=True):
    id: int


class Answer(_Frame, frozen=True):
    id: int
    body: bytes = b""
    error: str | None = None


ToChild = Start | Invoke | Cancel | Answer


class Ready(_Frame, frozen=True):
    name: str
    plugin_version: str | None
    registrations: list[Registration]


class Broken(_Frame, frozen=True):
    reason: str
    in_config: bool = False


class Heard(_Frame, frozen=True):
    id: int


class Done(_Frame, frozen=True):
    id: int
    result: bytes | None = None
    failure: Failure | None = None


class Request(_Frame, frozen=True):
    id: int
    call: int | None
    method: str
    body: bytes


class Withdraw(_Frame, frozen=True):
    id: int


class Log(_Frame, frozen=True):
    record: dict[str, Any]


class Crashed(_Frame, frozen=True):
    reason: str
    frames: tuple[str, ...] = ()


ToHost = Ready | Broken | Heard | Done | Request | Withdraw | Log | Crashed
