"""Durable state, in SQLite or PostgreSQL."""

import os
from pathlib import Path

import trio

from tenterhook_protocol._errors import ConfigError

from .._extras import needs_extra
from ._sqlite import FileStore, MemoryStore
from ._store import DEPARTED, StateError, StateRefused, Store, Table, Tx, Watch

__all__ = ["DEPARTED", "StateError", "StateRefused", "Store", "Table", "Tx", "Watch", "make_store"]


def make_store(
    location: str | os.PathLike[str], nursery: trio.Nursery, *, timeout: float = 5, lease: float = 15
) -> Store:
    """Return the store at a path, a ``postgresql://`` URL or ``":memory:"``, without touching it yet.

    Its background tasks run in `nursery` until `Store.aclose`.
    """
    location = os.fspath(location)
    if location == ":memory:":
        return MemoryStore(nursery, timeout=timeout)
    if location.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres"):
            from ._postgres import PostgresStore
        return PostgresStore(location, nursery, timeout=timeout, lease=lease)
    if not location or "://" in location:
        raise ConfigError("`state` must be the path of an SQLite file, a postgresql:// URL, or ':memory:'")
    return FileStore(Path(location).expanduser(), nursery, timeout=timeout)
