"""The queue's directory and its database.

There is one for each user and host, since homes are often shared and locks on them are not to be
trusted across hosts. The database keeps a rollback journal and not a WAL: that needs no shared
memory, so it works on NFS, and it can be read on a full disk.
"""

from __future__ import annotations

import os
import sqlite3
from contextlib import contextmanager, suppress

from rte.base.errors import RteError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

APPLICATION_ID = 0x72746551  # "rteQ"
BUSY_SECONDS = 60

# Entry N takes a database from version N to N + 1. Add to the list, and never change an entry.
# Times are seconds since 1970, and sizes are bytes. Text from users is kept in JSON, which can hold
# file names that are not UTF-8.
MIGRATIONS = (
    (
        """CREATE TABLE jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never given twice
            scheduler TEXT NOT NULL,  -- local or slurm
            token TEXT NOT NULL,  -- random: it tells this job's processes from any other queue's
            submitted REAL NOT NULL,
            ranks INTEGER NOT NULL,
            nodes INTEGER,
            cpus INTEGER NOT NULL,  -- these three are for each rank
            gpus INTEGER NOT NULL,
            memory INTEGER NOT NULL,
            seconds REAL,
            array_limit INTEGER,
            retries INTEGER NOT NULL,
            details TEXT NOT NULL  -- a JSON object: see transitions.add
        )""",
        """CREATE TABLE tasks (
            job INTEGER NOT NULL REFERENCES jobs,
            number INTEGER NOT NULL,  -- the index in an array, or -1
            state TEXT NOT NULL,
            cancelled INTEGER NOT NULL DEFAULT 0,  -- it has been asked to stop
            attempts INTEGER NOT NULL DEFAULT 0,
            run TEXT,  -- the name of its run file, while it has one
            seats TEXT,  -- a JSON list, while it holds them
            hosts TEXT,  -- names with commas; this and the rest are of the last attempt
            started REAL,
            ended REAL,
            status INTEGER,
            cause TEXT,  -- why it ended; or, while it is pending, Slurm's reason
            cpu_seconds REAL,
            peak_memory INTEGER,
            PRIMARY KEY (job, number)
        ) WITHOUT ROWID""",
        "CREATE INDEX tasks_by_state ON tasks (state, job, number)",
        "CREATE INDEX tasks_by_run ON tasks (run) WHERE run IS NOT NULL",
        """CREATE TABLE waits (  -- a row goes when what it waits for has ended
            job INTEGER NOT NULL REFERENCES jobs,
            needs INTEGER NOT NULL REFERENCES jobs,
            number INTEGER  -- one task of that job, or NULL for all
        )""",
        "CREATE INDEX waits_by_job ON waits (job)",
        "CREATE INDEX waits_by_needs ON waits (needs)",
        """CREATE TABLE hosts (  -- the pool, in the order of rowid: see model.Host
            name TEXT NOT NULL UNIQUE,
            local INTEGER NOT NULL,
            user TEXT,
            port INTEGER,
            slots INTEGER,
            gpus TEXT,  -- names with commas
            memory INTEGER,
            drained INTEGER NOT NULL,
            trouble TEXT,
            checked REAL NOT NULL,
            busy INTEGER NOT NULL,
            load REAL,
            free_memory INTEGER
        )""",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID",
    ),
    (
        "ALTER TABLE jobs ADD demands TEXT",  # a JSON object, with the rest of model.Need
        "ALTER TABLE jobs ADD not_before REAL",
        "ALTER TABLE jobs ADD requeues INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE jobs ADD reruns INTEGER NOT NULL DEFAULT 0",  # after it had ended
        "ALTER TABLE tasks ADD nice INTEGER NOT NULL DEFAULT 0",  # the priority, negated
        "ALTER TABLE tasks ADD time_limit REAL NOT NULL DEFAULT 0",  # jobs.seconds, until updated
        "ALTER TABLE tasks ADD held INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE tasks ADD blocked INTEGER NOT NULL DEFAULT 0",  # by one of its job's waits
        "ALTER TABLE tasks ADD recalled INTEGER NOT NULL DEFAULT 0",  # to stop, and wait again
        "ALTER TABLE tasks ADD retried INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE tasks ADD requeued INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE tasks ADD avoid TEXT NOT NULL DEFAULT ''",  # the hosts it lost, with commas
        "ALTER TABLE tasks ADD log TEXT",  # JSON: the path that Slurm gave its output
        "ALTER TABLE tasks ADD former_slurm_id TEXT",  # if the job was rerun without this task
        "ALTER TABLE waits ADD kind TEXT NOT NULL DEFAULT 'afterok'",  # see model.WAITS
        "ALTER TABLE waits ADD settled INTEGER NOT NULL DEFAULT 0",  # a row now stays, for a rerun
        """UPDATE tasks SET
            time_limit = (SELECT coalesce(seconds, 0) FROM jobs WHERE id = tasks.job),
            blocked = state = 'pending' AND job IN (SELECT job FROM waits),
            retried = max(0, attempts - (state != 'pending'))""",
        """CREATE INDEX tasks_ready ON tasks (nice, job, time_limit, avoid, number)
            WHERE state = 'pending' AND held = 0 AND blocked = 0""",
    ),
)
VERSION = len(MIGRATIONS)


