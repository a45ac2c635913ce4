"""The history of alerts, enablings and disablings, and who disabled what."""

import pytest

from pipeline.alerts.settings import AlertSettings
from pipeline.broker.health import history
from pipeline.broker.health.destinations import Destinations
from pipeline.entry.times import message_ms
from pipeline.erasure.tenant_data import TenantData
from pipeline.errors import LostWritesError
from pipeline.flow.fanin import Settlement
from pipeline.flow.work import Told
from tests.support.broker import judge, settle
from tests.support.entries import make

AT_ONCE = {"consecutive_failures": 1, "auto_disable": True}
EVERYTHING = history.Filter()


def story(broker, to="des"):
    rows = [row for _, row in history.of_destination(broker, "acme", to)]
    return [(row.what.rpartition(".")[2], row.by, row.sinks) for row in reversed(rows)]


def test_it_has_every_step_in_order_and_each_sink_once(join):
    broker = join()
    judge(broker, [make(1), make(2, to="des2"), make(3, "success", ms=1)], **AT_ONCE)
    Destinations(broker, AlertSettings()).set_enabled("acme", "des", enable=False, by="api")
    *_, (_, first) = history.alerts(broker, EVERYTHING)
    settle(broker, Settlement(told=[*(Told(first.id, sink) for sink in "bab"), Told("x_2", "a")]))
    assert story(broker) == [
        ("consecutive_failure", "logmq", ["a", "b"]),
        ("disabled", "logmq", []),
        ("enabled", "logmq", []),
        ("recovered", "logmq", []),
        ("disabled", "api", []),
    ]
    assert len(list(history.alerts(broker, EVERYTHING))) == 5


def test_alerts_are_found_by_topic_and_time_across_pages(join):
    broker = join()
    judge(broker, [make(n, to=f"d*{n}") for n in range(1500)], **AT_ONCE)
    found = list(history.alerts(broker, EVERYTHING, ["alert.destination.disabled"]))
    assert [int(alert.attempt_id) for _, alert in found] == list(range(1499, -1, -1))
    ms = message_ms(found[700][0])
    parts = (history.Filter(since_ms=ms), history.Filter(until_ms=ms))
    assert [a for part in parts for a in history.alerts(broker, part)] == list(
        history.alerts(broker, EVERYTHING)
    )
    assert len(list(history.alerts(broker, history.Filter(destination_id="d*1")))) == 2


def test_it_keeps_only_the_latest_and_forgets_who_was_told_of_the_rest(join, shared_redis):
    broker = join()
    client = shared_redis.client
    judge(broker, [make("oldest")], consecutive_failures=1)
    add = "redis.call('XADD', KEYS[1], '*', 'event', n .. '_2', 'subject', 'a\\tb\\tc')"
    fill = f"for n = 1, 99999 do {add} end"
    client.eval(fill, 1, f"{broker.prefix}alerts")
    judge(broker, [make("newest", to="other")], consecutive_failures=1)
    assert (
        client.xlen(f"{broker.prefix}alerts") == 100_000
        and client.hlen(f"{broker.prefix}told") == 1
    )
    assert (len(story(broker)), len(story(broker, "other"))) == (0, 1)


def test_an_erased_tenant_leaves_nothing_in_it(join, shared_redis):
    broker = join()
    judge(broker, [make(1), make(2, "success", ms=1), make(3, tenant="other")], **AT_ONCE)
    assert TenantData(broker, "acme").erase_alerts() == 3
    assert (
        shared_redis.client.xlen(f"{broker.prefix}alerts")
        == 2
        == shared_redis.client.hlen(f"{broker.prefix}told")
    )


def test_enable_all_spares_what_a_person_disabled_even_after_the_listing(join):
    broker = join()
    destinations = Destinations(broker, AlertSettings())
    judge(broker, [make(name, to=name) for name in "abc"], **AT_ONCE)
    destinations.set_enabled("acme", "a", enable=False)
    listed = destinations.disabled_by_logmq(None, 0)
    assert [d.destination_id for d in listed] == ["b", "c"]
    assert destinations.disabled_by_logmq(None, listed[1].disabled_ms + 1) == []
    destinations.set_enabled("acme", "b", enable=False, by="api")
    assert [d.destination_id for d in destinations.enable_all(listed)] == ["c"]
    assert {d.destination_id: d.disabled_by for d in destinations.scan()} == {
        "a": "cli",
        "b": "api",
        "c": None,
    }


def test_a_disabling_without_a_name_is_logmqs_only_if_its_alert_shows_that(join, shared_redis):
    broker = join()
    destinations = Destinations(broker, AlertSettings())
    judge(broker, [make(1)], **AT_ONCE)
    destinations.set_enabled("acme", "paused", enable=False)
    shared_redis.client.delete(f"{broker.prefix}disabled_by", f"{broker.prefix}told")
    assert {d.destination_id: d.disabled_by for d in destinations.scan()} == {
        "des": "logmq",
        "paused": "unknown",
    }
    assert story(broker)[0] == ("consecutive_failure", "logmq", None)
    assert len(list(destinations.enable_all(destinations.disabled_by_logmq(None, 0)))) == 1


def test_a_lost_note_of_who_was_told_is_noticed_before_the_ack(join, shared_redis):
    broker = join()
    judge(broker, [make(1)], **AT_ONCE)
    key = f"{broker.prefix}writes:n1"
    before = shared_redis.client.hgetall(key)
    history.NoteTold([Told("any_2", "chat")]).run(broker)
    shared_redis.client.hset(key, mapping=before)
    with pytest.raises(LostWritesError):
        history.NoteTold([Told("any_2", "mail")]).run(broker)
