CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- 0: ready to send. -1: out of tries, to be dead-lettered. Else the Unix time of the next try.
    due REAL NOT NULL,
    tries INTEGER NOT NULL,
    reply TEXT NOT NULL,
    key TEXT NOT NULL,
    kind INTEGER NOT NULL,
    subject TEXT NOT NULL,
    event_id TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX by_turn ON events (due, tries);
