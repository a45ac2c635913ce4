import pytest
import tomli_w

from pipeline.errors import SettingsError
from pipeline.outpost.proxies import proxy_for
from pipeline.settings.load import load
from pipeline.settings.mask import masked

REQUIRED = {
    "POSTGRES_URL": "postgres://u:hunter2@db/o",
    "RABBITMQ_SERVER_URL": "amqp://u:hunter2@mq",
}
EVENTS = {"OPERATOR_EVENTS_TOPICS": "*", "OPERATOR_EVENTS_HTTP_URL": "https://ops.example/in"}
COUNT = "ALERT_CONSECUTIVE_FAILURE_COUNT"
WINDOW = "ALERT_EXHAUSTED_RETRIES_WINDOW_SECONDS"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(own=None, **env):
        (tmp_path / "logmq.toml").write_text(tomli_w.dumps(own or {}))
        return load(tmp_path / "logmq.toml", REQUIRED | env | {"LOGMQ_OUTPOST__ENABLED": "true"})

    return read


def test_the_defaults_are_outposts_but_for_the_batch(read):
    settings = read()
    assert (settings.redis.url, settings.source.queue) == (
        "redis://127.0.0.1:6379/0",
        "outpost-log",
    )
    assert (settings.broker.stream, settings.outpost.health) == ("logmq", "0.0.0.0:3333")
    assert settings.batch.is_eager and settings.alerts.exhausted_scope == "destination"
    assert not settings.sinks and "hunter2" not in str(masked(settings))


@pytest.mark.parametrize(
    ("env", "key", "value"),
    [
        ({COUNT: ""}, "alerts.consecutive_failures", 0),
        ({COUNT: " 7 "}, "alerts.consecutive_failures", 7),
        ({WINDOW: "", "RETRY_SCHEDULE": "1,2"}, "alerts.retry_limit", 0),
        ({WINDOW: "0"}, "alerts.exhausted_window", 0),
        ({"MAX_RETRY_LIMIT": ""}, "alerts.retry_limit", 10),
        ({"MAX_RETRY_LIMIT": "0"}, "alerts.retry_limit", 0),
        ({"MAX_RETRY_LIMIT": "9", "RETRY_SCHEDULE": "5,60,600"}, "alerts.retry_limit", 3),
        ({"ALERT_AUTO_DISABLE_DESTINATION": "T"}, "alerts.auto_disable", True),
        ({"LOG_BATCH_SIZE": "0"}, "batch.size", 1000),
        ({"LOG_BATCH_THRESHOLD_SECONDS": "0"}, "batch.timeout", 0.001),
        ({"DEPLOYMENT_ID": "blue"}, "broker.stream", "logmq-blue"),
        ({"API_PORT": "80"}, "outpost.health", "0.0.0.0:80"),
        (
            {"REDIS_HOST": "::1", "REDIS_PASSWORD": "a@/b", "REDIS_TLS_ENABLED": "1"},
            "redis.url",
            "rediss://:a%40%2Fb@[::1]:6379/0",
        ),
        (
            {"REDIS_CLUSTER_ENABLED": "true", "REDIS_DATABASE": "3"},
            "redis.url",
            "redis+cluster://127.0.0.1:6379/0",
        ),
        (
            {"POSTGRES_URL": "postgres://db/o?sslmode=disable&pool_max_conns=9&search_path=a,b"},
            "store.url",
            "postgres://db/o?sslmode=disable&options=-c%20search_path%3Da%2Cb",
        ),
        (
            {"AWS_SQS_REGION": "eu-west-1", "GCP_PUBSUB_PROJECT": "loses"},
            "source.url",
            "https://sqs.eu-west-1.amazonaws.com/outpost-log",
        ),
        ({"AWS_SQS_REGION": "eu-west-1"}, "source.dead_letter_queue", "outpost-log-dlq"),
        ({"RABBITMQ_LOG_QUEUE": "log"}, "source.dead_letter_queue", "log.dlq"),
        ({"RABBITMQ_LOG_DLQ": "failed"}, "source.dead_letter_queue", "failed"),
        ({"GCP_PUBSUB_PROJECT": "p"}, "source.url", "pubsub://p/outpost-log-sub"),
        (
            {"GCP_PUBSUB_PROJECT": "p", "GCP_PUBSUB_LOG_TOPIC": "log"},
            "source.dead_letter_queue",
            "log-dlq",
        ),
    ],
)
def test_a_variable_means_what_it_does_in_outpost(read, env, key, value):
    section, name = key.split(".")
    assert getattr(getattr(read(**env), section), name) == value


