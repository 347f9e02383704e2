"""State in an SQLite file, which processes on one machine can share, or in memory.

A runtime proves that it is alive by holding a lock on a file of its own in ``<file>-owners/``. The kernel
drops the lock when the process dies, so there is no heartbeat to write and no lease to wait out. The
locks are SQLite's own, because those also work between two runtimes in one process, and on Windows.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import attrs
import trio

from . import _schema
from ._store import Cursor, StateError, StateRefused, Store, T, Table, Tx, Watch, finish_on_thread

_SIGNALS = Table("signals", "number INTEGER PRIMARY KEY, topic TEXT NOT NULL, owner TEXT NOT NULL")
_SIGNALS_KEPT = 1000
_POLL_S = 0.1

# Keeps one thread from connecting to a new file that another has created but not yet closed.
_creating = threading.Lock()


@attrs.frozen
class _Simulation:
    """What the stores that run on trio's clock share, for the length of one `trio.run`."""

    epoch: float = attrs.Factory(lambda: time.time() - trio.current_time())
    #: By file. Polling for signals would spin a virtual clock, which other processes can't follow anyway.
    watches: dict[Path, dict[str, set[Watch]]] = attrs.Factory(dict)

    def now(self) -> float:
        return self.epoch + trio.current_time()


_simulations: trio.lowlevel.RunVar[_Simulation | None] = trio.lowlevel.RunVar("tenterhook simulation", None)


def _simulation() -> _Simulation:
    _simulations.set(simulation := _simulations.get() or _Simulation())
    return simulation


class _Tx(Tx):
    def __init__(
        self, db: sqlite3.Connection, owner: str, alive: Callable[[str], bool], clock: Callable[[], float]
    ) -> None:
        super().__init__(owner)
        self._db = db
        self._alive = alive
        self._clock = clock

    def lock(self, *names: str) -> None:
        """A write already has the whole database to itself."""

    def alive(self, owner: str) -> bool:
        return owner == self.owner or self._alive(owner)

    def _execute(self, sql: str, args: Sequence[object]) -> Cursor:
        return self._db.execute(sql, args)

    def _read_clock(self) -> int:
        return round(self._clock() * 1000)


def _connect(path: Path, mode: str, timeout: float) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=timeout, isolation_level=None, check_same_thread=False)


@contextmanager
def _transaction(db: sqlite3.Connection, write: bool) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
    with db:
        yield


def _code(error: Exception) -> int | None:
    code: int | None = getattr(error, "sqlite_errorcode", None)
    return code and code & 0xFF


def _is_locked(path: Path) -> bool:
    try:
        with closing(_connect(path, "ro", 0)) as db:
            db.execute("SELECT 1 FROM sqlite_master")
    except sqlite3.OperationalError as error:
        if _code(error) == sqlite3.SQLITE_BUSY:
            return True
        if path.exists():
            raise
    return False


async def _on_the_loop(fn: Callable[[], T]) -> T:
    await trio.lowlevel.checkpoint()
    return fn()


class MemoryStore(Store):
    """Throwaway state. It does no I/O, so it runs on the loop, and its clock is trio's."""

    def __init__(self, nursery: trio.Nursery, *, timeout: float) -> None:
        super().__init__("memory", nursery, timeout=timeout, threads=1)
        self._clock = _simulation().now
        self._db: sqlite3.Connection | None = None

    async def check(self) -> None:
        pass

    async def _offload(self, transact: Callable[[], T], write: bool) -> T:
        return await _on_the_loop(transact)

    def _transact(self, fn: Callable[[Tx], T], write: bool, patience: float) -> T:
        if self._db is None:
            self._db = sqlite3.connect(":memory:", isolation_level=None)
            _schema.create(self._begin(self._db))
        with _transaction(self._db, write):
            return fn(self._begin(self._db))

    def _begin(self, db: sqlite3.Connection) -> Tx:
        return _Tx(db, self.owner, lambda owner: False, self._clock)

    async def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()


