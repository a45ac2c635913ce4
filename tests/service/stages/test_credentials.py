"""logmq writes no credential to Redis, whichever way an entry comes or ends."""

import socket

import requests

from tests.support.entries import CREDENTIAL, make, ndjson, to_bytes
from tests.support.service import http
from tests.support.waiting import eventually, spare_port

SECRET = CREDENTIAL.encode()


def written(redis):
    return b"".join(path.read_bytes() for path in redis.folder.glob("appendonlydir/*"))


def test_no_way_in_writes_one(redis, rabbit, new_sink, new_service):
    sink = new_sink()
    queue = rabbit.new_queue()
    tcp = spare_port()
    port = spare_port()
    intake = {"tcp": f"127.0.0.1:{tcp}", "http": f"127.0.0.1:{port}"}
    service = new_service(http(sink), source=queue.source, intake=intake).start()
    service.command("publish", "-", stdin=ndjson([make(1)]))
    queue.publish([make(2), make(3, "bounced"), to_bytes([make(4)])])
    with requests.Session() as session:
        session.trust_env = False
        assert session.post(f"http://127.0.0.1:{port}/entries", ndjson([make(5)])).ok
    with socket.create_connection(("127.0.0.1", tcp)) as connection:
        connection.sendall(ndjson([make(6), make(7, "bounced")]))
    eventually(lambda: len(sink.taken) == 4 and len(redis.dead_reasons()) == 3)
    assert all(b"e-%d" % n in written(redis) for n in range(1, 8)) and SECRET not in written(redis)


def test_no_dead_letter_or_replay_has_one(redis, new_sink, new_service):
    sink = new_sink(422)
    service = new_service(http(sink), broker={"max_deliveries": 2, "max_entry_bytes": 2000})
    redis.publish([make(1, data=2**70), make(2, "bounced"), make(3, data="x" * 2000)])
    redis.client.xadd("logmq", {"entry": to_bytes(make(4))})
    service.command("run", "--drain")
    dead_letters = str(redis.client.xrange("logmq:dead"))
    assert all(f"e-{n}" in dead_letters for n in range(1, 5)) and CREDENTIAL not in dead_letters

    old = {"body": to_bytes(make(5)), "reason": "old", "key": "", "replay": '{"group":"logmq"}'}
    redis.client.xadd("logmq:dead", old)
    service.command("dlq", "replay", "--all")
    assert redis.length() == 5 and CREDENTIAL not in str(redis.client.xrange("logmq"))
    sink.answer = 200
    service.command("run", "--drain")
    assert sink.posts[0].body in [post.body for post in sink.taken] and "5" in sink.attempts()
