"""Redis as hosts and administrators set it up."""

import re
import socket
import threading
from pathlib import Path

import pytest

import pipeline
from pipeline.broker import server
from pipeline.broker.connection import Broker
from pipeline.broker.overview import get_overview
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.broker.stream.publish import publish
from pipeline.errors import NeedsPersonError, OutageError
from tests.support.proxy import Relay
from tests.support.servers import RedisServer
from tests.support.waiting import spare_port


def connect(url):
    return Broker(RedisSettings(url=url), BrokerSettings())


def test_the_permissions_that_are_checked_are_those_that_the_scripts_use():
    # `rules try` has a Redis of its own.
    paths = [p for p in Path(*pipeline.__path__).rglob("*.lua") if p.stem != "rules_trial"]
    lua = "".join(path.read_text() for path in paths)
    calls = re.findall(r"(?:call\(|call_with\(|command = \{)'([A-Z]+)'(?:, '([A-Z]+)')?", lua)
    used = {f"{a}|{b}".lower() if a in ("XINFO", "XGROUP") else a.lower() for a, b in calls}
    forms = f"{server.NEEDED},{server.NEEDED_FOR_PARTITIONS},{server.WANTED}"
    checked = {form.split()[0] for form in forms.split(",")}
    assert checked - used == {"info", "scan"} and used <= checked


def test_what_the_acl_lacks_is_named_all_at_once(own):
    redis = own(RedisServer())
    broker = connect(redis.url)
    assert server.check_permissions(broker) == []
    redis.client.execute_command("ACL SETUSER default -info -hscan")
    assert "hscan, info" in server.check_permissions(broker)[0]
    assert server.redis_warnings(broker) == []
    redis.client.execute_command("ACL SETUSER default -xack -xinfo|consumers")
    with pytest.raises(NeedsPersonError, match=r"allow xack, xinfo\|consumers, hscan, info;"):
        server.check_permissions(broker)


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ("-time -hset", "hset, time"),
        ("-xdel", "xdel"),
        ("-exists", "exists"),
        ("resetkeys ~logmq ~logmq:dead", "~{logmq}:logmq:*"),
        ("resetkeys ~{logmq}:*", "~logmq, ~logmq:dead"),
    ],
)
def test_what_the_acl_lacks_is_named_once_and_alone(own, rules, named):
    redis = own(RedisServer())
    redis.client.execute_command(f"ACL SETUSER default {rules}")
    with pytest.raises(NeedsPersonError, match=re.escape(f"does not allow {named};")):
        server.check_permissions(connect(redis.url))


def test_an_acl_may_give_the_keys_more_narrowly_than_by_their_prefix(own):
    redis = own(RedisServer())
    redis.client.execute_command("ACL SETUSER default resetkeys ~logmq* ~{logmq}:logmq:[a-z]*")
    assert server.check_permissions(connect(redis.url)) == []


@pytest.mark.parametrize("hidden", [b"maxmemory", b"used_memory", b"aof_", b"total_system"])
def test_info_may_lack_any_field(own, hidden):
    redis = own(RedisServer(durable=True))
    relay = own(Relay(redis.port, lambda data: data.replace(hidden, b"x" * len(hidden))))
    assert server.redis_warnings(connect(f"redis://127.0.0.1:{relay.port}")) == []


def test_info_may_be_renamed_away(own):
    broker = connect(own(RedisServer('rename-command INFO ""')).url)
    assert not server.is_loading(broker) and server.redis_warnings(broker) == []
    assert "info" in server.check_permissions(broker)[0]


def test_a_name_lookup_has_a_deadline(monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: never.wait() and [])
    with pytest.raises(OutageError, match="Timeout"):
        get_overview(connect("redis://localhost"))
    never.set()


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        ("queue", "refuses the login.*sentinel_password"),
        ("queue?sentinel_password=wrong", "refuses the login.*sentinel_password"),
        ("typo?sentinel_password=right", "no sentinel knows the service typo"),
    ],
)
def test_a_sentinel_that_cannot_help_says_why(own, shared_redis, tail, words):
    watch = f"sentinel monitor queue 127.0.0.1 {shared_redis.port} 1"
    sentinel = own(RedisServer(watch, sentinel=True))
    sentinel.client.execute_command("ACL SETUSER default resetpass >right")
    hosts = f"redis+sentinel://127.0.0.1:{sentinel.port},127.0.0.1:{spare_port()}"
    assert get_overview(connect(f"{hosts}/queue?sentinel_password=right")).format == "1"
    with pytest.raises(NeedsPersonError, match=words):
        get_overview(connect(f"{hosts}/{tail}"))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"sentinel": True}, r"redis\+sentinel://"), ({}, "point redis.url at the primary")],
)
def test_a_server_of_the_wrong_kind_is_named(own, options, remedy):
    server = own(
        RedisServer(*[] if options else [f"replicaof 127.0.0.1 {spare_port()}"], **options)
    )
    with pytest.raises(NeedsPersonError, match=remedy):
        publish(Broker(RedisSettings(url=server.url), BrokerSettings()), [b"{}"])
