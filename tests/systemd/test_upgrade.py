from pipeline import __version__
from tests.support.entries import make
from tests.systemd import operator
from tests.systemd.operator import ask, attempts, events, publish, until

# Its folder is missing until after the upgrade, so its events wait.
LATE = "/var/log/logmq/late/events.ndjson"
SETTINGS = f'{operator.AUDIT_SINK}[[sinks]]\nname = "late"\ntype = "file"\npath = "{LATE}"\n'


def test_an_upgrade_keeps_rows_streaks_and_waiting_events(machine):
    operator.install(machine, SETTINGS)
    publish(machine, [make(n, ms=n) for n in range(49)])
    until(lambda: len(attempts(machine)) == 49)
    assert attempts(machine, LATE) == []

    machine.run(operator.UPGRADE)
    assert ask(machine, "status")[0]["version"] == __version__
    machine.run(f"install -d -o logmq $(dirname {LATE})")
    publish(machine, [make(49, ms=49)])
    until(lambda: len(attempts(machine, LATE)) == len(attempts(machine)) == 50)
    (alert,) = [event for event in events(machine) if event["topic"].startswith("alert.")]
    assert alert["data"]["consecutive_failures"]["current"] == 50
    assert ask(machine, "logs --count") == [{"count": 50}]
