"""The manual's examples, run as they are written."""

import contextlib
import sqlite3
import subprocess

import psycopg

from tests.support.entries import make, ndjson, successes, to_bytes
from tests.support.manual import examples
from tests.support.programs import need
from tests.support.waiting import eventually

ODD = [
    rb"\u0000\u0000",
    rb"cut \uD83D",
    rb"\udc00\ud83d",
    rb"\ud83d\ude00",
    rb"\\u0000",
    rb"\\\u0000",
]


def odd_entries():
    entries = [to_bytes(make(n, code=f"50{n % 2}", reply="@")) for n in range(len(ODD))]
    return [entry.replace(b"@", text) for entry, text in zip(entries, ODD, strict=True)]


def test_the_query_for_sqlite(redis, new_service):
    service = new_service()
    redis.publish([*odd_entries(), make("fine", "success")])
    service.command("run", "--drain")
    with contextlib.closing(sqlite3.connect(service.folder / "state/logs.sqlite")) as db:
        assert db.execute(examples("storage.md", "sql")[0]).fetchall() == [("500", 3), ("501", 3)]


def test_the_query_for_postgresql(redis, postgres, new_service):
    url = postgres.new_database()
    redis.publish([*odd_entries(), make("fine", "success")])
    new_service(store={"url": url}).command("run", "--drain")
    function, query = examples("storage.md", "sql")[1].split("\n\n")
    with psycopg.connect(url) as db:
        db.execute(function)
        assert db.execute(query).fetchall() == [("500", 3), ("501", 3)]
        replies = db.execute(
            "SELECT logmq_json(attempt) ->> 'reply' FROM logmq_entries ORDER BY id"
        )
        expected = ["\ufffd" * 2, "cut \ufffd", "\ufffd" * 2, "😀", "\\u0000", "\\\ufffd", None]
        assert [reply for (reply,) in replies] == expected


def test_a_backup_is_restored(new_service, tmp_path):
    need("sqlite3")
    service = new_service(redis={}).start()

    def run(number):
        script = examples("storage.md", "sh")[number]
        script = script.replace("/var/lib/logmq", str(service.folder / "state"))
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    def publish(entries, total):
        service.command("publish", "-", stdin=ndjson(entries))
        eventually(lambda: service.saved() == total and not service.json("status")[0]["pending"])

    publish([*successes(5), make("x")], 6)
    service.command("destinations", "disable", "acme", "des")
    before = service.json("destinations", "list")
    run(0)
    service.command("destinations", "enable", "acme", "des")
    publish(successes(5, start=5), 11)
    service.stop()
    run(1)
    service.start()
    assert (service.saved(), service.json("destinations", "list")) == (6, before)


def test_a_sender_checks_for_disabled(redis, new_service):
    service = new_service()
    names = {}
    exec(examples("events.md", "python")[0], names)
    service.command("destinations", "disable", "acme", "des")
    assert names["is_disabled"](redis.client, "acme", "des")
    assert service.json("destinations", "list")[0]["disabled_at"]
    service.command("destinations", "enable", "acme", "des")
    assert not names["is_disabled"](redis.client, "acme", "des")
    assert "no destination" in service.command("destinations", "enable", "acme", "typo", code=1)


def test_the_query_for_clickhouse(redis, clickhouse, new_service):
    url = clickhouse.new_database()
    redis.publish([*odd_entries(), make("fine", "success")])
    new_service(store={"url": url}).command("run", "--drain")
    assert clickhouse.run(examples("clickhouse.md", "sql")[-1], url) == [("500", 3), ("501", 3)]
