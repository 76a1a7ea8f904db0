"""Opens the database, brings its schema up to date, and gives out transactions."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, column, create_engine, event, func, insert, make_url, select, table
from sqlalchemy.exc import SQLAlchemyError

from nodemend._errors import NodemendError, UnavailableError
from nodemend._history.tables import progress
from nodemend._text import printable, shorten

_VERSION = table("alembic_version", column("version_num"))
_LOCK = int.from_bytes(b"nodemend")  # of PostgreSQL's advisory locks
_POSTGRESQL = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 15, "client_encoding": "utf8"}
_SESSION = "SET LOCAL idle_in_transaction_session_timeout = '60s'"  # so that a frozen replica lets go of the lock


class UnusableError(NodemendError):
    """The database is a newer release's, or another cluster's."""


class Database:
    def __init__(self, url: str) -> None:
        parsed = make_url(url)
        self.file = Path(parsed.database or "").absolute() if parsed.get_backend_name() == "sqlite" else None
        self.address = str(self.file or parsed.set(query={}).render_as_string(hide_password=True))
        given = {key: value for key, value in _POSTGRESQL.items() if key not in parsed.query}
        self._engine = create_engine(
            parsed,
            connect_args={"timeout": 10} if self.file else given,
            pool_pre_ping=not self.file,
            pool_timeout=5,
            hide_parameters=True,
        )
        if self.file:
            event.listen(self._engine, "connect", _set_up_sqlite)

    def migrate(self, cluster: str, began: float) -> bool:
        """Returns whether the history is new. It then begins at `began`. Replicas may do this at the same time."""
        if self.file:
            with self._reaching():
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.file.touch(mode=0o600, exist_ok=True)
        with self._locked() as connection:
            self._require_known(MigrationContext.configure(connection).get_current_revision())
            config = _config()
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
            if (owner := connection.scalar(select(progress.c.cluster))) not in (None, cluster):
                raise UnusableError(
                    f"the history at {self.address} is of the cluster whose kube-system UID is {owner}, not {cluster}; "
                    "give each cluster a database of its own"
                )
            if owner is None:
                first = {"cluster": cluster, "secret": secrets.token_hex(32), "began": began, "checked": began}
                connection.execute(insert(progress).values(id=1, cursor="", **first))
        return owner is None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One at a time, over all replicas. A newer one may have migrated the database since this one started."""
        with self._locked() as connection:
            self._require_known(connection.scalar(select(_VERSION)))
            yield connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Its queries all see the same moment."""
        with self._reaching(), self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def close(self) -> None:
        """It connects again at its next use."""
        self._engine.dispose()

    @contextmanager
    def _locked(self) -> Iterator[Connection]:
        with self._reaching(), self._engine.begin() as connection:
            if self.file:
                self.file.stat()  # SQLite would go on writing to a file that has been deleted
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(_SESSION)
                connection.execute(select(func.pg_advisory_xact_lock(_LOCK)))
            yield connection

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            raise UnavailableError(
                f"cannot use the history at {self.address}: {shorten(printable(cause), 300)}"
            ) from None

    def _require_known(self, version: str | None) -> None:
        if version and version not in _versions():
            raise UnusableError(
                f"the history at {self.address} has the schema {version}, from a newer nodemend; upgrade, or point "
                "history.url at another database"
            )


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "nodemend._history:migrations")
    return config


@cache
def _versions() -> frozenset[str]:
    return frozenset(script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions())


def _set_up_sqlite(connection: Any, _: object) -> None:
    """A commit that a power cut loses takes the cursor with it, and so is read from the journal again."""
    connection.isolation_level = None  # the driver would begin a transaction only at a write, and none for a migration
    for setting in ("journal_mode = WAL", "synchronous = NORMAL", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {setting}")
