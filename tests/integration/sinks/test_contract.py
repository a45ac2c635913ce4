"""The contract that every type of sink passes. A new type adds a target to TARGETS."""

import fcntl
import subprocess
import sys
import time

import pytest
import tomli_w

from pipeline.errors import SettingsError
from pipeline.flow import NEVER
from pipeline.flow.work import Outcome
from pipeline.settings.load import load
from pipeline.settings.mask import masked
from pipeline.settings.sizing import Host, make_plan, with_derived
from pipeline.sinks.types import SHARED_DEFAULTS, TYPES
from tests.support.mail import MailServer
from tests.support.proxy import Relay
from tests.support.queues import RabbitQueue
from tests.support.sending import batch_of, collect, sender
from tests.support.sink import HANG, HttpSink
from tests.support.waiting import eventually

SECRET = "pass-0451"
BODIES = [b'{"id":"%d","n":1E400,"text":"\xc3\xa9\\u0000"}' % n for n in range(20)]


class HttpTarget:
    def __init__(self, own, client):
        self._sink = own(HttpSink())
        url = self._sink.url.replace("//", f"//me:{SECRET}@") + f"/{SECRET}?key={SECRET}"
        self.table = {"type": "http", "url": url, "client": client, "headers": {"Key": SECRET}}

    def received(self):
        return [line for post in self._sink.taken for line in post.body.splitlines()]

    def fail(self):
        self._sink.answer = 503

    def stall(self):
        self._sink.answer = HANG

    def repair(self):
        self._sink.answer = 200
        self._sink.hang_up()


class FileTarget:
    def __init__(self, own, folder):
        self._own = own
        self._path = folder / "events"
        self._lock = None
        self.table = {"type": "file", "path": str(self._path)}

    def received(self):
        return self._path.read_bytes().splitlines()

    def fail(self):
        self._path.mkdir()

    def stall(self):
        self._lock = self._own(self._path.open("ab"))
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def repair(self):
        self._lock.close() if self._lock else self._path.rmdir()


class MailTarget:
    """A mail does not hold the event's JSON, so `received` finds the body by its Message-ID."""

    def __init__(self, own):
        self._server = own(MailServer(login=("me", SECRET)))
        self._relay = own(Relay(self._server.port))
        url = f"smtp://me:{SECRET}@127.0.0.1:{self._relay.port}"
        self.table = {"type": "email", "url": url, "from": "a@x.example", "to": ["b@x.example"]}

    def received(self):
        by_id = {f"<{batch_of(body)[0].id}@x.example>": body for body in BODIES}
        return [by_id[mail["Message-ID"]] for mail in self._server.mails]

    def fail(self):
        self._server.answer = f"451 not now, {SECRET}"

    def stall(self):
        self._relay.mutes_all = True

    def repair(self):
        self._server.answer = "250 OK"
        self._relay.mutes_all = False
        self._relay.cut()


class QueueTarget:
    """A queue behind a TCP relay. The relay is muted to stall, and the queue deleted to fail."""

    def __init__(self, own, queue):
        self._queue = queue
        self._relay = own(Relay(queue.server.port))
        if isinstance(queue, RabbitQueue):
            url = queue.server.url_at(self._relay.port)
            self.table = {"type": "rabbitmq", "url": url, "routing_key": queue.name}
        else:
            self.table = queue.source | {"endpoint": f"http://127.0.0.1:{self._relay.port}"}

    def received(self):
        return self._queue.take()

    def fail(self):
        self._queue.delete()

    def stall(self):
        self._relay.mutes_all = True

    def repair(self):
        self._queue.declare()
        self._relay.mutes_all = False
        self._relay.cut()


class PubSubTarget(QueueTarget):
    def __init__(self, own, queue, gate):
        self._queue = queue
        self._relay = own(Relay(gate.port))
        self.table = queue.source | gate.settings | {"endpoint": f"127.0.0.1:{self._relay.port}"}


