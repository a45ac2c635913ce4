"""`--outpost`, on what Outpost's other services would have set up."""

import hmac
import json
import re

import pytest
import requests

from tests.support.cluster import RedisCluster
from tests.support.entries import CREDENTIAL
from tests.support.outpost import DestinationKeys, make_tables, published, run_sql
from tests.support.service import Service
from tests.support.waiting import eventually, spare_port


@pytest.fixture
def queue(rabbit):
    return rabbit.new_queue()


@pytest.fixture
def service(own, tmp_path, postgres, redis, queue):
    service = own(Service(tmp_path, outpost={"health": f"127.0.0.1:{spare_port()}"}))
    service.env |= {"POSTGRES_URL": make_tables(postgres), "REDIS_PORT": str(redis.port)}
    service.env |= {"RABBITMQ_SERVER_URL": queue.server.url, "RABBITMQ_LOG_QUEUE": queue.name}
    return service


@pytest.fixture(params=[1, 4], ids="{} partitions".format)
def _any_partitions(request, service):
    service.set(broker={"partitions": request.param})


@pytest.mark.usefixtures("_any_partitions")
def test_it_saves_disables_and_signs_as_outpost_does(service, queue, redis, new_sink):
    keys = DestinationKeys(redis.client, prefix="blue:").create()
    seen = {}
    sink = new_sink(lambda post: seen.update({post.events[0]["topic"]: keys.is_disabled}) or 200)
    service.env |= {"DEPLOYMENT_ID": "blue", "OPERATOR_EVENTS_TOPICS": "*"}
    service.env |= {
        "OPERATOR_EVENTS_HTTP_URL": sink.url,
        "OPERATOR_EVENTS_HTTP_SIGNING_SECRET": "s",
    }
    service.env |= {"ALERT_CONSECUTIVE_FAILURE_COUNT": "1", "ALERT_AUTO_DISABLE_DESTINATION": "1"}
    odd = published("x" * 300, "pending", event="a\nb", data="x" * 5_000_000)
    queue.publish([published("b", "success", ms=-1), odd])
    service.command("run", "--outpost", "--drain")

    assert len(seen) == 4 and seen["alert.destination.disabled"]
    for post in sink.taken:
        (event,) = post.events
        digest = hmac.digest(b"s", post.body, "sha256").hex()
        assert post.headers["x-outpost-signature"] == f"v0={digest}"
        is_disabled = bool(event["data"]["destination"]["disabled_at"])
        assert is_disabled == (event["topic"] != "attempt.success")
        assert event["deployment_id"] == "blue" and CREDENTIAL.encode() not in post.body
    assert len(run_sql(service.env["POSTGRES_URL"], "SELECT 1 FROM attempts")) == 2
    tags = (b"{logmq-blue}", *(b"{logmq-blue.%d}" % number for number in range(4)))
    assert all(key.startswith((b"blue:", b"logmq-blue", *tags)) for key in redis.client.keys("*"))
    (row,) = service.json("--outpost", "logs", "--status", "failed")
    assert row["event"]["id"] == "a\nb" and service.json("trace", "b", "--outpost")[0]["saved"]
    service.command("destinations", "enable", "acme", "des", "--outpost")
    assert not keys.is_disabled


def test_the_console_shows_and_changes_outposts_records(service, queue, redis):
    keys = DestinationKeys(redis.client).create()
    url = f"http://127.0.0.1:{spare_port()}"
    service.set(api={"listen": url.removeprefix("http://"), "token": "t"})
    service.env |= {"ALERT_CONSECUTIVE_FAILURE_COUNT": "1", "ALERT_AUTO_DISABLE_DESTINATION": "1"}
    service.start(flags=["--outpost"])
    queue.publish([published("att-1", ms=86_000_000, data={"order": "A-17"})])
    eventually(lambda: keys.is_disabled)
    ids = {"tenant": "acme", "destination": "des"}
    with requests.Session() as browser:
        overview = browser.post(f"{url}/login", {"token": "t"}, timeout=60).text
        assert (
            "1 destination is disabled" in overview
            and 'class="problem" role="alert">' not in overview
        )
        assert "A-17" in browser.get(f"{url}/search?q=att-1", timeout=60).text
        page = browser.get(f"{url}/destination", params=ids, timeout=60).text
        assert "Disabled by logmq" in page and "att-1" in page
        key = re.search(r'name="form_key" value="(\w+)"', page)[1]
        assert browser.post(f"{url}/destination/enable", ids | {"form_key": key}, timeout=60).ok
    assert not keys.is_disabled