@pytest.mark.parametrize(
    "env",
    [
        {COUNT: "0"},
        {WINDOW: "soon"},
        {"RETRY_SCHEDULE": "5,0"},
        {"DEPLOYMENT_ID": "a:b"},
        {"ALERT_AUTO_DISABLE_DESTINATION": "maybe"},
        {"REDIS_PORT": "99999"},
        {"REDIS_PASSWORD": "hunter2\udce9"},
        {"REDIS_DEV_CLUSTER_HOST_OVERRIDE": "true", "REDIS_CLUSTER_ENABLED": "true"},
        {"POSTGRES_URL": ""},
        {"POSTGRES_URL": "postgres://u:hunter2/x@db/o"},
        {"POSTGRES_URL": "mysql://u:hunter2@db/o?a=b"},
        {"POSTGRES_URL": "host=db password='hunter2"},
        {"RABBITMQ_SERVER_URL": "amqp://u:hunter2/x@mq"},
        {"CLICKHOUSE_ADDR": "a:9000,b:9000"},
        {"GCP_PUBSUB_SERVICE_ACCOUNT_CREDENTIALS": "hunter2", "GCP_PUBSUB_PROJECT": "p"},
        {"AZURE_SERVICEBUS_CONNECTION_STRING": "hunter2"},
        {"AWS_SQS_ACCESS_KEY_ID": "id", "AWS_SQS_REGION": "eu-west-1"},
        {
            "OPERATOR_EVENTS_GCP_PUBSUB_TOPIC_ID": "",
            "OPERATOR_EVENTS_GCP_PUBSUB_PROJECT_ID": "p",
            "OPERATOR_EVENTS_TOPICS": "*",
        },
        {"OPERATOR_EVENTS_HTTP_URL": "ops.example", "OPERATOR_EVENTS_TOPICS": "*"},
        {"HTTPS_PROXY": "socks5://u:hunter2@proxy:1080"} | EVENTS,
        {"CONFIG": "/no/such.yaml"},
    ],
    ids=lambda env: next(iter(env)),
)
def test_what_cannot_be_served_is_named(read, env):
    with pytest.raises(SettingsError, match=next(iter(env))) as caught:
        read(**env)
    assert "hunter2" not in str(caught.value)


YAML = """\ufeff
shared: &shared {port: 7000}
redis:
  <<: *shared
  password: 0123
alert: {consecutive_failure_count: "", exhausted_retries_window_seconds: null}\r
retry_schedule: [1, 2]
portal: {unknown: [{a: b}]}
"""


def test_its_yaml_file_is_found_and_the_environment_overrides_it(read, tmp_path):
    (tmp_path / ".outpost.yaml").write_text(YAML)
    settings = read(REDIS_PORT="", REDIS_HOST="cache")
    assert settings.redis.url == "redis://:0123@cache:7000/0"
    assert (settings.alerts.consecutive_failures, settings.alerts.retry_limit) == (0, 2)
    assert f"REDIS_HOST, redis.port in {tmp_path}" in settings.from_outpost.origins["redis.url"]
    (tmp_path / ".outpost.yaml").write_text("redis: {password: hunter2")
    with pytest.raises(SettingsError, match=r"not valid YAML at line 1$"):
        read()


def test_in_its_dotenv_file_empty_is_unset(read, tmp_path):
    (tmp_path / "a.ENV").write_text(f"export REDIS_PORT='7000'\r\n\r\n{COUNT}=\r\n")
    settings = read({"outpost": {"config": "a.ENV"}})
    assert settings.alerts.consecutive_failures == 100 and ":7000/" in settings.redis.url


