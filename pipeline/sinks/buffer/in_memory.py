"""Keeps a buffer's queue in memory while its disk is full.

Even a delete needs room on the disk. So a temporary table in memory, also named `events`, hides the
file's table. It has each row's due time and tries, but not its body. Sending goes on, and the
changes are written to the file once there is room.
"""

from pipeline.common.sqlite import SqliteFile
from pipeline.sinks.buffer.rows import COLUMNS

# This joins the rows in memory with the file's columns that never change, such as the body.
WHOLE_ROWS = """(
    SELECT id, t.due AS due, t.tries AS tries, t.reply AS reply, coalesce(t.key, m.key) AS key,
        coalesce(t.kind, m.kind) AS kind, coalesce(t.subject, m.subject) AS subject,
        coalesce(t.event_id, m.event_id) AS event_id, coalesce(t.body, m.body) AS body
    FROM temp.events AS t LEFT JOIN main.events AS m USING (id)
)"""
_OTHER_COLUMNS = COLUMNS.removeprefix("id, ")
_BEGIN = [
    f"CREATE TEMP TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, {_OTHER_COLUMNS})",
    "INSERT INTO temp.events (id, due, tries, reply, kind) "
    "SELECT id, due, tries, '', kind FROM main.events",
    "CREATE INDEX temp.by_due ON events (due, tries)",
    "CREATE TEMP TABLE changed (id INTEGER PRIMARY KEY)",
    *(
        f"CREATE TEMP TRIGGER on_{change} AFTER {change} ON temp.events "
        f"BEGIN INSERT OR IGNORE INTO changed VALUES ({row}.id); END"
        for change, row in (("INSERT", "new"), ("UPDATE", "new"), ("DELETE", "old"))
    ),
]
_NEXT_IDS = "(SELECT id FROM changed ORDER BY id LIMIT 500)"
_WRITE_SOME = [
    f"DELETE FROM main.events WHERE id IN {_NEXT_IDS} AND id NOT IN (SELECT id FROM temp.events)",
    f"""UPDATE main.events AS m SET (due, tries, reply) = (
        SELECT due, tries, coalesce(nullif(t.reply, ''), m.reply) FROM temp.events AS t
        WHERE t.id = m.id
    ) WHERE id IN {_NEXT_IDS}""",
    f"INSERT OR IGNORE INTO main.events SELECT * FROM temp.events WHERE id IN {_NEXT_IDS} "
    "AND body NOT NULL",
]


def begin(db: SqliteFile) -> None:
    with db.transaction(lock=False):
        for statement in _BEGIN:
            db.execute(statement)


def write_some(db: SqliteFile) -> bool:
    """Writes some changes to the file. Returns True once the file's table is in use again."""
    with db.transaction():
        for statement in _WRITE_SOME:
            db.execute(statement)
    db.execute(f"DELETE FROM changed WHERE id IN {_NEXT_IDS}")
    if db.value("SELECT EXISTS (SELECT * FROM changed)"):
        return False
    db.execute_script("DROP TABLE temp.events; DROP TABLE changed")
    return True


def count_unwritten(db: SqliteFile) -> int:
    """Returns how many events exist only in memory."""
    test = "body NOT NULL AND id NOT IN (SELECT id FROM main.events)"
    return int(db.value(f"SELECT count(*) FROM temp.events WHERE {test}"))
