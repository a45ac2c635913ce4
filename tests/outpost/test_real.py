"""logmq beside the real Outpost's `api` and `delivery`, seen through Outpost's own API."""

import itertools
import json
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.clickhouse import ClickHouseServer
from tests.support.entries import to_bytes
from tests.support.manual import examples
from tests.support.outpost import published
from tests.support.pubsub import PubSubServer
from tests.support.queues import RabbitServer
from tests.support.real_outpost import Installation, outpost_servers
from tests.support.servers import PostgresServer
from tests.support.service import LOGMQ, http
from tests.support.sink import HttpSink
from tests.support.waiting import eventually, spare_port

PAYLOAD = {"z": 2**63 + 1, "a": [0.1, None, {"<b>": "é\u2028\0"}], "empty": {}}
SETUPS = {
    "postgres-rabbitmq": (PostgresServer, RabbitServer),
    "clickhouse-rabbitmq": (ClickHouseServer, RabbitServer),
    "clickhouse-pubsub": (ClickHouseServer, PubSubServer),
}
STREAK = "alert.destination.consecutive_failure"
DISABLED = "alert.destination.disabled"


@pytest.fixture(scope="module", params=SETUPS)
def servers(request):
    with outpost_servers(*SETUPS[request.param]) as running:
        yield running


@pytest.fixture
def install(servers, own):
    def install(**variables):
        outpost = own(Installation(*servers, **variables))
        outpost.start("api")
        outpost.start("delivery", DELIVERY_MAX_CONCURRENCY=8)
        outpost.api("PUT", "/tenants/acme")
        return outpost

    return install


def add_destination(outpost, name, answer, topics=("*",)):
    """With `answer` None, nothing listens there."""
    endpoint = answer and outpost.own(HttpSink(answer))
    url = endpoint.url if endpoint else f"http://127.0.0.1:{spare_port()}/"
    body = {"id": name, "type": "webhook", "topics": topics, "config": {"url": url}}
    outpost.api(
        "POST", "/tenants/acme/destinations", body | {"filter": {"data": {"z": {"$exist": True}}}}
    )
    return endpoint


def publish(outpost, name, **fields):
    event = {"id": str(name), "tenant_id": "acme", "topic": "order.paid", "data": PAYLOAD}
    return outpost.api("POST", "/publish", event | {"eligible_for_retry": False} | fields)


def attempts(outpost, query=""):
    return outpost.api("GET", f"/attempts?tenant_id=acme&{query}")["models"]


def operator_events(sink):
    return {"OPERATOR_EVENTS_HTTP_URL": sink.url, "OPERATOR_EVENTS_TOPICS": "*"}


@pytest.mark.parametrize("deployment", ["", "blue"])
def test_the_same_messages_give_the_same_rows_and_events(install, new_sink, deployment):
    sink = new_sink()
    outpost = install(
        **operator_events(sink), LOG_BATCH_THRESHOLD_SECONDS=0, DEPLOYMENT_ID=deployment
    )
    for name, answer in (("up", 200), ("down", 500), ("gone", None)):
        add_destination(outpost, name, answer)
    publish(outpost, "plain")
    publish(
        outpost,
        "odd\t" + "é" * 300,
        metadata={"k": "<v>"},
        time="2020-01-01T07:00:00.9999999+07:00",
    )
    # Pub/Sub's fake refuses a request of more than 4 MiB.
    size = 1_000_000 if outpost.is_on_pubsub else 5_000_000
    publish(outpost, "large", destination_id="up", data={"z": "x" * size})
    eventually(lambda: outpost.queue.waiting() == 7)
    reply = rb'{"z":[1.0,1e21,1e-7,123456789012345678,0.000001],"a":"<\u00e9\ud83d\u0000\b\u007f"}'
    made_up = [
        to_bytes(published("a", "uncertain", response_data="@")).replace(b'"@"', reply),
        published("retry", attempt_number=2, manual=True, code=None, response_data=None),
        published("zero", tenant="", attempt_number=0, time="1969-12-31T23:59:59.9999999Z"),
    ]
    messages = [*outpost.queue.take(), *made_up]

    def outcome(start):
        outpost.empty_tables()
        outpost.redis.client.delete("-", *outpost.redis.client.keys("*logmq:processed:*"))
        sink.taken.clear()
        outpost.queue.publish(messages)
        process = start()
        eventually(lambda: len(sink.taken) == len(messages))
        process.terminate()
        process.wait()
        rows = [outpost.rows("events"), outpost.rows("attempts")]
        real = [e for e in sink.events() if e["data"]["attempt"]["destination_id"] != "des"]
        return rows, {e["data"]["attempt"]["id"]: e | {"id": "", "time": ""} for e in real}

    theirs = outcome(lambda: outpost.start("log"))
    ours = outcome(lambda: outpost.logmq().start().process)
    assert [len(rows) for rows in ours[0]] == [5, 10] and len(ours[1]) == 7
    assert ours == theirs


