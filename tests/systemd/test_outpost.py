"""The drop-in, beside a unit that stands in for Outpost's log service."""

import json

import pytest

from tests.support.manual import examples
from tests.support.outpost import TABLES, published
from tests.systemd import operator
from tests.systemd.operator import attempts, logged, until

UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"
VARIABLES = """
SERVICE=log
POSTGRES_URL="postgres://outpost:pw@localhost/outpost?sslmode=disable"
RABBITMQ_SERVER_URL=amqp://guest:guest@localhost
REDIS_HOST=localhost
"""
SERVERS = """
apt-get install -y redis-server
systemctl enable --now postgresql rabbitmq-server redis-server outpost-log
chmod 600 /etc/outpost/outpost.env
cd /; sudo -u postgres psql -c "CREATE USER outpost PASSWORD 'pw'"
sudo -u postgres createdb -O outpost -E UTF8 -T template0 outpost
psql -v ON_ERROR_STOP=1 postgres://outpost:pw@localhost/outpost
"""
PUBLISH = """
import sys, pika
with pika.BlockingConnection(pika.URLParameters("amqp://localhost?stack_timeout=120")) as line:
    channel = line.channel()
    channel.queue_declare("outpost-log", durable=True)
    channel.basic_publish("", "outpost-log", sys.stdin.read())
"""
PREPARE, SWAP = examples("outpost.md", "sh")[1].split("\n\n")
WAY_BACK = examples("outpost.md", "sh")[2]


def publish(machine, name):
    machine.run("/opt/logmq/bin/python /root/publish.py", json.dumps(published(name)).encode())


def states(machine):
    return [machine.unit(name, "ActiveState") for name in ("outpost-log", "logmq")]


@pytest.fixture(scope="module", autouse=True)
def swapped(machine):
    machine.write("/etc/systemd/system/outpost-log.service", UNIT)
    machine.write("/etc/outpost/outpost.env", VARIABLES)
    machine.write("/root/publish.py", PUBLISH)
    machine.run(SERVERS, TABLES.encode())
    machine.run(f"git pull --quiet\n{PREPARE}")
    machine.run("cat >>/etc/logmq/logmq.toml", operator.AUDIT_SINK.encode())
    publish(machine, "waited")
    machine.run(SWAP)


def test_it_takes_over_the_queue_and_the_health_route(machine):
    assert states(machine) == ["inactive", "active"]
    until(lambda: attempts(machine) == ["waited"])
    count = "psql -Atc 'SELECT id FROM attempts' postgres://outpost:pw@localhost/outpost"
    assert machine.run(count) == "waited\n"
    assert "healthy" in machine.run("curl -sS --fail http://127.0.0.1:3333/healthz")


def test_commands_need_none_of_its_variables(machine):
    count = "sudo logmq logs --count --state-dir=/var/lib/logmq"
    assert machine.run(count) == machine.run("sudo logmq logs --count") == "1\n"
    assert machine.run(f"systemctl stop logmq; {count}; systemctl start logmq") == "1\n"


def test_a_reload_has_the_same_variables(machine):
    machine.run("systemctl reload logmq")
    until(lambda: logged(machine, "reloaded"))


def test_the_swap_and_the_way_back_outlast_a_reboot(machine):
    machine.reboot()
    until(lambda: states(machine) == ["inactive", "active"])
    publish(machine, "rebooted")
    until(lambda: "rebooted" in attempts(machine))
    machine.run(WAY_BACK)
    assert states(machine) == ["active", "inactive"]
    assert machine.unit("logmq", "UnitFileState") == "disabled"
