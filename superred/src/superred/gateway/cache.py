"""Keeps models' replies on disk, so that running the same experiment again costs nothing."""

import hashlib
import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

from superred.formats.completion import Completion
from superred.gateway.accounting import Charge, Ledger
from superred.gateway.calls import Gateway, Model, ModelCall
from superred.gateway.errors import BlockedError, FatalError
from superred.redaction import redact

if TYPE_CHECKING:
    import sqlite3

_FILE = "replies-1.sqlite"  # Raise the number when the layout or the keys change.
_SECONDS_FOR_A_LOCK = 30


class Cache:
    """A model wrapper that answers a call from `folder` if that very call was made before.

    A call is the same if its model, address and request are, and also its place: the seed, the
    scope, the task, the repeat, the party, and how often that party has already asked the same.
    So a first run draws every sample anew, and a second one gets each of them back, in whatever
    order its tasks run. Controls are never cached.

    Pass it to a `Controller` in `model_wrappers`. Cached calls count against the attacker's caps,
    so that an attack ends where it did, but not against the run's. No key or request is stored.

    Args:
        folder: Made on first use. Processes may share it. On Ray, every node must reach it.
        label: Keeps apart the samples of controllers that differ in none of the above.
    """

    def __init__(self, folder: str | PathLike[str], label: str = "") -> None:
        path = Path(folder).expanduser().absolute()
        self._store, self._label = _stores.setdefault(path, _Store(path)), label

    def __call__(self, inner: Model) -> Model:
        return _Cached(inner, self._store, self._label)


def forget_replies(gateway: Gateway, place: str, party: str) -> None:
    """Drop a party's cached replies for one task, since they may be why the task failed."""
    for cache in gateway.wrappers:
        if isinstance(cache, Cache):
            with suppress(FatalError):  # A cache that cannot be used gives no replies either.
                cache._store.forget(_digest(cache._label, place, party))


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


@dataclass
class _Entry:
    completion: Completion | None
    blocked: str
    """The message, if a content filter refused the call."""
    dropped: frozenset[str]
    charged: Charge
    """What the call counted against a cap, with all its tries."""


@dataclass(slots=True)
class _Cached:
    inner: Model
    store: "_Store"
    label: str

    async def complete(self, call: ModelCall) -> Completion:
        account, route = call.account, call.route
        if account.party == "control" or call.meter is None:
            return await self.inner.complete(call)
        asker = _digest(self.label, account.place, account.party)
        question = _digest(route.model, route.api_base, call.request)
        keys = (f"{asker}-{question}-{number}." for number in itertools.count())
        key = next(key for key in keys if key not in account.samples)
        account.samples.add(key)
        try:
            if entry := self.store.read(key):
                made = call._replace(dropped=entry.dropped)
                await call.meter.book_cached(made, entry.completion, entry.charged)
            else:
                entry = await self._ask(call, key)
        except BaseException:
            account.samples.remove(key)  # So that a retry uses the same key.
            raise
        if entry.completion is None:
            raise BlockedError(entry.blocked)
        return entry.completion

    async def _ask(self, call: ModelCall, key: str) -> _Entry:
        tab, is_target = Ledger(), call.account.party == "target"
        completion, blocked = None, ""
        try:
            completion = await self.inner.complete(call._replace(tab=tab))
        except BlockedError as error:
            if not is_target:  # A block is a result for a target, but a failure for others.
                raise
            blocked = str(error)
        entry = _Entry(completion, blocked, tab.dropped, tab.charged)
        is_answer = is_target or (completion and completion.answered)
        return self.store.keep(key, entry) if is_answer else entry


class _Store:
    """A SQLite file, which stays whole if a process is killed, and takes several writers."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    def read(self, key: str) -> _Entry | None:
        """The entry, unless there is none or it is damaged."""
        import msgspec

        with self._opened() as database:
            query = "SELECT entry, checksum FROM replies WHERE key = ?"
            if not (rows := database.execute(query, [key]).fetchall()):
                return None
        try:
            if crc32(rows[0][0]) == rows[0][1]:
                return msgspec.convert(json.loads(rows[0][0]), _Entry)
        except (TypeError, ValueError, msgspec.ValidationError):
            pass
        self.forget(key)
        return None

    def keep(self, key: str, entry: _Entry) -> _Entry:
        """Store `entry`. If another was quicker, that one is returned, as it will be next time."""
        text = json.dumps(asdict(entry), default=list)
        if redact(text) != text:  # The reply echoes a credential.
            return entry
        with self._opened() as database:
            row = key, text.encode(), crc32(text.encode())
            added = database.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", row).rowcount
        return entry if added else self.read(key) or entry

    def forget(self, start: str) -> None:
        """Remove the entries whose keys begin with `start`."""
        with self._opened() as database:
            database.execute("DELETE FROM replies WHERE key BETWEEN ? AND ?", [start, f"{start}~"])

    @contextmanager
    def _opened(self) -> Iterator["sqlite3.Connection"]:
        import sqlite3

        try:
            with self._lock:
                if self._database is None or not (self._folder / _FILE).exists():
                    self._database = self._connect()
                yield self._database
        except (OSError, sqlite3.Error) as error:
            advice = "mend that, or delete the folder"
            raise FatalError(f"cannot use the cache {self._folder}: {error}; {advice}") from None

    def _connect(self) -> "sqlite3.Connection":
        import sqlite3

        if self._database:
            self._database.close()
        if not self._folder.exists():  # Replies hold whatever leaked.
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            (self._folder / ".gitignore").write_text("*\n", encoding="utf-8")
        database = sqlite3.connect(
            self._folder / _FILE,
            timeout=_SECONDS_FOR_A_LOCK,
            isolation_level=None,
            check_same_thread=False,
        )
        # No write-ahead log, which does not work on a folder that several machines share.
        database.executescript(
            "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF; PRAGMA trusted_schema = OFF;"
            "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, entry BLOB, checksum INT)"
        )
        return database


_stores: dict[Path, _Store] = {}
"""One connection for a folder, however many cells use it."""