TARGETS = {
    "http directly": lambda get: HttpTarget(get("own"), "direct"),
    "http by curl": lambda get: HttpTarget(get("own"), "curl"),
    "http by requests": lambda get: HttpTarget(get("own"), "requests"),
    "file": lambda get: FileTarget(get("own"), get("tmp_path")),
    "email": lambda get: MailTarget(get("own")),
    "rabbitmq": lambda get: QueueTarget(get("own"), get("rabbit").new_queue()),
    "sqs": lambda get: QueueTarget(get("own"), get("sqs").new_queue()),
    "pubsub": lambda get: PubSubTarget(get("own"), get("pubsub").new_queue(), get("pubsub_gate")),
}


@pytest.fixture(params=TARGETS)
def target(request):
    return TARGETS[request.param](request.getfixturevalue)


@pytest.fixture
def read(tmp_path):
    def read(table):
        (tmp_path / "logmq.toml").write_text(tomli_w.dumps({"sinks": [{"name": "s"} | table]}))
        return load(tmp_path / "logmq.toml", {})

    return read


def test_every_type_has_a_target():
    assert {name.split()[0] for name in TARGETS} == TYPES.keys()


@pytest.mark.parametrize("lines", [1, 5])
def test_events_arrive_unchanged_and_each_batch_comes_back_once(target, read, lines):
    if lines > 1 and isinstance(target, QueueTarget | MailTarget):
        with pytest.raises(SettingsError, match="batch_lines: this sink takes each event by"):
            read(target.table | {"batch_lines": lines})
        return
    transport = read(target.table | {"batch_lines": lines}).sinks[0].open(20)
    batches = [batch_of(*BODIES[first : first + lines]) for first in range(0, 20, lines)]
    transport.start(batches, time.monotonic())
    sent = collect(transport, len(batches))
    assert sorted(id(batch) for batch, _ in sent) == sorted(map(id, batches))
    assert {result.outcome for _, result in sent} == {Outcome.ACCEPTED}
    assert sorted(target.received()) == sorted(BODIES)
    assert not transport.collect(time.monotonic()) and transport.wake_at() == NEVER
    transport.close_idle()
    transport.close_idle()
    transport.start([batch_of(BODIES[0])], time.monotonic())
    assert collect(transport, 1)[0][1].outcome is Outcome.ACCEPTED


def test_a_failure_is_a_result_that_holds_no_secret_and_it_recovers(target, read):
    target.fail()
    send = sender(read(target.table).sinks[0])
    result = send(BODIES[0])
    assert result.outcome is Outcome.FAILED and result.reply and SECRET not in result.reply
    target.repair()
    # gRPC fails a call at once while it waits to reconnect, and the other clients do not wait.
    if target.table["type"] == "pubsub":
        eventually(lambda: send(BODIES[1]).outcome is Outcome.ACCEPTED)
    else:
        assert send(BODIES[1]).outcome is Outcome.ACCEPTED
    assert target.received() == [BODIES[1]]


def test_no_call_waits_for_a_stalled_sink(target, read):
    target.stall()
    transport = read(target.table | {"timeout": 3600}).sinks[0].open(1)
    transport.start([batch_of(BODIES[0])], time.monotonic())
    for _ in range(10):
        assert transport.collect(time.monotonic()) == []
    target.repair()
    assert len(eventually(lambda: transport.collect(time.monotonic()))) == 1


def test_its_settings_print_with_no_secret_and_load_again(target, read):
    settings = read(target.table)
    (shown,) = masked(with_derived(settings, make_plan(settings, Host(2, 9999))))["sinks"]
    assert SECRET not in str(shown) and shown.keys() > SHARED_DEFAULTS.keys()
    assert type(read(shown).sinks[0]) is type(settings.sinks[0])


def test_an_incomplete_or_misspelt_setting_is_named(target, read):
    with pytest.raises(SettingsError, match=r"^sinks\[0\]\.\w+: "):
        read({"type": target.table["type"]})
    with pytest.raises(SettingsError, match=r"^sinks\[0\]\.topic is not a setting; did you mean"):
        read(target.table | {"topic": "*"})
    with pytest.raises(SettingsError, match=r"^sinks\[0\]\.topics: "):
        read(target.table | {"topics": ["typo"]})


def test_a_type_that_is_not_used_imports_no_client():
    code = "import sys, pipeline.settings.load; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    clients = {"httptools", "pycurl", "requests", "pika", "botocore", "smtplib", "psycopg"}
    clients |= {"clickhouse_driver", "grpc"}
    assert "msgspec" in modules and not clients & set(modules)