@pytest.mark.usefixtures("_any_partitions")
def test_outposts_records_follow_a_widespread_failure_and_enable_all(service, queue, redis):
    keys = {f"t{n}": DestinationKeys(redis.client, f"t{n}").create() for n in range(14)}
    service.env |= {"ALERT_CONSECUTIVE_FAILURE_COUNT": "2", "ALERT_AUTO_DISABLE_DESTINATION": "1"}

    def feed(status, tenants, ms):
        queue.publish(published(f"{t}-{ms}", status, tenant=t, ms=ms) for t in tenants)
        service.command("run", "--outpost", "--drain")
        return [tenant for tenant, its in keys.items() if its.is_disabled]

    feed("failed", ["t1", "t2", "t3"], -3_600_000)
    feed("success", ["t0", *list(keys)[4:]], 0)
    feed("failed", ["t0"], 1)
    assert feed("failed", ["t0", "t1", "t2", "t3"], 2) == ["t0", "t1", "t2", "t3"]
    assert feed("failed", list(keys)[4:], 3) == ["t1", "t2", "t3"]

    keys["t2"].set_disabled_at("12345")  # Its tenant has enabled it, and disabled it again.
    rows = service.json("--outpost", "destinations", "list")
    assert [row["disabled_by"] for row in rows[:4]] == ["logmq", "outpost", "logmq", None]
    enabled = service.json("--outpost", "destinations", "enable", "--all")
    assert [row["tenant_id"] for row in enabled] == ["t1", "t3"]
    assert [tenant for tenant, its in keys.items() if its.is_disabled] == ["t2"]


@pytest.mark.usefixtures("_any_partitions")
def test_on_a_cluster_it_disables_on_every_server_before_the_event(service, queue, own, new_sink):
    cluster = own(RedisCluster())
    tenants = ["a", "b", "c"]
    seen = {}
    keys = {t: DestinationKeys(cluster.owner(t).client, t).create() for t in tenants}
    assert len({cluster.owner(tenant) for tenant in tenants}) == 3
    cluster.owner(keys["b"].streak).client.sadd(keys["b"].streak, "earlier")

    def note(post):
        tenant = post.events[0]["tenant_id"]
        seen[tenant] = keys[tenant].is_disabled
        return 200

    service.env |= {"REDIS_PORT": str(cluster.servers[0].port), "REDIS_CLUSTER_ENABLED": "true"}
    service.env |= {"OPERATOR_EVENTS_TOPICS": "alert.destination.disabled", "REDIS_DATABASE": "3"}
    service.env |= {"OPERATOR_EVENTS_HTTP_URL": new_sink(note).url}
    service.env |= {"ALERT_CONSECUTIVE_FAILURE_COUNT": "2", "ALERT_AUTO_DISABLE_DESTINATION": "1"}
    failing = ["a", "a", "b", "c", "c"]
    queue.publish([published(n, tenant=tenant, ms=n) for n, tenant in enumerate(failing)])
    with cluster.moving(keys["c"].streak):  # Another's slot holds nothing up.
        service.command("run", "--outpost", "--drain")
    assert seen == dict.fromkeys(tenants, True)
    service.command("destinations", "enable", "c", "des", "--outpost")
    assert not keys["c"].is_disabled


def test_its_health_route_outlasts_an_outage_and_serves_nothing_else(service, redis):
    service.env["LOGMQ_OUTPOST__ENABLED"] = "true"
    service.start()
    redis.kill()
    eventually(lambda: service.report().outages)
    with requests.Session() as session:
        session.trust_env = False
        base = f"http://{service.table['outpost']['health']}"
        body = session.get(f"{base}/api/v1/healthz").json()
        assert body["status"] == body["workers"]["logmq-consumer"]["status"] == "healthy"
        assert session.get(f"{base}/metrics").status_code == 404


