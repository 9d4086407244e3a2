"""The store on PostgreSQL."""

from elsai.core.data.options import check_count, check_seconds
from elsai.stores._addresses import PostgresUrl
from elsai.stores._sql.postgres.database import PostgresDatabase
from elsai.stores._sql.storage import SqlStorage
from elsai.stores._store import Store


class PostgresStore(SqlStorage, Store):
    """A database that many machines share. It creates its own tables, in the URL's current schema.

    Once it has connected, it waits up to `patience` seconds for a database that has gone away, or
    has stopped taking its writes.

    It holds one connection that writes and up to `readers` that read, and needs at least two. With several
    hosts in the URL, it uses the one that takes writes, unless you give `target_session_attrs`. It sets its
    own timeouts and isolation level, for its sessions alone, and turns `synchronous_commit` on.

    - A standby can be read, but lists an abandoned log as running.
    - PgBouncer needs `pool_mode = session` and the default `server_reset_query`. Set its own `tcp_keepidle`,
      since it is what notices a vanished machine. It is tested with 1.18.
    - A role that may not `CREATE` needs the tables made by one that may, with a run and then `elsai stats`,
      and `SELECT, INSERT, UPDATE, DELETE` on them all.
    - `follow_all` waits for any older open transaction in the cluster, so that it skips no late commit.
    """

    def __init__(self, url: str, *, readers: int = 4, patience: float = 60) -> None:
        address = PostgresUrl(url)
        check_count("readers", readers)
        check_seconds("patience", patience, zero=True)
        super().__init__(PostgresDatabase(address, readers, patience))
