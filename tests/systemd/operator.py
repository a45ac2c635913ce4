"""What an operator types, taken from the manual where it has the commands."""

import json

from tests.support.entries import ndjson
from tests.support.manual import examples
from tests.support.waiting import eventually
from tests.systemd.machine import TIMEOUT

INSTALL, SECRET, UPGRADE = examples("install.md", "sh")
AUDIT = "/var/log/logmq/events.ndjson"
AUDIT_SINK = f'[[sinks]]\nname = "audit"\ntype = "file"\npath = "{AUDIT}"\n'


def install(machine, settings, before=""):
    """The editor adds `settings` to the example file, after it has run `before` on `$file`."""
    machine.write("/root/added.toml", settings)
    editor = f'#!/bin/sh -e\nfor file; do :; done\n{before}\ncat /root/added.toml >>"$file"\n'
    machine.write("/usr/local/bin/edit", editor)
    machine.run(f"chmod +x /usr/local/bin/edit; export SUDO_EDITOR=edit\n{INSTALL}")


def publish(machine, entries):
    machine.run("sudo logmq publish -", ndjson(entries))


def ask(machine, command):
    return [json.loads(line) for line in machine.run(f"sudo logmq {command} --json").splitlines()]


def events(machine, path=AUDIT):
    return [json.loads(line) for line in machine.run(f"cat {path} 2>&- || true").splitlines()]


def attempts(machine, path=AUDIT):
    """The ids of those whose event is there, with any repeats."""
    found = [event for event in events(machine, path) if event["topic"].startswith("attempt.")]
    return sorted(event["data"]["attempt"]["id"] for event in found)


def logged(machine, event):
    lines = machine.run("journalctl --boot --unit logmq --output cat").splitlines()
    found = [json.loads(line) for line in lines if line.startswith("{")]
    return [line for line in found if line["event"] == event]


def until(check):
    return eventually(check, TIMEOUT / 3, pause=2)