def test_logmqs_own_settings_go_on_top(read, tmp_path):
    (tmp_path / "url").write_text("postgresql://pooler/o\n")
    own = {"batch": {"size": 5}, "store": {"url_file": "url"}, "redis": {"url": "redis://own"}}
    own["sinks"] = [{"name": "outpost", "buffer": "disk"}, {"name": "b", "url": "http://b/"}]
    settings = read(own, LOG_BATCH_SIZE="9", OPERATOR_EVENTS_HTTP_SIGNING_SECRET="s", **EVENTS)
    assert (settings.batch.size, settings.redis.url) == (5, "redis://own")
    assert settings.mode.store.name == "Outpost's tables at postgresql://pooler/o"
    theirs, _ = settings.sinks
    assert (theirs.buffer, theirs.signature, len(theirs.topics)) == ("disk", "outpost", 7)
    assert "batch.size" not in settings.from_outpost.origins


def test_topics_are_exact_names(read):
    topics = "attempt.failed, attempt.success,tenant.subscription.updated"
    settings = read(**EVENTS | {"OPERATOR_EVENTS_TOPICS": topics})
    assert settings.sinks[0].topics == ("attempt.failed",)
    assert ["' attempt.success'" in warning for warning in settings.from_outpost.warnings] == [True]
    assert not read(**EVENTS | {"OPERATOR_EVENTS_TOPICS": "tenant.subscription.updated"}).sinks


@pytest.mark.parametrize(
    ("url", "no_proxy", "applies"),
    [
        ("http://a.example/", "", True),
        ("https://a.example/", "", False),
        ("http://localhost:1/", "", False),
        ("http://a.example/", "x, example", False),
        ("http://example/", ".example", True),
        ("http://anexample/", "example", True),
        ("http://a.example:81/", "a.example:80", True),
        ("http://10.1.2.3/", "10.0.0.0/8", False),
        ("http://a.example/", "*", False),
    ],
)
def test_the_proxy_variables_apply_as_in_go(url, no_proxy, applies):
    found = proxy_for(url, {"http_proxy": "proxy:3128", "NO_PROXY": no_proxy})
    assert found == (("http_proxy", "http://proxy:3128") if applies else None)


def test_clickhouse_wins_over_postgresql_and_is_saved_to_once_a_second(read):
    settings = read(CLICKHOUSE_ADDR="ch:9000")
    assert settings.store.url == "clickhouse://default:@ch:9000/outpost"
    assert (settings.batching.timeout, settings.batching.idle_timeout) == (1, 0)
    login = {"CLICKHOUSE_USERNAME": "a@b", "CLICKHOUSE_PASSWORD": "p/#", "CLICKHOUSE_DATABASE": "d"}
    settings = read(
        CLICKHOUSE_ADDR="ch:9440",
        CLICKHOUSE_TLS_ENABLED="true",
        LOG_BATCH_THRESHOLD_SECONDS="5",
        **login,
    )
    assert settings.store.url == "clickhouses://a%40b:p%2F%23@ch:9440/d"
    assert (settings.batching.timeout, settings.batching.idle_timeout) == (5, 0)


PUBSUB_YAML = """
mqs:
  gcp_pubsub:
    project: shop
    log_subscription: log
    log_dlq_topic: failed
    service_account_credentials: |
      {"type": "service_account",
       "private_key": "hunter2"}
operator_events:
  topics: ["*"]
  gcp_pubsub: {project_id: ops, topic_id: events, credentials: '{"type": "x", "key": "hunter2"}'}
"""


def test_pubsub_comes_from_yaml_with_its_credentials_masked(read, tmp_path):
    (tmp_path / ".outpost.yaml").write_text(PUBSUB_YAML)
    settings = read()
    source = settings.source
    (sink,) = settings.sinks
    assert (source.url, source.dead_letter_queue) == ("pubsub://shop/log", "failed")
    assert sink.url == "pubsub://ops/events" and "hunter2" not in str(masked(settings))
    assert "hunter2" in source.credentials and "hunter2" in sink.credentials
    (tmp_path / "key.json").write_text('{"type": "service_account"}')
    assert not read({"source": {"credentials_file": "key.json"}}).source.credentials
