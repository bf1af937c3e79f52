"""A journal's tables in PostgreSQL, and the function that writes to them."""

from supervisor._journal.head import SUMMARY_COLUMNS
from supervisor._journal.postgres_link import RIGHTS_NEEDED, Connection
from supervisor._journal.sqlite_file import APPLICATION_ID, READ_AS_THEY_ARE, check_format, in_use_by_older
from supervisor.errors import JournalError

MIGRATION_LOCK = f"{APPLICATION_ID}, 1"
EVENTS_LOCK = f"{APPLICATION_ID}, 2"
TEXTS_LOCK = f"{APPLICATION_ID}, 3"
FORKS_LOCK = f"{APPLICATION_ID}, 4"
LIVE_TOKENS = """SELECT ((classid::bigint << 32) | objid::bigint)::text FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

MIGRATIONS: list[str] = [
    """
    CREATE TABLE format (version integer NOT NULL);
    INSERT INTO format VALUES (0);
    CREATE TABLE runs (
        id text COLLATE "C" PRIMARY KEY, parent text COLLATE "C", status text NOT NULL,
        created float8 NOT NULL, updated float8 NOT NULL, version bigint NOT NULL, owner text,
        agent text COLLATE "C" NOT NULL, conversation integer NOT NULL, queue text, ticket float8,
        head bytea NOT NULL, state bytea NOT NULL
    ) WITH (fillfactor = 70);
    CREATE INDEX runs_by_parent ON runs (parent);
    CREATE INDEX runs_by_age ON runs (created, id);
    CREATE TABLE records (
        run text COLLATE "C", kind text COLLATE "C", key bigint, body bytea NOT NULL,
        PRIMARY KEY (run, kind, key)
    );
    CREATE TABLE events (
        position bigserial PRIMARY KEY, run text COLLATE "C" NOT NULL, seq bigint NOT NULL,
        type text NOT NULL, body bytea NOT NULL, UNIQUE (run, seq)
    );
    CREATE TABLE links (key text COLLATE "C" PRIMARY KEY, run text COLLATE "C" NOT NULL, body bytea NOT NULL);
    CREATE INDEX links_by_run ON links (run);
    CREATE TABLE spend (
        hour bigint, provider text, writer text, cost float8 NOT NULL, PRIMARY KEY (hour, provider, writer)
    );
    CREATE TABLE marks (
        run text COLLATE "C", intervention bigint, verdict text NOT NULL, PRIMARY KEY (run, intervention)
    );
    CREATE TABLE orders (
        id bigint PRIMARY KEY, run text COLLATE "C" NOT NULL, given float8 NOT NULL, expires float8 NOT NULL,
        taken integer NOT NULL, body bytea NOT NULL, answer bytea
    );
    CREATE TABLE writers (
        token text PRIMARY KEY, serial bigint NOT NULL, fenced text[] NOT NULL, updated timestamptz NOT NULL
    );
    """,
    """
    ALTER TABLE links ADD COLUMN position bigint;
    CREATE TABLE texts (digest text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);
    CREATE TABLE text_uses (run text COLLATE "C", digest text COLLATE "C", PRIMARY KEY (run, digest));
    CREATE INDEX text_uses_by_digest ON text_uses (digest);
    CREATE TABLE forks (
        run text COLLATE "C" PRIMARY KEY, base text COLLATE "C" NOT NULL, length bigint NOT NULL
    );
    CREATE INDEX forks_by_base ON forks (base);
    CREATE TABLE recordings (
        run text COLLATE "C", intervention bigint, pruned float8, verdict text, body bytea NOT NULL,
        PRIMARY KEY (run, intervention, pruned)
    );
    """,
    """
    ALTER TABLE runs
        ADD account text COLLATE "C" NOT NULL DEFAULT '',
        ADD client text COLLATE "C" NOT NULL DEFAULT '',
        ADD model text COLLATE "C" NOT NULL DEFAULT '',
        ADD tool text COLLATE "C" NOT NULL DEFAULT '',
        ADD kind text COLLATE "C" NOT NULL DEFAULT '',
        ADD outcome text COLLATE "C" NOT NULL DEFAULT '',
        ADD recovered integer NOT NULL DEFAULT 0,
        ADD tokens bigint NOT NULL DEFAULT 0,
        ADD cost float8 NOT NULL DEFAULT 0,
        ADD loop_tokens bigint NOT NULL DEFAULT 0,
        ADD loop_cost float8 NOT NULL DEFAULT 0,
        ADD words text COLLATE "C" NOT NULL DEFAULT '';
    CREATE INDEX runs_without_summary ON runs (id) WHERE outcome = '';
    CREATE TABLE senders (queue text COLLATE "C" PRIMARY KEY, owner text NOT NULL, expires float8 NOT NULL);
    """,
]
"""The statements that lead to each format version from the one before. A released entry never changes."""

_SUMMARY = ", ".join(f"s.{column}" for column in SUMMARY_COLUMNS)

# A write is one statement, so a process that freezes is never inside one, holding up the others. The function
# belongs to the session, so releases can differ in it. `writers` tells a write that is sent again, after a
# broken connection, whether it was committed. Each step is a row of `steps`; `postgres.py` makes them.
WRITE = f"""
CREATE FUNCTION pg_temp.write(me text, this bigint, steps jsonb, bodies bytea[]) RETURNS text[] AS $$
DECLARE
    s record;
    lost text[];
    now float8 := extract(epoch FROM clock_timestamp());
