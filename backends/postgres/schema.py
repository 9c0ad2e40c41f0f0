"""The tables: creating them, and bringing those of format 1 to this format."""

from typing import TYPE_CHECKING

from policy import remote

if TYPE_CHECKING:
    from backends.postgres.connection import Connection

FORMAT = 2
TABLES = [
    f"slotfs_{name}" for name in ("format", "slots", "entries", "pieces", "versions", "changes", "records")
]
_FILES = """
CREATE TABLE slotfs_format (version integer NOT NULL);
INSERT INTO slotfs_format VALUES (1);
-- Every change locks its slot's row and counts `sequence` up. `tally` is a sealed sum over the slot's
-- entries, which gives away one that was removed or put back to an older state.
CREATE TABLE slotfs_slots (
    slot bytea PRIMARY KEY, key_name bytea NOT NULL, sequence bigint NOT NULL, tally bytea NOT NULL);
-- `id` and `parent` are keyed hashes of paths.
CREATE TABLE slotfs_entries (
    slot bytea, id bytea, parent bytea NOT NULL, sealed bytea NOT NULL, PRIMARY KEY (slot, id));
CREATE INDEX ON slotfs_entries (slot, parent);
CREATE TABLE slotfs_pieces (
    slot bytea, content text, position integer, sealed bytea NOT NULL, PRIMARY KEY (slot, content, position));
"""
_FROM_FORMAT_1 = f"""
LOCK slotfs_slots;
SELECT set_config('search_path', relnamespace::regnamespace::text, true)
    FROM pg_class WHERE oid = 'slotfs_slots'::regclass;
UPDATE slotfs_format SET version = {FORMAT};
DROP FUNCTION IF EXISTS slotfs_keep CASCADE;
-- A piece stays for as long as an entry or a version has it.
ALTER TABLE slotfs_entries ADD content text;
CREATE INDEX ON slotfs_entries (slot, content);
-- A version has the first `pieces` of its `content`. `path` is the id of its entry, and a stray has none.
CREATE TABLE slotfs_versions (
    slot bytea, number bigint, path bytea, time float8 NOT NULL, is_absent boolean NOT NULL,
    content text, pieces integer, sealed bytea NOT NULL, PRIMARY KEY (slot, number));
CREATE INDEX ON slotfs_versions (slot, path, number);
CREATE INDEX ON slotfs_versions (slot, content, pieces);
-- The latest changes, each with the earlier versions that it has altered or dropped, and perhaps why.
CREATE TABLE slotfs_changes (
    slot bytea, sequence bigint, time float8 NOT NULL, touched bigint[] NOT NULL, cause text,
    PRIMARY KEY (slot, sequence));
CREATE TABLE IF NOT EXISTS slotfs_records (
    slot bytea, kind text, id bytea, time float8 NOT NULL DEFAULT extract(epoch FROM now()),
    sealed bytea NOT NULL, PRIMARY KEY (slot, kind, id));
-- Whoever may use the files may use the rest alike.
DO $$ DECLARE given record; BEGIN
    FOR given IN SELECT (aclexplode(coalesce(relacl, acldefault('r', relowner)))).*
        FROM pg_class WHERE oid = 'slotfs_entries'::regclass
    LOOP
        EXECUTE format('GRANT %s ON slotfs_versions, slotfs_changes, slotfs_records TO %s',
            given.privilege_type, coalesce(nullif(given.grantee, 0)::regrole::text, 'PUBLIC'));
    END LOOP;
END $$;
"""
# A restore makes the keys after all the rows, so until then the tables count as missing. By itself,
# `to_regclass` may answer from a cache that has not heard of new tables.
PRESENCE = """EXISTS (SELECT FROM pg_class WHERE oid = to_regclass('slotfs_slots_pkey')),
    to_regclass('slotfs_versions') IS NOT NULL"""
_FORMAT = """SELECT (SELECT max(version) FROM slotfs_format),
    pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'CREATE')
        AND NOT current_setting('default_transaction_read_only')::boolean
    FROM pg_class WHERE oid = 'slotfs_entries'::regclass"""
_SCHEMA_LOCK = int.from_bytes(b"slotfs")


def create_tables(connection: "Connection") -> None:
    """Or upgrade them. Each memory's history follows when a machine with its key connects."""
    with connection.transaction():
        connection.later("SELECT pg_advisory_xact_lock(%s)", [_SCHEMA_LOCK])
        if not connection.rows(f"SELECT {PRESENCE}")[0][0]:
            connection.db.execute(_FILES.encode())
        if needs_upgrade(connection):
            connection.db.execute(_FROM_FORMAT_1.encode())
    connection.has_files = connection.has_versions = True


def needs_upgrade(connection: "Connection") -> bool:
    """Raises RemoteError if the tables can neither be used nor upgraded by this role."""
    ((found, is_owner),) = connection.rows(_FORMAT)
    if found == 1 and is_owner:
        return True
    refuse_other_format(found)
    return False


def refuse_other_format(found: int | None) -> None:
    if found != FORMAT:
        raise remote.other_format(found, is_newer=found > FORMAT) if found else remote.damaged()
