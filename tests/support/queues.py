"""A real RabbitMQ, and moto's SQS, on loopback. They die with the process that made them."""

import contextlib
import itertools
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import botocore.session
import pika
import psutil

from tests.support.certificates import Certificates
from tests.support.entries import to_bytes
from tests.support.programs import need
from tests.support.servers import spawn
from tests.support.waiting import accepts, eventually, spare_port

_numbers = itertools.count()
logging.getLogger("pika").setLevel(logging.CRITICAL)


class RabbitServer:
    """Debian's, or the one that RABBITMQ_SERVER names."""

    PASSWORD = "rabbit-pass-0451"
    MAX_MESSAGE = 20_000_000

    def __init__(self, erlang_flags="", **settings):
        self._flags = f"+sbwt none +sbwtdcpu none +sbwtdio none {erlang_flags}"
        self._program = Path(os.environ.get("RABBITMQ_SERVER") or need("rabbitmq-server"))
        self.folder = Path(tempfile.mkdtemp(prefix="logmq-rabbit-"))
        self.port = spare_port()
        self.tls_port = spare_port()
        self._names_port = spare_port()
        self.url = self.url_at(self.port)
        config = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "distribution.listener.interface": "127.0.0.1",
            "default_user": "logmq",
            "default_pass": self.PASSWORD,
            "max_message_size": self.MAX_MESSAGE,
        } | settings
        self.certificates = Certificates(self.folder / "tls")
        config["listeners.ssl.1"] = f"127.0.0.1:{self.tls_port}"
        config["ssl_options.certfile"] = config["ssl_options.keyfile"] = self.certificates.issue()
        authorities = (self.certificates.issuer, self.certificates.root)
        (self.folder / "ca.pem").write_text("".join(Path(path).read_text() for path in authorities))
        config["ssl_options.cacertfile"] = self.folder / "ca.pem"
        config |= {"ssl_options.verify": "verify_peer", "ssl_options.fail_if_no_peer_cert": "false"}
        config |= {
            "ssl_cert_login_from": "subject_alternative_name",
            "ssl_cert_login_san_type": "dns",
        }
        for index, name in enumerate(("PLAIN", "AMQPLAIN", "EXTERNAL"), start=1):
            config[f"auth_mechanisms.{index}"] = name
        (self.folder / "plugins").write_text("[rabbitmq_auth_mechanism_ssl].\n")
        (self.folder / "r.conf").write_text("".join(f"{k} = {v}\n" for k, v in config.items()))
        self.start()

    def url_at(self, port, scheme="amqp"):
        return f"{scheme}://logmq:{self.PASSWORD}@127.0.0.1:{port}/"

    def start(self):
        path = f"{self._program.parent}:{os.environ['PATH']}"
        own = {
            "CONFIG_FILE": self.folder / "r.conf",
            "MNESIA_BASE": self.folder / "data",
            "LOG_BASE": self.folder,
            "ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "NODENAME": "tests@localhost",
            "DIST_PORT": spare_port(),
            "SERVER_ADDITIONAL_ERL_ARGS": self._flags,
        }
        env = {f"RABBITMQ_{name}": str(value) for name, value in own.items()}
        env |= {"PATH": path, "HOME": str(self.folder), "LANG": "C.UTF-8"}
        env |= {"ERL_EPMD_ADDRESS": "127.0.0.1", "ERL_EPMD_PORT": str(self._names_port)}
        self._env = env
        # Erlang's name server would else be started as a daemon, and stay.
        self._names = spawn([shutil.which("epmd", path=path)], env=env, stderr=subprocess.DEVNULL)
        eventually(lambda: accepts(self._names_port))
        # With this the script becomes the server, instead of being its parent.
        self.process = spawn([self._program], env=env | {"RUNNING_UNDER_SYSTEMD": "1"})
        eventually(self._answers, 180)

    def evaluate(self, erlang):
        command = [self._program.with_name("rabbitmqctl"), "eval", erlang]
        subprocess.run(command, env=self._env, check=True, capture_output=True)

    @contextlib.contextmanager
    def alarm(self):
        """RabbitMQ is low on disk meanwhile, and blocks every connection that publishes."""
        self.evaluate("rabbit_alarm:set_alarm({{resource_limit, disk, node()}, []}).")
        try:
            yield
        finally:
            self.evaluate("rabbit_alarm:clear_alarm({resource_limit, disk, node()}).")

    def kill(self):
        server = psutil.Process(self.process.pid)
        for process in (*server.children(recursive=True), server):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._names.kill()
        self.process.wait()
        self._names.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def channel(self):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connection = pika.BlockingConnection(pika.URLParameters(self.url))
        with connection:
            yield connection.channel()

    def new_queue(self, kind="quorum", deliveries=6):
        """After so many `deliveries` a message goes to its `dead` queue."""
        queue = RabbitQueue(self, f"q{next(_numbers)}")
        queue.declare(kind, deliveries)
        return queue

    def _answers(self):
        with contextlib.suppress(pika.exceptions.AMQPError), self.channel():
            return True
        return False