BEGIN
    INSERT INTO writers VALUES (me, this, '{{}}', clock_timestamp())
        ON CONFLICT (token) DO UPDATE SET serial = this, fenced = '{{}}', updated = excluded.updated
        WHERE writers.serial < this
        RETURNING fenced INTO lost;
    IF NOT FOUND THEN
        RETURN (SELECT fenced FROM writers WHERE token = me);
    END IF;
    FOR s IN SELECT * FROM jsonb_to_recordset(steps) AS step (
        op text, run text, body integer, name text, key bigint, stop bigint, cost float8, status text,
        owner text, parent text, queue text, conversation integer, version bigint, parent_version bigint,
        account text, client text, model text, tool text, kind text, outcome text, recovered integer,
        tokens bigint, loop_tokens bigint, loop_cost float8, words text
    ) LOOP
        CONTINUE WHEN s.run = ANY (lost);
        CASE s.op
        WHEN 'put' THEN
            INSERT INTO records VALUES (s.run, s.name, s.key, bodies[s.body])
                ON CONFLICT (run, kind, key) DO UPDATE SET body = excluded.body;
        WHEN 'drop' THEN
            DELETE FROM records WHERE run = s.run AND kind = s.name AND key >= s.key AND key < s.stop;
        WHEN 'event' THEN
            PERFORM pg_advisory_xact_lock_shared({EVENTS_LOCK});
            INSERT INTO events (run, seq, type, body) VALUES (s.run, s.key, s.name, bodies[s.body]);
        WHEN 'link' THEN
            INSERT INTO links VALUES (s.name, s.run, bodies[s.body], s.key)
                ON CONFLICT (key) DO UPDATE SET run = s.run, body = excluded.body, position = s.key;
        WHEN 'unlink' THEN
            DELETE FROM links WHERE key = s.name;
        WHEN 'text' THEN
            PERFORM pg_advisory_xact_lock_shared({TEXTS_LOCK});
            INSERT INTO texts VALUES (s.name, bodies[s.body]) ON CONFLICT DO NOTHING;
            INSERT INTO text_uses VALUES (s.run, s.name) ON CONFLICT DO NOTHING;
        WHEN 'base' THEN
            PERFORM FROM runs WHERE id = s.name FOR SHARE;
            IF s.key > greatest(
                0,
                (SELECT max(key) + 1 FROM records WHERE run = s.name AND kind = 'message'),
                (SELECT length FROM forks WHERE run = s.name)
            ) THEN
                lost := lost || s.run;
            END IF;
        WHEN 'fork' THEN
            INSERT INTO forks SELECT s.run, id, s.key FROM runs WHERE id = s.name;
        WHEN 'answer' THEN
            UPDATE orders SET answer = bodies[s.body] WHERE id = s.key;
        WHEN 'spend' THEN
            INSERT INTO spend VALUES (s.key, s.name, me, s.cost)
                ON CONFLICT (hour, provider, writer) DO UPDATE SET cost = spend.cost + excluded.cost;
        WHEN 'head' THEN
            IF s.version > 0 THEN
                UPDATE runs SET status = s.status, updated = now, version = version + 1, owner = s.owner,
                    head = bodies[s.body], state = bodies[s.body + 1],
                    ({", ".join(SUMMARY_COLUMNS)}) = ({_SUMMARY})
                    WHERE id = s.run AND version = s.version;
            ELSE
                INSERT INTO runs SELECT s.run, s.parent, s.status, now, now, 1, s.owner, s.name,
                    s.conversation, s.queue, NULL, bodies[s.body], bodies[s.body + 1], {_SUMMARY}
                    WHERE s.parent_version
                        = coalesce((SELECT version FROM runs WHERE id = s.parent FOR SHARE), 0)
                    ON CONFLICT DO NOTHING;
            END IF;
            IF NOT FOUND THEN
                lost := lost || s.run;
            END IF;
        END CASE;
    END LOOP;
    UPDATE writers SET fenced = lost WHERE token = me AND lost <> '{{}}';
    RETURN lost;