def test_rows_list_and_filter_and_retries_are_made_from_them(install):
    # Outpost numbers a retry from the last saved row, so that must have time to be saved.
    outpost = install(RETRY_SCHEDULE="4,4", RETRY_VISIBILITY_TIMEOUT_SECONDS=1)
    outpost.logmq().start()
    add_destination(outpost, "up", 200)
    flaky = add_destination(outpost, "flaky", 500, ["order.paid"])
    publish(outpost, "paid", eligible_for_retry=True, metadata={"trace": "t1"})
    publish(outpost, "sent", topic="order.sent")
    eventually(lambda: len(attempts(outpost, "destination_id=flaky")) == 3)
    flaky.answer = 200
    outpost.api("POST", "/retry", {"event_id": "paid", "destination_id": "flaky"})
    eventually(lambda: len(attempts(outpost)) == 6)

    assert [json.loads(post.body) for post in flaky.posts] == [PAYLOAD] * 4
    assert len({post.body for post in flaky.posts}) == 1
    found = attempts(outpost, "destination_id=flaky&include=event.data&include=response_data")
    assert [(a["attempt_number"], a["manual"], a["code"]) for a in found] == [
        (4, True, "200"),
        (3, False, "500"),
        (2, False, "500"),
        (1, False, "500"),
    ]
    assert found[0]["event"]["data"] == PAYLOAD and found[1]["response_data"]["status"] == 500
    assert len(attempts(outpost, "status=failed")) == 3 == len(attempts(outpost, "status=success"))
    assert (
        len(attempts(outpost, "event_id=sent")) == 1 == len(attempts(outpost, "topic=order.sent"))
    )
    events = outpost.api("GET", "/events?tenant_id=acme&destination_id=flaky")["models"]
    assert [(e["id"], e["metadata"]) for e in events] == [("paid", {"trace": "t1"})]
    assert outpost.api("GET", "/events/sent")["data"] == PAYLOAD


def test_a_dead_endpoint_is_disabled_and_enabling_it_starts_afresh(install, new_sink):
    sink = new_sink()
    path = "/tenants/acme/destinations/dead"
    rules = {"ALERT_CONSECUTIVE_FAILURE_COUNT": 3, "ALERT_AUTO_DISABLE_DESTINATION": "true"}
    outpost = install(**operator_events(sink), **rules)
    outpost.logmq().start()
    dead = add_destination(outpost, "dead", 500)
    up = add_destination(outpost, "up", 200)
    before = outpost.api("GET", path)

    def fail(*names):
        for name in names:
            seen = len(sink.events("attempt."))
            publish(outpost, name)
            eventually(lambda seen=seen: len(sink.events("attempt.")) == seen + 2)

    fail(1, 2, 3)
    after = outpost.api("GET", path)
    assert after["disabled_at"] and after | {"disabled_at": None} == before
    assert publish(outpost, 4)["destination_ids"] == ["up"]
    eventually(lambda: len(up.posts) == 4 == len(sink.events("attempt.success")))
    assert len(dead.posts) == 3

    outpost.api("PUT", f"{path}/enable")
    fail(5, 6)
    assert not outpost.api("GET", path)["disabled_at"]
    fail(7)
    assert outpost.api("GET", path)["disabled_at"]
    eventually(lambda: len(sink.events(DISABLED)) == 2)


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_swapping_under_load_and_back_loses_no_row_and_repeats_no_alert(install, new_sink, how):
    sink = new_sink()
    stop = threading.Event()
    rules = {"ALERT_CONSECUTIVE_FAILURE_COUNT": 400, "LOG_BATCH_THRESHOLD_SECONDS": 0}
    outpost = install(**operator_events(sink), **rules)
    endpoints = [add_destination(outpost, "up", 200), add_destination(outpost, "down", 500)]
    sent = []

    def keep_publishing():
        while not stop.wait(0.005):
            sent.append(publish(outpost, len(sent)))

    def thresholds():
        found = [event["data"]["consecutive_failures"] for event in sink.events(STREAK)]
        return Counter((streak["threshold"], streak["current"]) for streak in found)

    theirs = outpost.start("log")
    ours = outpost.logmq()
    (publisher := threading.Thread(target=keep_publishing)).start()
    try:
        eventually(lambda: thresholds() and len(sink.events("attempt.failed")) > 210)
        getattr(theirs, how)()
        theirs.wait()
        ours.start()
        eventually(lambda: len(sink.events("attempt.failed")) > 450 and len(thresholds()) >= 4)
        ours.stop()
        assert thresholds() == dict.fromkeys([(50, 200), (70, 280), (90, 360), (100, 400)], 1)
        outpost.start("log")
        time.sleep(0.5)
    finally:
        stop.set()
        publisher.join()
    eventually(lambda: outpost.count() == 2 * len(sent) == sum(len(e.posts) for e in endpoints))
    eventually(lambda: len(set(sink.attempts())) == 2 * len(sent))
    assert outpost.count("events") == len(sent) and outpost.queue.dead.waiting() == 0