class RabbitQueue:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self.source = {"url": server.url, "queue": name}

    @property
    def dead(self):
        return RabbitQueue(self.server, f"{self.name}.dlq")

    def declare(self, kind="quorum", deliveries=6):
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.dead.name}
        if kind == "quorum":
            arguments |= {"x-queue-type": kind, "x-delivery-limit": deliveries - 1}
        with self.server.channel() as channel:
            channel.queue_declare(self.dead.name, durable=True)
            channel.queue_declare(self.name, durable=True, arguments=arguments)

    def delete(self):
        with self.server.channel() as channel:
            channel.queue_delete(self.name)

    def bind(self, exchange, key="#"):
        with self.server.channel() as channel:
            channel.exchange_declare(exchange, "topic", durable=True)
            channel.queue_bind(self.name, exchange, key)

    def publish(self, entries):
        """Returns once RabbitMQ has confirmed them all."""
        properties = pika.BasicProperties(delivery_mode=2)
        unconfirmed = set()

        def note(frame):
            tag = frame.method.delivery_tag
            unconfirmed.difference_update(
                [t for t in unconfirmed if t <= tag] if frame.method.multiple else [tag]
            )

        def are_confirmed(channel):
            channel.connection.process_data_events(0.005)
            return not unconfirmed

        with self.server.channel() as channel:
            channel._impl.confirm_delivery(note)  # The blocking one waits for each.
            for tag, entry in enumerate(entries, start=1):
                unconfirmed.add(tag)
                channel.basic_publish("", self.name, to_bytes(entry), properties)
            eventually(lambda: are_confirmed(channel), 120, pause=0)

    def counts(self):
        """The messages that no consumer has, and the consumers."""
        with self.server.channel() as channel:
            found = channel.queue_declare(self.name, passive=True).method
            return found.message_count, found.consumer_count

    def waiting(self):
        return self.counts()[0]

    def is_usable(self):
        with contextlib.suppress(pika.exceptions.AMQPError):
            return self.counts()
        return False

    def take(self):
        return [body for *_, body in self.take_with_details()]

    def take_with_details(self):
        with self.server.channel() as channel:
            return list(iter(lambda: channel.basic_get(self.name, auto_ack=True), (None,) * 3))


class SqsServer:
    KEYS = {"region": "us-east-1", "access_key_id": "id", "secret_access_key": "sqs-pass-0451"}

    def __init__(self):
        self.port = spare_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        command = [sys.executable, "-m", "tests.support.sqs_server", "-H", "127.0.0.1"]
        root = Path(__file__).parents[2]
        self.process = spawn([*command, "-p", self.port], cwd=root, stderr=subprocess.DEVNULL)
        self.client = botocore.session.Session().create_client(
            "sqs",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id="id",
            aws_secret_access_key="key",
        )
        eventually(lambda: accepts(self.port))

    def close(self):
        self.process.kill()
        self.process.wait()

    def new_queue(self, deliveries=6, suffix="", **attributes):
        """With `deliveries` None, it has no dead-letter queue."""
        queue = SqsQueue(self, f"q{next(_numbers)}{suffix}")
        queue.declare(deliveries, **attributes)
        return queue


class SqsQueue:
    def __init__(self, server, name):
        self.server = server
        self.name = name
        self._client = server.client
        self.url = f"{server.endpoint}/123456789012/{name}"
        self.source = {"type": "sqs", "url": self.url} | server.KEYS

    @property
    def dead(self):
        return SqsQueue(self.server, f"{self.name}-dlq")

    def declare(self, deliveries=6, **attributes):
        if deliveries:
            self._client.create_queue(QueueName=self.dead.name)
            target = {"deadLetterTargetArn": self.dead.attributes()["QueueArn"]}
            attributes["RedrivePolicy"] = json.dumps(target | {"maxReceiveCount": deliveries})
        self._client.create_queue(QueueName=self.name, Attributes=attributes)

    def delete(self):
        self._client.delete_queue(QueueUrl=self.url)

    def is_usable(self):
        return self.attributes()

    def attributes(self):
        found = self._client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])
        return found["Attributes"]

    def publish(self, entries):
        texts = [to_bytes(entry).decode() for entry in entries]
        for first in range(0, len(texts), 10):
            some = [{"Id": str(n), "MessageBody": t} for n, t in enumerate(texts[first:][:10])]
            assert not self._client.send_message_batch(QueueUrl=self.url, Entries=some).get(
                "Failed"
            )

    def waiting(self):
        """Those that are not deleted, visible or not."""
        found = self.attributes()
        return sum(int(found[f"ApproximateNumberOfMessages{kind}"]) for kind in ("", "NotVisible"))

    def take(self):
        bodies = []
        while found := self._client.receive_message(QueueUrl=self.url).get("Messages"):
            (message,) = found
            self._client.delete_message(QueueUrl=self.url, ReceiptHandle=message["ReceiptHandle"])
            bodies.append(message["Body"].encode())
        return bodies
