"""The tables of `pipeline.db`, format 3.

Format 3 has the tables of format 2. Its queues may also hold refresh requests, the rows of its runs
have a time in their kind (`state_rows.py`), and it has a witness (`witness.py`).
"""

from .sqlite import FileKind

SINCE_FORMAT_2 = (
    # A pipeline's state. It has an id, so that renaming it moves no record.
    "CREATE TABLE pipelines (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE records (
        pipeline INTEGER NOT NULL, kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL,
        defined INTEGER NOT NULL, body BLOB NOT NULL,
        UNIQUE (pipeline, kind, namespace, name))""",
    # For an exporter that `uses_definitions`: those in force when a queued fact was admitted.
    # The fact's row lists their digests, and `needed_until` is the last such row.
    """CREATE TABLE queued_definitions (
        digest BLOB PRIMARY KEY, needed_until INTEGER NOT NULL, body BLOB NOT NULL)""",
    # Kept by triggers, so that the status is as quick with a million letters as with one.
    """CREATE TABLE dead_letter_counts (exporter TEXT PRIMARY KEY, count INTEGER NOT NULL)
        WITHOUT ROWID""",
    """CREATE TRIGGER dead_letter_added AFTER INSERT ON dead_letters BEGIN
        INSERT INTO dead_letter_counts VALUES (new.exporter, 1)
        ON CONFLICT DO UPDATE SET count = count + 1; END""",
    """CREATE TRIGGER dead_letter_removed AFTER DELETE ON dead_letters BEGIN
        UPDATE dead_letter_counts SET count = count - 1 WHERE exporter = old.exporter; END""",
)

# Queue ids rise in the order of admission.
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = INCREMENTAL;
CREATE TABLE queue (
    id INTEGER PRIMARY KEY, exporter TEXT NOT NULL, pipeline TEXT NOT NULL,
    admitted REAL NOT NULL, body BLOB NOT NULL, effect BLOB, definitions BLOB);
CREATE INDEX queue_by_exporter ON queue (exporter);
CREATE TABLE dead_letters (
    id INTEGER PRIMARY KEY AUTOINCREMENT, exporter TEXT NOT NULL, pipeline TEXT NOT NULL,
    time REAL NOT NULL, outcome TEXT NOT NULL, reason TEXT NOT NULL,
    retry INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL, effect BLOB);
CREATE INDEX dead_letters_by_exporter ON dead_letters (exporter);
CREATE INDEX dead_letters_to_retry ON dead_letters (exporter) WHERE retry;
CREATE TABLE state (
    owner TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (owner, key));
{";".join(SINCE_FORMAT_2)}
"""

STORE = FileKind(
    name="store",
    application_id=int.from_bytes(b"aclq"),
    version=3,
    schema=_SCHEMA,
    remedy="put a backup in its place with `acl-lineage restore`, or move the directory aside",
)