@pytest.mark.parametrize("servers", ["postgres-rabbitmq"], indirect=True)
def test_the_senders_outage_is_one_incident_and_the_runbook_retries_what_it_cost(install, new_sink):
    rules = {"ALERT_CONSECUTIVE_FAILURE_COUNT": 5, "ALERT_AUTO_DISABLE_DESTINATION": "true"}
    outpost = install(**rules, RETRY_SCHEDULE="3", RETRY_VISIBILITY_TIMEOUT_SECONDS=1)
    chat = new_sink(200)
    pager = new_sink(202)
    sinks = [
        http(chat, "chat", format="slack"),
        http(pager, format="pagerduty", routing_key="k" * 32),
    ]
    service = outpost.logmq(sinks=sinks).start()
    network = new_sink(200)
    tenants = [f"t{n}" for n in range(500)]
    for tenant in tenants:
        outpost.api("PUT", f"/tenants/{tenant}")
        webhook = {
            "id": f"d{tenant}",
            "type": "webhook",
            "topics": ["*"],
            "config": {"url": network.url},
        }
        outpost.api("POST", f"/tenants/{tenant}/destinations", webhook)
    numbers = itertools.count()

    def send(to, tries=1):
        """Publishes an event for each tenant, and waits until logmq has judged all its attempts."""
        total = outpost.count() + tries * len(to)
        for tenant in to:
            number = next(numbers)
            publish(
                outpost, number, tenant_id=tenant, data={"n": number}, eligible_for_retry=tries > 1
            )
        eventually(lambda: service.report().total("entries_judged") == total, 120)

    def disabled():
        return [
            t
            for t in tenants
            if outpost.api("GET", f"/tenants/{t}/destinations/d{t}")["disabled_at"]
        ]

    send(tenants)
    network.answer = 503
    send(tenants * 3, tries=2)
    network.answer = 200
    send(tenants)

    eventually(lambda: service.json("status")[0]["pending"] == 0, 120)
    pages = [json.loads(post.body) for post in pager.taken]
    assert [page["event_action"] for page in pages] == ["trigger", "resolve"]
    assert pages[0]["dedup_key"] == pages[1]["dedup_key"]
    assert disabled() == [] and len(chat.posts) <= 10

    (script,) = (text for text in examples("runbook.md", "sh") if "/retry" in text)
    env = service.env | {"PATH": f"{Path(LOGMQ[0]).parent}:{service.env['PATH']}"}
    env |= {"OUTPOST_URL": outpost.url, "API_KEY": "key", "no_proxy": "*"}
    script = script.replace("sudo ", "").replace("retry_limit=10", "retry_limit=1")
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, check=True)
    sent = next(numbers)
    eventually(lambda: len({post.body for post in network.taken}) == sent, 120)
    assert len(network.taken) == sent
