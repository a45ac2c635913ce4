"""Turns Outpost's variables into logmq's settings."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pipeline.alerts.verdict import WIDESPREAD_TOPICS
from pipeline.common.section import MIB
from pipeline.errors import SettingsError
from pipeline.events.envelope import TOPICS
from pipeline.outpost.clickhouse_url import CLICKHOUSE_VARIABLES, clickhouse_url
from pipeline.outpost.postgres_url import for_libpq
from pipeline.outpost.proxies import proxy_for
from pipeline.outpost.variables import Variables

SINK_NAME = "outpost"
# To Outpost, `*` means its five topics. A widespread failure's two are added, since they stand in
# for the alerts that Outpost would have sent.
_STAR_TOPICS = [
    "attempt.success",
    "attempt.failed",
    "alert.destination.consecutive_failure",
    "alert.destination.disabled",
    "alert.attempt.exhausted_retries",
    *WIDESPREAD_TOPICS,
]
_AZURE_LOGIN = ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET", "SUBSCRIPTION_ID", "RESOURCE_GROUP",
                "NAMESPACE")  # fmt: skip
_AWS_KEYS = ("region", "endpoint", "access_key_id", "secret_access_key")


class Translation:
    """The settings that Outpost's variables stand for.

    `values` maps each dotted key to its value, and `origins` maps it to the variable that gave it.
    `own` has the keys that logmq's own settings give, whose variables are then not needed.
    """

    def __init__(self, env: Mapping[str, str], file: str, own: set[str]) -> None:
        self._env = env
        self._variables = Variables(env, file)
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}
        self.warnings: list[str] = []
        self._node()
        self._alerts()
        self._batch()
        self._store(is_given="store.url" in own)
        if "redis.url" not in own:
            self._redis()
        if "source.url" not in own:
            self._source()
        if "sink" not in own:
            self._sink()

    def _set(self, key: str, value: object, *names: str) -> None:
        """Sets a key, and notes as its origin those of the variables `names` that are set."""
        given = [name for name in names if self._variables.is_set(name)] or names[:1]
        self.values[key] = value
        self.origins[key] = ", ".join(map(self._variables.origin, given)) or "Outpost's behaviour"

    def _copy(self, key: str, name: str, default: str | None = None) -> None:
        if (value := self._variables.find(name) or default) is not None:
            self._set(key, value, name)

    def _refuse(self, name: str, what: str, instead: str) -> None:
        """Raises SettingsError if the variable is set, because logmq does not support `what`."""
        if self._variables.find(name):
            raise self._variables.error(name, f"logmq cannot serve {what}, only {instead}")

    def _node(self) -> None:
        variables = self._variables
        deployment = variables.text("DEPLOYMENT_ID")
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,64}", deployment):
            raise variables.error("DEPLOYMENT_ID", "expected up to 64 letters, digits, - and _")
        self._copy("deployment_id", "DEPLOYMENT_ID")
        self._set(
            "broker.stream", f"logmq-{deployment}" if deployment else "logmq", "DEPLOYMENT_ID"
        )
        self._set("broker.max_entry_bytes", 16 * MIB)
        self._set("outpost.health", f"0.0.0.0:{variables.number('API_PORT', 3333)}", "API_PORT")

    def _alerts(self) -> None:
        variables = self._variables
        name = "ALERT_CONSECUTIVE_FAILURE_COUNT"
        is_off = variables.find(name) == ""
        self._set(
            "alerts.consecutive_failures",
            0 if is_off else variables.number(name, 100, minimum=1),
            name,
        )
        name = "ALERT_AUTO_DISABLE_DESTINATION"
        self._set("alerts.auto_disable", variables.flag(name), name)
        self._set("alerts.exhausted_scope", "destination")
        name = "ALERT_EXHAUSTED_RETRIES_WINDOW_SECONDS"
        self._set("alerts.exhausted_window", variables.number(name, 3600, minimum=0), name)
        schedule = variables.numbers("RETRY_SCHEDULE", minimum=1)
        if variables.find(name) == "":
            self._set("alerts.retry_limit", 0, name)
        elif schedule:
            self._set("alerts.retry_limit", len(schedule), "RETRY_SCHEDULE")
        else:
            limit = max(0, variables.number("MAX_RETRY_LIMIT", 10))
            self._set("alerts.retry_limit", limit, "MAX_RETRY_LIMIT")

    def _batch(self) -> None:
        """Copies the batch settings, but not Outpost's 10 s default, which only delays retries."""
        if (size := self._variables.number("LOG_BATCH_SIZE", 0)) > 0:
            self._set("batch.size", size, "LOG_BATCH_SIZE")
        name = "LOG_BATCH_THRESHOLD_SECONDS"
        if self._variables.find(name):
            self._set("batch.timeout", max(self._variables.number(name, 0), 0.001), name)

    def _store(self, *, is_given: bool) -> None:
        """Chooses ClickHouse if both databases are set, as Outpost does."""
        if is_given:
            return
        if self._variables.find("CLICKHOUSE_ADDR"):
            self._set("store.url", clickhouse_url(self._variables), *CLICKHOUSE_VARIABLES)
            return
        if not (text := self._variables.text("POSTGRES_URL")):
            raise self._missing("POSTGRES_URL or CLICKHOUSE_ADDR")
        try:
            self._set("store.url", for_libpq(text, self._env), "POSTGRES_URL")
        except ValueError as error:
            raise self._variables.error("POSTGRES_URL", str(error)) from None

    def _redis(self) -> None:
        variables = self._variables
        is_cluster = variables.flag("REDIS_CLUSTER_ENABLED")
        name = "REDIS_DEV_CLUSTER_HOST_OVERRIDE"
        if is_cluster and variables.flag(name):
            self._refuse(name, "it", "a cluster whose servers announce their own addresses")
        host = variables.text("REDIS_HOST", "127.0.0.1")
        port = variables.number("REDIS_PORT", 6379)
        user, password = (variables.text(f"REDIS_{part}") for part in ("USERNAME", "PASSWORD"))
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if password else ""
        is_tls = variables.flag("REDIS_TLS_ENABLED")
        host = f"[{host}]" if ":" in host and "[" not in host else host
        scheme = ("rediss" if is_tls else "redis") + ("+cluster" if is_cluster else "")
        database = 0 if is_cluster else variables.number("REDIS_DATABASE", 0, minimum=0)
        url = f"{scheme}://{login}{host}:{port}/{database}"
        parts = (
            "HOST",
            "PORT",
            "USERNAME",
            "PASSWORD",
            "DATABASE",
            "TLS_ENABLED",
            "CLUSTER_ENABLED",
        )
        self._set("redis.url", url, *(f"REDIS_{part}" for part in parts))

    def _source(self) -> None:
        """Chooses the first broker whose variables are set, in Outpost's order."""
        variables = self._variables
        brokers = "RabbitMQ, SQS and Pub/Sub"
        if region := variables.text("AWS_SQS_REGION"):
            endpoint = variables.text("AWS_SQS_ENDPOINT", f"https://sqs.{region}.amazonaws.com")
            origin = "/".join(endpoint.split("/")[:3])
            queue = variables.text("AWS_SQS_LOG_QUEUE", "outpost-log")
            url = f"{origin}/{queue}"
            self._copy("source.dead_letter_queue", "AWS_SQS_LOG_DLQ", f"{queue}-dlq")
            self._set("source.type", "sqs", "AWS_SQS_REGION")
            self._set("source.url", url, "AWS_SQS_LOG_QUEUE", "AWS_SQS_ENDPOINT", "AWS_SQS_REGION")
            for key in _AWS_KEYS:
                self._copy(f"source.{key}", f"AWS_SQS_{key.upper()}")
            return
        self._refuse("AZURE_SERVICEBUS_CONNECTION_STRING", "Service Bus", brokers)
        if all(variables.find(f"AZURE_SERVICEBUS_{part}") for part in _AZURE_LOGIN):
            self._refuse("AZURE_SERVICEBUS_NAMESPACE", "Service Bus", brokers)
        if variables.find("GCP_PUBSUB_PROJECT"):
            self._pubsub_source()
            return
        if not variables.find("RABBITMQ_SERVER_URL"):
            raise self._missing("RABBITMQ_SERVER_URL, AWS_SQS_REGION or GCP_PUBSUB_PROJECT")
        self._copy("source.url", "RABBITMQ_SERVER_URL")
        self._copy("source.queue", "RABBITMQ_LOG_QUEUE", "outpost-log")
        queue = self.values["source.queue"]
        self._copy("source.dead_letter_queue", "RABBITMQ_LOG_DLQ", f"{queue}.dlq")

    def _sink(self) -> None:
        """Chooses the first sink whose variables are set, in the order that Outpost tries them.

        The sink's keys start with `sink.`, since its index among the sinks is not known yet.
        """
        variables = self._variables
        prefix = "OPERATOR_EVENTS_"
        if not (topics := self._topics()):
            return
        if url := variables.text(f"{prefix}HTTP_URL"):
            self._copy("sink.url", f"{prefix}HTTP_URL")
            self._copy("sink.secret", f"{prefix}HTTP_SIGNING_SECRET")
            if "sink.secret" in self.values:
                self._set("sink.signature", "outpost")
            if proxy := proxy_for(url, self._env):
                self.origins["sink.proxy"] = proxy.variable
                self.values["sink.proxy"] = proxy.url
        elif variables.find(f"{prefix}AWS_SQS_QUEUE_URL"):
            self._set("sink.type", "sqs", f"{prefix}AWS_SQS_QUEUE_URL")
            self._copy("sink.url", f"{prefix}AWS_SQS_QUEUE_URL")
            for key in _AWS_KEYS:
                self._copy(f"sink.{key}", f"{prefix}AWS_SQS_{key.upper()}")
        elif variables.find(f"{prefix}GCP_PUBSUB_PROJECT_ID"):
            self._pubsub_sink()
        else:
            if not variables.find(f"{prefix}RABBITMQ_SERVER_URL"):
                self.warnings.append(f"{prefix}TOPICS is set, but no sink is, so nothing is sent")
                return
            self._set("sink.type", "rabbitmq", f"{prefix}RABBITMQ_SERVER_URL")
            self._copy("sink.url", f"{prefix}RABBITMQ_SERVER_URL")
            self._copy("sink.exchange", f"{prefix}RABBITMQ_EXCHANGE", "")
            self._set("sink.routing_key", "")
        self._set("sink.topics", topics, f"{prefix}TOPICS")
        self.values["sink.name"] = SINK_NAME

    def _pubsub_source(self) -> None:
        text = self._variables.text
        project = "GCP_PUBSUB_PROJECT"
        subscription = "GCP_PUBSUB_LOG_SUBSCRIPTION"
        url = f"pubsub://{text(project)}/{text(subscription, 'outpost-log-sub')}"
        topic = text("GCP_PUBSUB_LOG_TOPIC", "outpost-log")
        self._set("source.type", "pubsub", project)
        self._set("source.url", url, project, subscription)
        self._copy("source.dead_letter_queue", "GCP_PUBSUB_LOG_DLQ_TOPIC", f"{topic}-dlq")
        self._copy("source.credentials", "GCP_PUBSUB_SERVICE_ACCOUNT_CREDENTIALS")

    def _pubsub_sink(self) -> None:
        text = self._variables.text
        project = "OPERATOR_EVENTS_GCP_PUBSUB_PROJECT_ID"
        topic = "OPERATOR_EVENTS_GCP_PUBSUB_TOPIC_ID"
        if not text(topic):
            raise self._missing(topic)
        self._set("sink.type", "pubsub", project)
        self._set("sink.url", f"pubsub://{text(project)}/{text(topic)}", project, topic)
        self._copy("sink.credentials", "OPERATOR_EVENTS_GCP_PUBSUB_CREDENTIALS")

    def _topics(self) -> list[str]:
        names = self._variables.items("OPERATOR_EVENTS_TOPICS")
        # Only Outpost's API service sends tenant.subscription.updated, but the name is valid.
        known = {*TOPICS, "*", "tenant.subscription.updated"}
        self.warnings += [
            f"OPERATOR_EVENTS_TOPICS has {name!r}, which is no topic; it takes exact names or *"
            for name in names
            if name not in known
        ]
        return [t for t in TOPICS if t in names or ("*" in names and t in _STAR_TOPICS)]

    def _missing(self, names: str) -> SettingsError:
        where = f"or in {self._variables.file}" if self._variables.file else "and it has no file"
        return SettingsError(
            f"--outpost needs {names}, which is not in the environment {where}; run logmq with "
            "the environment of Outpost's log service, or name its file in outpost.config"
        )
