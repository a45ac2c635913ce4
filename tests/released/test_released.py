import json
import shutil
import time
from pathlib import Path

import psycopg
import pytest

from tests.released.write import ALERTS, sinks
from tests.support.entries import make
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/dump.rdb"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def saved_by(release):
    return list(map(json.loads, (release / "logs.ndjson").read_bytes().splitlines()))


def load_redis(own, release):
    redis = own(RedisServer())
    redis.kill()
    shutil.copy(release / "dump.rdb", redis.folder)
    redis.start()
    # A streak is forgotten after 30 days, and the files are older than that.
    for name, text in redis.client.hgetall("{logmq}:logmq:health").items():
        last_success, _, rest = text.split(b" ", 2)
        redis.client.hset(
            "{logmq}:logmq:health", name, b"%b %d %b" % (last_success, time.time(), rest)
        )
    return redis


def test_every_release_is_here():
    assert [release.name for release in RELEASES] == ["614a3e9", "a261fa4"]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_its_rows_are_read_and_their_copies_caught(release, store, request, redis, new_service):
    service = new_service()
    saved = saved_by(release)
    if store == "sqlite":
        (service.folder / "state").mkdir()
        shutil.copy(release / "logs.sqlite", service.folder / "state")
    else:
        service.set(store={"url": request.getfixturevalue("postgres").new_database()})
        with psycopg.connect(service.table["store"]["url"]) as db:
            db.execute((release / "postgres.sql").read_text())

    def rows(*words):
        return [{key: row[key] for key in saved[0]} for row in service.json("logs", *words)]

    assert rows() == saved
    redis.publish([*saved, make("new", time="2001-01-01T00:00:00Z")])
    service.command("run", "--drain")
    assert rows()[:-1] == saved
    assert [row["attempt"]["id"] for row in rows("--tenant", "東京")] == ["disables", "first"]
    assert sum(row["attempts"] for row in service.json("stats", "--by", "code")) == len(saved) + 1
    assert service.json("tenants", "erase", "東京", "--yes")[0]["rows"] == 2


def test_what_it_left_unsent_is_sent_with_the_same_bytes(
    release, own, new_sink, new_service, tmp_path
):
    redis = load_redis(own, release)
    waiting = new_sink()
    buffered = new_sink()
    service = new_service(
        *sinks(tmp_path, waiting, buffered), redis={"url": redis.url}, alerts=ALERTS
    )
    (service.folder / "state/buffers").mkdir(parents=True)
    shutil.copy(release / "buffered.sqlite", service.folder / "state/buffers")
    dead_letters = service.json("dlq", "list")
    assert sorted(
        (str(row["attempt_id"]), str(row["sink"]), row["sinks"]) for row in dead_letters
    ) == [
        ("None", "None", []),
        ("dead", "None", ["waiting"]),
        ("dead", "buffered", ["buffered"]),
        ("dead", "buffered", ["buffered"]),
    ]
    service.command("dlq", "replay", *(row["id"] for row in dead_letters if row["attempt_id"]))
    service.command("run", "--drain")

    (unread,) = (tmp_path / "events.ndjson").read_bytes().splitlines()
    expected = sorted([*(release / "events.ndjson").read_bytes().splitlines(), unread])
    assert len({json.loads(line)["topic"] for line in expected}) == 6
    for sink in (waiting, buffered):
        assert sorted(post.body for post in sink.taken) == expected


def test_its_streaks_and_disabled_destinations_carry_on(release, own, new_service):
    redis = load_redis(own, release)
    service = new_service(redis={"url": redis.url}, alerts=ALERTS)
    rows = service.json("destinations", "list")
    assert [(row["destination_id"], row["failures"], bool(row["disabled_at"])) for row in rows] == [
        ("off", 2, True),
        ("failing", 1, False),
        ("back", 0, False),
    ]
    # 0.1.0 kept no list of alerts, which is all that shows who disabled a destination.
    has_history = release.name != "614a3e9"
    assert rows[0]["disabled_by"] == ("logmq" if has_history else "unknown")
    story = service.json("destinations", "history", rows[0]["tenant_id"], "off")
    assert {row["sinks"] for row in story} == ({None} if has_history else set())
    service.start()
    redis.publish([make("next", to="failing", time=None)])
    eventually(lambda: len([a for a in service.logged("alert") if a["attempt_id"] == "next"]) == 2)
    assert service.streaks() == {"off": 2, "failing": 2}