@pytest.mark.parametrize(
    ("variable", "right", "wrong"),
    [
        ("POSTGRES_URL", "pass-0451", "hunter2"),
        ("RABBITMQ_SERVER_URL", "pass-0451", "hunter2"),
        ("RABBITMQ_LOG_QUEUE", "q", "typo"),
        ("REDIS_PASSWORD", "", "hunter2"),
    ],
)
def test_a_wrong_variable_is_named_before_any_message_is_taken(
    service, queue, variable, right, wrong
):
    queue.publish([published("a")])
    service.env[variable] = service.env.get(variable, "").replace(right, wrong)
    said = service.command("run", "--outpost", code=69)
    assert variable in said and said.count("\n") == 1 and "hunter2" not in said
    assert queue.waiting() == 1


def test_an_acl_that_lacks_outposts_keys_is_named(service, redis):
    redis.client.execute_command("ACL SETUSER u on >p ~logmq* ~{logmq}* +@all")
    service.env |= {"REDIS_USERNAME": "u", "REDIS_PASSWORD": "p"}
    assert "srandmember" in service.command("run", "--outpost", code=69)


def test_check_says_where_each_value_came_from(service):
    assert "  RABBITMQ_LOG_QUEUE\n" in service.command("check", "--outpost")
    (found,) = service.json("check", "--outpost")
    assert found["origins"]["alerts.retry_limit"] == "the default of MAX_RETRY_LIMIT"
    assert "pass-0451" not in json.dumps(found)


def test_sqs_is_found_by_name_and_events_go_to_rabbitmq(service, queue, sqs):
    source = sqs.new_queue()
    aws = {key.upper(): value for key, value in sqs.KEYS.items()}
    aws |= {"ENDPOINT": sqs.endpoint, "LOG_QUEUE": source.name}
    service.env |= {f"AWS_SQS_{key}": value for key, value in aws.items()}
    service.env |= {"OPERATOR_EVENTS_RABBITMQ_SERVER_URL": queue.server.url}
    service.env |= {"OPERATOR_EVENTS_RABBITMQ_EXCHANGE": queue.name, "OPERATOR_EVENTS_TOPICS": "*"}
    queue.bind(queue.name)
    source.publish([published("a")])
    service.command("run", "--outpost", "--drain")
    ((method, _, body),) = queue.take_with_details()
    assert (method.routing_key, json.loads(body)["topic"]) == ("", "attempt.failed")
    assert source.waiting() == 0


def test_pubsub_is_the_source_and_the_sink_with_outposts_credentials(pubsub_gate, pubsub, service):
    source = pubsub.new_queue()
    events = pubsub.new_queue()
    key = json.dumps(pubsub_gate.key)
    gate = {name: pubsub_gate.settings[name] for name in ("endpoint", "ca_file")}
    service.set(source=gate, sinks=[gate | {"name": "outpost"}])
    service.env |= {
        "GCP_PUBSUB_PROJECT": "shop",
        "GCP_PUBSUB_LOG_SUBSCRIPTION": source.name,
        "GCP_PUBSUB_SERVICE_ACCOUNT_CREDENTIALS": key,
        "OPERATOR_EVENTS_GCP_PUBSUB_PROJECT_ID": "shop",
        "OPERATOR_EVENTS_GCP_PUBSUB_TOPIC_ID": events.name,
        "OPERATOR_EVENTS_GCP_PUBSUB_CREDENTIALS": key,
        "OPERATOR_EVENTS_TOPICS": "*",
    }
    source.publish([published("a")])
    said = service.command("run", "--outpost", "--drain") + service.command("check", "--outpost")
    (body,) = events.take()
    assert json.loads(body)["topic"] == "attempt.failed" and source.waiting() == 0
    kept = [path.read_bytes() for path in (service.folder / "state").rglob("*") if path.is_file()]
    assert "PRIVATE KEY" not in said and b"PRIVATE KEY" not in b"".join(kept)


def test_commands_need_no_flag_once_it_has_run(service, queue, redis):
    keys = DestinationKeys(redis.client).create()
    service.env["LOGMQ_OUTPOST__ENABLED"] = "true"
    service.start()
    del service.env["LOGMQ_OUTPOST__ENABLED"]
    service.command("destinations", "disable", "--", "acme", "des")
    assert keys.is_disabled and service.command("logs", "--count") == "0\n"
    service.stop()
    assert service.command("logs", "--count") == "0\n"
