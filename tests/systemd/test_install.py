"""A fresh install, with every part that touches the sandbox enabled."""

from pathlib import Path

import pytest

from tests.support.entries import make, names, ndjson, successes
from tests.systemd import operator
from tests.systemd.operator import ask, attempts, logged, publish, until

CERTIFICATE = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -keyout /etc/ssl/sink.key -out /etc/ssl/sink.pem
"""
START_SINK = "systemd-run --unit sink python3 /root/sink.py"
CLIENTS = {"direct": "", "curl": 'buffer = "disk"', "requests": ""}
SINK = """
[[sinks]]
name = "{0}"
client = "{0}"
url = "https://localhost:8443/{0}"
ca_file = "/etc/ssl/sink.pem"
secret_file = "secrets/pager"
tenants = ["web"]
timeout = 30
{1}
"""
LISTEN = """
echo t0ken | tee /etc/logmq/secrets/api >/etc/logmq/secrets/intake
sed -i -E 's/^#(http|listen|token_file) =/\\1 =/' "$file"
"""


@pytest.fixture(scope="module", autouse=True)
def installed(machine):
    machine.write("/root/sink.py", Path(__file__).with_name("sink.py").read_text())
    machine.run(f"git pull --quiet\n{CERTIFICATE}\n{START_SINK}")
    sinks = "".join(SINK.format(*client) for client in CLIENTS.items())
    operator.install(machine, sinks + operator.AUDIT_SINK, operator.SECRET + LISTEN)


def passes(machine, name):
    publish(machine, [make(name)])
    return until(lambda: name in attempts(machine))


def test_it_starts_without_a_warning_and_leaves_the_system_redis_off(machine):
    (status,) = ask(machine, "status")
    assert (status["state"], status["warnings"], status["outages"]) == ("ready", [], {})
    assert machine.unit("redis-server", "UnitFileState") == "disabled"
    assert machine.unit("redis-server", "ActiveState") == "inactive"


def test_the_sandbox_allows_the_listeners_and_every_client(machine):
    curl = "curl -sS --fail-with-body -H 'Authorization: Bearer t0ken' http://127.0.0.1"
    machine.run(f"{curl}:9401/entries --data-binary @-", ndjson([make("w", tenant="web")]))
    for client in CLIENTS:
        until(lambda client=client: attempts(machine, f"/var/tmp/{client}.ndjson") == ["w"])
    assert "logmq_" in machine.run(f"{curl}:9400/metrics")
    assert '"e-w"' in machine.run(f"{curl}:8480/v1/attempts?tenant=web")


def test_commands_run_as_root_leave_nothing_that_stops_the_service(machine):
    machine.run("systemctl stop logmq; logmq status; logmq logs; logmq stats --by tenant")
    machine.run("logmq buffer; logmq sinks test audit; logmq tenants erase nobody --yes")
    assert machine.run("find /var/lib/logmq /var/log/logmq -mindepth 1 ! -user logmq") == ""
    machine.run("systemctl start logmq")
    assert passes(machine, "after-root")


def test_a_reload_applies_good_settings_and_fails_on_bad_ones(machine):
    pid = machine.unit("logmq", "MainPID")
    machine.run("sed -i 's/^#size = 1000/size = -5/' /etc/logmq/logmq.toml")
    machine.run("systemctl reload logmq", code=1)
    assert "batch.size" in machine.run("journalctl --unit logmq --output cat")
    assert "batch.size" in ask(machine, "status")[0]["warnings"][0]
    machine.run("sed -i 's/^size = -5/size = 500/' /etc/logmq/logmq.toml; systemctl reload logmq")
    until(lambda: logged(machine, "reloaded"))
    assert passes(machine, "reloaded") and machine.unit("logmq", "MainPID") == pid


def test_the_supervisor_replaces_a_hung_child_before_the_watchdog_acts(machine):
    pid = machine.unit("logmq", "MainPID")
    machine.run("pkill -STOP --full '^logmq: shard 0'")
    assert passes(machine, "hung-child") and machine.unit("logmq", "MainPID") == pid


def test_the_watchdog_restarts_a_hung_supervisor(machine):
    machine.run(f"kill -STOP {machine.unit('logmq', 'MainPID')}")
    until(lambda: machine.unit("logmq", "NRestarts") == "1")
    until(lambda: machine.unit("logmq", "ActiveState") == "active")
    assert passes(machine, "hung-supervisor")


def test_a_stop_under_load_is_clean_and_repeats_nothing(machine):
    count = 15_000  # The agent passes on 16 MiB of output at most.
    machine.run("cat >/root/load", ndjson(successes(count)))
    machine.run("logmq publish /root/load; systemctl stop logmq")
    assert machine.unit("logmq", "Result") == "success"
    machine.run("pgrep --uid logmq", code=1)
    assert len(attempts(machine)) < count
    machine.run("systemctl start logmq")
    until(lambda: ask(machine, "status")[0]["oldest_age"] == 0)
    assert [name for name in attempts(machine) if name.isdigit()] == sorted(names(count))


def test_events_that_wait_for_a_sink_outlast_a_reboot(machine):
    machine.run("systemctl stop sink")
    publish(machine, [make("rebooted", tenant="web")])
    until(lambda: "rebooted" in attempts(machine))
    machine.reboot()
    assert machine.unit("logmq", "ActiveState") == "active"
    machine.run(START_SINK)
    for client in CLIENTS:
        until(lambda client=client: "rebooted" in attempts(machine, f"/var/tmp/{client}.ndjson"))
    assert attempts(machine).count("rebooted") == 1


def test_bad_settings_are_not_retried(machine):
    machine.run("cp /etc/logmq/logmq.toml /root/; echo nonsense >>/etc/logmq/logmq.toml")
    machine.run("systemctl restart logmq", code=1)
    assert machine.unit("logmq", "ExecMainStatus") == "78"
    assert machine.unit("logmq", "SubState") == "failed"
    machine.run("cp /root/logmq.toml /etc/logmq/; systemctl start logmq")
