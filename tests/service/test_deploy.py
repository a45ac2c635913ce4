"""What is installed, and what systemd and Prometheus make of it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import requests

from pipeline.settings.load import load
from pipeline.telemetry.prometheus import families
from tests.support.browser import demo_console
from tests.support.entries import make, ndjson
from tests.support.programs import need
from tests.support.service import Service, http
from tests.support.waiting import eventually, spare_port

ROOT = Path(__file__).parents[2]
UNIT = (ROOT / "deploy/logmq.service").read_text()


def run(*command, code=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def directive(name):
    return re.findall(rf"^{name}=(.*)$", UNIT, re.MULTILINE)


@pytest.fixture
def sources(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "sources", ignore=ignored)


def test_a_staged_install_runs_and_systemd_approves(sources, tmp_path):
    stage = tmp_path / "stage"
    prefix = tmp_path / "opt"
    run("make", "install", f"DESTDIR={stage}", f"PREFIX={prefix}", cwd=sources)
    Path(f"{stage}{prefix}").rename(prefix)
    said = run(stage / "usr/local/bin/logmq", "demo", "--entries", 50, cwd="/")
    assert "POSTed" in said and "the extra `fast`" not in said

    unit = stage / "etc/systemd/system/logmq.service"
    unit.with_suffix(".service.d").mkdir()
    shutil.copy(ROOT / "deploy/outpost.conf", unit.with_suffix(".service.d"))
    assert run(need("systemd-analyze"), "verify", unit) == ""
    run(need("systemd-analyze"), "security", "--offline=true", "--threshold=20", unit)
    assert load(stage / "etc/logmq/logmq.toml", {}).state_dir == "/var/lib/logmq"


def test_a_wheel_without_extras_runs_and_names_the_missing_ones(sources, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", sources)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    (wheel,) = (sources / "dist").iterdir()
    run(tmp_path / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt", wheel)
    logmq = tmp_path / "venv/bin/logmq"
    assert run(logmq, "--version") == f"logmq {wheel.name.split('-')[1]}\n"
    assert "with the extra `fast`" in run(logmq, "demo", "--entries", 50, cwd="/")
    with demo_console(logmq, cwd="/") as (url, token):
        overview = requests.get(url, headers={"Authorization": f"Bearer {token}"}, timeout=60).text
        files = set(re.findall(r'"/(static/[\w.]+)"', overview))
        assert len(files) == 3 and all(requests.get(url + name, timeout=60).ok for name in files)
        assert "1 destination is disabled" in overview
    env = os.environ | {"LOGMQ_STORE__URL": "postgresql://127.0.0.1/x"}
    assert "needs the extra `postgres`" in run(logmq, "check", env=env, code=78)
    env = os.environ | {"LOGMQ_SOURCE__URL": "amqp://127.0.0.1/"}
    assert "needs the extra `rabbitmq`" in run(logmq, "check", env=env, code=78)
    assert "needs the extra `outpost`" in run(logmq, "check", "--outpost", code=78)


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    lines = map(str.strip, run(need("systemd-analyze"), "syscall-filter", name).splitlines()[1:])
    return {call for line in lines if line and line[0] != "#" for call in system_calls(line)}


def test_the_unit_allows_all_that_the_service_does(own, new_sink, tmp_path):
    folder = Path(tempfile.mkdtemp())  # short, as the unit's is
    sink = new_sink()
    trace = tmp_path / "trace"
    sinks = [
        http(sink, buffer="disk") | {"url": sink.url.replace("127.0.0.1", "localhost")},
        http(sink, "slow", client="requests"),
        {"name": "file", "type": "file", "path": "state/events"},
    ]
    listeners = {"intake": {"http": f"127.0.0.1:{spare_port()}"}}
    listeners["metrics"] = {"listen": f"127.0.0.1:{spare_port()}"}
    service = own(Service(folder, sinks=sinks, **listeners))
    service.env["PYTHONDONTWRITEBYTECODE"] = "1"
    service.start(wrapper=[need("strace"), "-f", "-o", trace])
    service.command("publish", "-", stdin=ndjson([make(1)]))
    eventually(lambda: len(sink.taken) == 2)
    os.kill(service.report().pid, signal.SIGTERM)
    assert service.process.wait() == 0
    shutil.rmtree(folder)

    text = trace.read_text()
    allowed, denied = directive("SystemCallFilter")
    permitted = system_calls(allowed) - system_calls(denied.lstrip("~"))
    # SQLite calls fchown only when it runs as root.
    assert set(re.findall(r"^\d+ +(\w+)\(", text, re.MULTILINE)) - permitted <= {"fchown"}
    used = set(re.findall(r"socket(?:pair)?\((AF_\w+)", text))
    assert {"AF_UNIX"} < used <= set(directive("RestrictAddressFamilies")[0].split())
    written = set(re.findall(r'openat\(AT_FDCWD, "(/[^"]*)", O_(?:WRONLY|RDWR)', text))
    assert {p for p in written if not p.startswith(f"{folder}/state/")} <= {"/dev/null"} < written
    # In newer Pythons libffi asks for one such page, and does without it if refused.
    assert not re.search(r"(?<! 4096), PROT_READ\|PROT_WRITE\|PROT_EXEC", text)


def test_the_alert_rules_are_valid_and_use_real_metrics(new_service, new_sink):
    rules = ROOT / "deploy/prometheus-rules.yml"
    run(need("promtool"), "check", "rules", rules)
    run(need("promtool"), "test", "rules", Path(__file__).with_name("prometheus-rules.test.yml"))
    service = new_service(http(new_sink()), broker={"partitions": 2}).start()
    eventually(lambda: service.report().partitions)
    served = {sample.name for family in families(service.report()) for sample in family.samples}
    assert set(re.findall(r"\blogmq_\w+", rules.read_text())) - served == set()


def test_the_example_settings_load_with_every_line_uncommented(tmp_path):
    text = re.sub(r"^#(?=[\w\[])", "", (ROOT / "deploy/logmq.toml").read_text(), flags=re.MULTILINE)
    (tmp_path / "logmq.toml").write_text(text)
    (tmp_path / "secrets").mkdir()
    secrets = {"redis-url": "redis://r", "store-url": "postgresql://p", "intake": "t", "api": "t"}
    secrets |= {
        "api-read": "r",
        "pager": "whsec_YQ==",
        "queue-url": "amqp://q",
        "chat": "https://c",
    }
    for name, value in secrets.items():
        (tmp_path / "secrets" / name).write_text(value)
    assert [sink.name for sink in load(tmp_path / "logmq.toml", {}).sinks] == [
        "chat",
        "pager",
        "audit",
    ]
