"""State in PostgreSQL, which replicas on several machines share.

A runtime is alive while it has a row in `owners`. It renews the row's lease, by the server's clock, and
deletes the rows of others whose leases have run out. So a death is decided once, and everyone agrees.

psycopg's async connections need asyncio, so these are blocking ones on threads.
"""

import hashlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
import trio
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from tenterhook_protocol._errors import ConfigError

from . import _schema
from ._store import DEPARTED, Cursor, Row, StateError, Store, T, Table, Tx, finish_on_thread, log

_OWNERS = Table("owners", "id TEXT PRIMARY KEY, expires_ms BIGINT NOT NULL")
_NOW_MS = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_THREADS = 4
_RECONNECT_S = 0.5


class _Connection(psycopg.Connection[Row]):
    """A connection that gives up on a silent server. The server's own timeouts can't cover that."""

    patience: float | None = None
    timed_out = False

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        if timeout is not None or self.patience is None:
            return super().wait(gen, interval, timeout)
        started = time.monotonic()
        try:
            return super().wait(gen, interval, self.patience)
        except psycopg.OperationalError:
            if time.monotonic() - started >= self.patience:
                self.timed_out = True
                self.pgconn.finish()
            raise


class _Tx(Tx):
    def __init__(self, db: _Connection, owner: str) -> None:
        super().__init__(owner)
        self._db = db

    def lock(self, *names: str) -> None:
        digests = (hashlib.sha256(f"tenterhook:{name!a}".encode()).digest() for name in names)
        # In one order everywhere, so that two writes can't each hold what the other waits for.
        keys = sorted(int.from_bytes(digest[:8], signed=True) for digest in digests)
        self.run("SELECT pg_advisory_xact_lock(key) FROM unnest(?::bigint[]) AS key", keys)

    def alive(self, owner: str) -> bool:
        return owner == self.owner or self.one("SELECT 1 FROM owners WHERE id = ?", owner) is not None

    def _execute(self, sql: str, args: Sequence[object]) -> Cursor:
        return self._db.execute(sql.replace("%", "%%").replace("?", "%s"), args)

    def _read_clock(self) -> int:
        return int(self.all(f"SELECT {_NOW_MS}")[0][0])


def _read_url(url: str) -> dict[str, Any]:
    # libpq quotes what it can't parse, and takes the tail of a password with a bare @ or / for an address.
    with suppress(psycopg.Error, UnicodeError):
        settings = conninfo_to_dict(url)
        address = "".join(str(settings.get(key, "")) for key in ("host", "dbname"))
        if "@" not in address and not str(settings.get("port", "")).strip("0123456789,"):
            return settings
    raise ConfigError(
        "`state` is not a valid PostgreSQL URL. Write postgresql://user:password@host:port/database,"
        " and percent-encode any @, /, ? or % in the password"
    )