class Unusable(RteError):
    """A later release has written the database, or it has been emptied."""


def root() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("RTE_STATE_DIR") or os.path.join(state, "rte"))


def directory() -> str:
    return os.path.join(root(), os.uname().nodename)


def exists() -> bool:
    return os.path.exists(f"{directory()}/queue.db")


class Store:
    """An open queue. All use of `db` goes inside `reading` or `writing`."""

    def __init__(self, path: str | None = None) -> None:
        self.path = path or directory()
        self._obsolete: list[str] = []
        with self._explained():
            os.makedirs(self.path, 0o700, exist_ok=True)
            if (status := os.stat(self.path)).st_uid != os.geteuid() or status.st_mode & 0o022:
                raise PermissionError("it belongs to another user, or others can write to it")
            for name in ("captured", "kept", "runs"):
                os.makedirs(f"{self.path}/{name}", 0o700, exist_ok=True)
            # Either is made only after the first commit; the second is all that format 1 leaves.
            marks = [f"{self.path}/{name}" for name in ("established", "manager.lock")]
            self._established = any(map(os.path.exists, marks))
            self.db = sqlite3.connect(
                f"{self.path}/queue.db", timeout=BUSY_SECONDS, isolation_level=None
            )
            self.db.row_factory = sqlite3.Row
            self.db.execute("PRAGMA journal_mode = PERSIST")  # its blocks outlast a filling disk
            self.db.execute("PRAGMA journal_size_limit = 1048576")
            self.db.execute("PRAGMA synchronous = FULL")
            if self._version() < VERSION:
                self._migrate()
            self._established = True
            if not os.path.exists(marks[0]):
                os.close(os.open(marks[0], os.O_WRONLY | os.O_CREAT, 0o600))

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All of it is on the disk afterwards, or none."""
        self._obsolete = []
        with self._transaction("BEGIN IMMEDIATE"):
            yield
        for path in self._obsolete:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def delete_afterwards(self, path: str) -> None:
        """Delete a file once this transaction has been committed."""
        self._obsolete.append(path)

    def run_file(self, name: str) -> str:
        return f"{self.path}/runs/{name}"

    def rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        return self.db.execute(query, values).fetchall()

    def setting(self, name: str) -> object:
        found = self.rows("SELECT value FROM settings WHERE name = ?", name)
        return found[0][0] if found else None

    def configure(self, name: str, value: int | str) -> None:
        self.rows("REPLACE INTO settings VALUES (?, ?)", name, value)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._explained(), self.db:
            self.db.execute(begin)
            self._version()  # a later release may have migrated it since it was opened
            yield

    def _version(self) -> int:
        version: int = self.rows("PRAGMA user_version")[0][0]
        if version > VERSION:
            raise Unusable(
                f"the queue in {self.path} is of format {version}; this rte reads up to {VERSION}.",
                remedy="Upgrade rte, or set RTE_STATE_DIR to start another queue.",
            )
        if not version and self._established:
            raise Unusable(
                f"the queue in {self.path} has had jobs, but its queue.db is empty or gone.",
                remedy="Restore that file, or move the directory away to start an empty queue.",
            )
        return version

    def _migrate(self) -> None:
        with self.writing():
            for migration in MIGRATIONS[self._version() :]:
                for statement in migration:
                    self.db.execute(statement)
            self.db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.db.execute(f"PRAGMA user_version = {VERSION}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            why = getattr(error, "strerror", None) or str(error)
            if "locked" in why:
                remedy = "Resume or end the rte command that was suspended while it used the queue."
            elif type(error) is sqlite3.DatabaseError:
                remedy = "Move that directory away to start an empty queue."
            else:
                remedy = "Make room on that disk, or set RTE_STATE_DIR to a directory of your own."
            raise RteError(f"cannot use the queue in {self.path}: {why}.", remedy) from None