END $$ LANGUAGE plpgsql
"""

_RIGHTS = """SELECT
    current_setting('transaction_read_only') = 'on',
    has_database_privilege(current_database(), 'TEMPORARY'),
    coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'loop_supervisor'),
        has_database_privilege(current_database(), 'CREATE')
    )"""
_TABLES = """SELECT pg_has_role(relowner, 'USAGE'), has_table_privilege(pg_class.oid, 'INSERT')
        AND has_table_privilege(pg_class.oid, 'UPDATE') AND has_table_privilege(pg_class.oid, 'DELETE')
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'loop_supervisor' AND relkind = 'r'"""


def bring_up_to_date(db: Connection, name: str, *, create: bool) -> int:
    """Return the journal's format version. A reader, which does not `create`, may leave it older."""
    version = _format(db, name)
    if not (version or create):
        raise JournalError(f"{name}: there is no journal here")
    if version == len(MIGRATIONS) or (version in READ_AS_THEY_ARE and not create):
        return version
    db.execute(f"SELECT pg_advisory_lock({MIGRATION_LOCK})")
    with db.transaction():
        if db.execute("SELECT to_regnamespace('loop_supervisor')").fetchall() == [(None,)]:
            db.execute("CREATE SCHEMA loop_supervisor")
        version = _format(db, name)
        _refuse_older_writer(db, name, version)
        for statements in MIGRATIONS[version:]:
            db.execute(statements)
        db.execute("UPDATE format SET version = %s", [len(MIGRATIONS)])
    db.execute(f"SELECT pg_advisory_unlock({MIGRATION_LOCK})")
    return len(MIGRATIONS)


def examine(db: Connection, name: str) -> int:
    """Return the journal's format version, or raise `JournalError` if a writer would fail. It only reads."""
    version = _format(db, name)
    _refuse_older_writer(db, name, version)
    [(is_read_only, has_temporary, may_create)] = db.execute(_RIGHTS).fetchall()
    if is_read_only:
        fix = "give the URL of the primary server, with a role that may write"
        raise JournalError(f"{name} is read-only; {fix}")
    tables = db.execute(_TABLES).fetchall()
    may_write = has_temporary and all(is_writable for _, is_writable in tables)
    may_upgrade = may_create and all(is_owned for is_owned, _ in tables)
    if not may_write or (version < len(MIGRATIONS) and not may_upgrade):
        raise JournalError(f"{name} is not writable; {RIGHTS_NEEDED}")
    return version


def _refuse_older_writer(db: Connection, name: str, version: int) -> None:
    writers = f"SELECT 1 FROM writers WHERE token IN ({LIVE_TOKENS})"
    if 0 < version < len(MIGRATIONS) and db.execute(writers).fetchall():
        raise in_use_by_older(name, version)


def _format(db: Connection, name: str) -> int:
    """The journal's format version, which is 0 if there is none yet."""
    rows = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'loop_supervisor'")
    tables = {table for (table,) in rows}
    if not tables:
        return 0
    found = db.execute("SELECT version FROM loop_supervisor.format").fetchall() if "format" in tables else []
    if len(found) != 1:
        raise JournalError(f"{name}: its schema loop_supervisor is damaged, or another program's; restore it")
    return check_format(name, int(found[0][0]), len(MIGRATIONS))