class PostgresStore(Store):
    """The schema `tenterhook` of a PostgreSQL database. It connects on first use, and again after a loss."""

    def __init__(self, url: str, nursery: trio.Nursery, *, timeout: float, lease: float) -> None:
        settings = _read_url(url)
        address = ":".join(str(settings[key]) for key in ("host", "port") if key in settings)
        name = f"postgresql://{address}/{settings.get('dbname', '')}"
        super().__init__(name, nursery, timeout=timeout, threads=_THREADS)
        self._settings = {
            "application_name": "tenterhook",
            "connect_timeout": math.ceil(timeout),
            **settings,
            "autocommit": True,
            "client_encoding": "utf8",
        }
        self._lease = lease
        self._pool: ConnectionPool[_Connection] | None = None
        self._joining = threading.Lock()
        self._attending = False
        self._leased_until = math.inf
        #: When this runtime may next declare others dead. Infinite while it is cut off.
        self._judge_from = 0.0

    async def check(self) -> None:
        await self.read(lambda tx: None)

    async def _offload(self, transact: Callable[[], T], write: bool) -> T:
        if not self._attending and not self._closed:
            self._attending = True
            self._nursery.start_soon(self._attend)
        return await super()._offload(transact, write)

    def _transact(self, fn: Callable[[Tx], T], write: bool, patience: float) -> T:
        deadline = time.monotonic() + patience
        try:
            pool = self._pool or self._join(patience)
            while (patience := deadline - time.monotonic()) > 0:
                db = pool.getconn(patience)
                committing = False
                try:
                    db.patience = patience
                    tx = _Tx(db, self.owner)
                    if not write:
                        return fn(tx)
                    if time.monotonic() > self._leased_until:
                        self._renew(db)  # Or the others would take what it writes for a dead runtime's.
                    with db.transaction():
                        result = fn(tx)
                        for topic in tx.signals:
                            tx.run("SELECT pg_notify('tenterhook', ?)", topic)
                        committing = True
                    return result
                except psycopg.Error:
                    if db.timed_out:
                        break
                    # After a restart the pool is full of dead connections. But a commit may have got through.
                    if committing or not db.closed:
                        raise
                finally:
                    pool.putconn(db)
        except PoolTimeout:
            raise StateError(
                f"the state in {self.name} could not be reached for {self._timeout:g} s"
            ) from None
        except psycopg.Error as error:
            raise self._explain(error) from None
        raise self._too_slow()

    def _explain(self, error: psycopg.Error) -> StateError:
        # The lines after the first can quote a row.
        return StateError(f"the state in {self.name} can't be used: {str(error).partition(chr(10))[0]}")

    def _connect(self) -> _Connection:
        db = _Connection.connect(**self._settings)
        try:
            self._configure(db)
        except BaseException:
            db.close()
            raise
        return db

    def _configure(self, db: _Connection) -> None:
        db.patience = self._timeout
        ms = math.ceil(self._timeout * 1000)
        db.execute(
            "SET search_path = tenterhook;"
            # `Tx.lock` relies on each statement seeing what the lock's last holder committed.
            "SET default_transaction_isolation = 'read committed';"
            f"SET statement_timeout = {ms};"
            # A replica that freezes inside a write must not keep its locks.
            f"SET idle_in_transaction_session_timeout = {ms}"
        )

    def _join(self, patience: float) -> ConnectionPool[_Connection]:
        """Create the schema if need be, take a lease, and open the pool."""
        if not self._joining.acquire(timeout=patience):
            raise self._too_slow()
        try:
            self._check_open()
            if self._pool is None:
                with self._connect() as db:
                    with db.transaction():
                        self._prepare(_Tx(db, self.owner))
                    self._renew(db)
                self._pool = ConnectionPool(
                    connection_class=_Connection,
                    kwargs=self._settings,
                    configure=self._configure,
                    name="tenterhook",
                    min_size=1,
                    max_size=2 * _THREADS,
                    num_workers=2,
                    # The pool backs off without limit. Giving up early lets the next call try at once.
                    reconnect_timeout=_RECONNECT_S,
                    open=True,
                )
            return self._pool
        finally:
            self._joining.release()

    def _prepare(self, tx: Tx) -> None:
        tx.lock("schema")
        tables = [
            name for (name,) in tx.all("SELECT tablename FROM pg_tables WHERE schemaname = 'tenterhook'")
        ]
        if not _schema.is_created(tx, tables, self.name):
            # IF NOT EXISTS would ask for the right to create schemas even where the operator has made it.
            if not tx.one("SELECT 1 FROM pg_namespace WHERE nspname = 'tenterhook'"):
                tx.run("CREATE SCHEMA tenterhook")
            _schema.create(tx, _OWNERS)

    def _renew(self, db: _Connection) -> None:
        """Renew this runtime's lease, and declare dead those whose leases have run out."""
        tx, lease_ms = _Tx(db, self.owner), round(self._lease * 1000)
        now = time.monotonic()
        if now > self._leased_until:
            self._judge_from = max(self._judge_from, now + self._lease)
        tx.run(
            f"INSERT INTO owners VALUES (?, {_NOW_MS} + ?)"
            " ON CONFLICT (id) DO UPDATE SET expires_ms = excluded.expires_ms",
            self.owner,
            lease_ms,
        )
        self._leased_until = now + self._lease
        # Nobody could renew during an outage, so after one everybody gets a whole lease to come back.
        if now >= self._judge_from:
            tx.run(
                f"WITH dead AS (DELETE FROM owners WHERE expires_ms < {_NOW_MS}"
                " AND pg_postmaster_start_time() < clock_timestamp() - ? * interval '1 ms' RETURNING id)"
                " SELECT pg_notify('tenterhook', ?) FROM dead",
                lease_ms,
                DEPARTED,
            )

    async def _attend(self) -> None:
        """Keep the lease and hear signals, on a connection of their own, which no queue of calls delays."""
        with self._background:
            while True:
                if self._pool is not None:
                    try:
                        await self._listen()
                    except (psycopg.Error, OSError) as error:
                        if self._judge_from != math.inf:
                            cause = self._explain(error) if isinstance(error, psycopg.Error) else error
                            log.warning("reconnecting: %s", cause)
                        self._judge_from = math.inf
                await trio.sleep(_RECONNECT_S if self._judge_from == math.inf else 0.02)

    async def _listen(self) -> None:
        async def call(fn: Callable[..., T], *args: object) -> T:
            # Not under trio's default limiter, which the host's own threads can use up.
            limiter = trio.CapacityLimiter(1)
            return await trio.to_thread.run_sync(fn, *args, abandon_on_cancel=True, limiter=limiter)

        def close() -> None:
            with db.lock:
                db.close()

        db = await call(self._connect)
        try:
            await call(db.execute, "LISTEN tenterhook")
            if self._judge_from == math.inf:
                log.warning("reconnected to the state in %s", self.name)
                self._judge_from = time.monotonic() + self._lease
            self._wake_all()  # Signals sent while nobody listened are gone.
            while True:
                await call(self._renew, db)
                with trio.move_on_after(self._lease / 5):
                    while True:
                        for notice in db.notifies(timeout=0):
                            self._wake(notice.payload)
                        await trio.lowlevel.wait_readable(db.fileno())
        finally:
            await finish_on_thread(close)

    async def _disconnect(self) -> None:
        def leave() -> None:
            with self._joining:
                if self._pool is None:
                    return
            # Should this fail, the lease runs out by itself.
            with self._pool, suppress(psycopg.Error), self._pool.connection(self._timeout) as db:
                _Tx(db, self.owner).run(
                    "WITH gone AS (DELETE FROM owners WHERE id = ?) SELECT pg_notify('tenterhook', ?)",
                    self.owner,
                    DEPARTED,
                )

        if self._attending:
            await finish_on_thread(leave)