class FileStore(Store):
    """An SQLite file in WAL mode, made by the first write."""

    def __init__(self, path: Path, nursery: trio.Nursery, *, timeout: float) -> None:
        super().__init__(str(path), nursery, timeout=timeout, threads=1)
        # Resolved, so that processes which reach the file by different links find each other's locks.
        self._path = path.resolve()
        self._owners = Path(f"{self._path}-owners")
        self._nothing = MemoryStore(nursery, timeout=timeout)
        # The reader's and the writer's, by `write`. Each is used only under its mutex.
        self._connections: dict[bool, sqlite3.Connection] = {}
        self._mutexes = {False: threading.Lock(), True: threading.Lock()}
        self._presence: sqlite3.Connection | None = None
        self._damage: str | None = None
        self._found = False
        self._used = self._polling = False
        # While a thread works, a virtual clock jumps to the next deadline, which is often the caller's.
        self._threaded = not hasattr(trio.lowlevel.current_clock(), "autojump_threshold")
        self._clock = time.time if self._threaded else _simulation().now
        if not self._threaded:
            self._watches = _simulation().watches.setdefault(self._path, {})

    async def read(self, fn: Callable[[Tx], T]) -> T:
        self._start_polling()  # Even without a file, which another runtime may make.
        return await (super().read(fn) if self._exists() else self._nothing.read(fn))

    async def check(self) -> None:
        def look_over(tx: Tx) -> None:
            if tx.all("PRAGMA quick_check(1)") != [("ok",)]:
                raise self._refuse("its pages are inconsistent")

        if self._exists():
            await self.read(look_over)

    def in_use(self) -> bool:
        """Whether a runtime that has written to this file is still running. Blocks."""
        return any(map(_is_locked, self._owners.glob("*.lock")))

    def _exists(self) -> bool:
        self._found = self._found or os.path.exists(self._path)
        return self._found

    def _start_polling(self) -> None:
        if self._threaded and not self._polling and not self._closed:
            self._polling = True
            self._nursery.start_soon(self._poll)

    async def _offload(self, transact: Callable[[], T], write: bool) -> T:
        self._used = True
        self._start_polling()
        return await (super()._offload(transact, write) if self._threaded else _on_the_loop(transact))

    def _transact(self, fn: Callable[[Tx], T], write: bool, patience: float) -> T:
        if self._damage is not None:
            raise self._refuse(self._damage)
        try:
            with self._mutexes[write]:
                self._check_open()
                if write not in self._connections:
                    self._connections[write] = self._open(write)
                db = self._connections[write]
                with _transaction(db, write):
                    tx = self._begin(db)
                    if write and self._presence is None:
                        self._presence = self._announce()
                    result = fn(tx)
                    if tx.signals:
                        _store_signals(tx)
                    return result
        except (sqlite3.DatabaseError, OSError) as error:
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._refuse(str(error)) from None
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise self._too_slow() from None
            raise StateError(f"the state in {self.name} can't be used: {error}") from None

    def _refuse(self, damage: str) -> StateRefused:
        self._damage = damage
        return StateRefused(
            f"the state file {self.name} is damaged ({damage}); it was left untouched."
            " Restore it from a backup, or move it away to start afresh"
        )

    def _begin(self, db: sqlite3.Connection) -> Tx:
        return _Tx(db, self.owner, lambda owner: _is_locked(self._lock_of(owner)), self._clock)

    def _lock_of(self, owner: str) -> Path:
        return self._owners / f"{owner}.lock"

    def _open(self, write: bool) -> sqlite3.Connection:
        if write:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Only ever a new file: closing a descriptor of one that is in use drops this process's locks.
            with suppress(FileExistsError), _creating:
                self._path.touch(mode=0o600, exist_ok=False)
        with _creating:
            db = _connect(self._path, "rw", self._timeout)
        try:
            db.execute("PRAGMA synchronous = FULL")
            created = self._has_schema(db)
            if write or not created:  # A restored backup has the schema, and not the mode.
                self._enter_wal_mode(db)
            if not created:
                with _transaction(db, write=True):
                    if not self._has_schema(db):
                        _schema.create(self._begin(db), _SIGNALS)
        except BaseException:
            db.close()
            raise
        return db

    def _has_schema(self, db: sqlite3.Connection) -> bool:
        tx = self._begin(db)
        tables = [name for (name,) in tx.all("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return _schema.is_created(tx, tables, self.name)

    def _enter_wal_mode(self, db: sqlite3.Connection) -> None:
        # When two processes do this at once, SQLite fails one of them without waiting for its timeout.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _announce(self) -> sqlite3.Connection:
        """Take this runtime's lock. Runs inside a write, so no other runtime is halfway through the same."""
        self._owners.mkdir(mode=0o700, exist_ok=True)
        for path in self._owners.glob("*.lock"):
            if not _is_locked(path):
                path.unlink(missing_ok=True)
        presence = _connect(self._lock_of(self.owner), "rwc", self._timeout)
        presence.execute("PRAGMA journal_mode = OFF")
        presence.execute("BEGIN EXCLUSIVE")
        return presence

    async def _poll(self) -> None:
        """Pass on other processes' signals. SQLite has no way to push them."""
        seen = 0

        def news(tx: Tx) -> list[tuple[int, str, str]]:
            return tx.all("SELECT number, topic, owner FROM signals WHERE number > ? ORDER BY number", seen)

        with self._background:
            while True:
                await trio.sleep(_POLL_S)
                if not (self._watches and self._exists()):
                    continue
                with suppress(StateError):
                    for number, topic, owner in await self.read(news):
                        if number != seen + 1:
                            self._wake_all()
                        elif owner != self.owner:
                            self._wake(topic)
                        seen = number

    async def _disconnect(self) -> None:
        def close() -> None:
            with self._mutexes[False], self._mutexes[True]:
                for db in self._connections.values():
                    db.close()
                if self._presence is not None:
                    self._presence.close()
                    self._lock_of(self.owner).unlink(missing_ok=True)

        await self._nothing.aclose()
        if self._used and self._threaded:
            await finish_on_thread(close)
        else:
            close()


def _store_signals(tx: Tx) -> None:
    for topic in tx.signals:
        tx.run("INSERT INTO signals (topic, owner) VALUES (?, ?)", topic, tx.owner)
    tx.run("DELETE FROM signals WHERE number <= last_insert_rowid() - ?", _SIGNALS_KEPT)
