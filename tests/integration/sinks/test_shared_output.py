"""Events and log lines on one output, from several processes."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest

# Each role is forked, as the supervisor forks its children.
PRELUDE = """
import json, os, signal, sys, time
from pipeline.common.threads import in_background
from pipeline.sinks.file import FileSettings
from procs.runtime.logs import flush_logs, make_logger
from tests.support.sending import sender

def fork(role, *args):
    if not (pid := os.fork()):
        role(*args)
        flush_logs(60)
        os._exit(0)
    return pid

def send(path, size, count):
    events = [json.dumps({"event": "sent", "n": n, "x": "x" * size}).encode() for n in range(count)]
    assert sender(FileSettings("s", path=path, timeout=60))(*events).reply == "written"

log = make_logger("tests", "info")
"""

MANY_WRITERS = """
def two_sinks():
    other = in_background(lambda: send(sys.argv[1], 9_000, 50))
    send("/dev/stdout", 300_000, 10)
    other.result()

def log_lines():
    for _ in range(200):
        log.info("logged")
        time.sleep(0.001)

for pid in [fork(role) for role in (two_sinks, two_sinks, log_lines, log_lines)]:
    assert os.waitpid(pid, 0)[1] == 0
"""


@pytest.mark.parametrize("kind", ["pipe", "socket", "file"])
def test_no_line_splits_another(tmp_path, kind):
    if kind == "file":
        ends = [os.open(tmp_path / "out", way | os.O_CREAT) for way in (os.O_RDONLY, os.O_WRONLY)]
    else:
        ends = os.pipe() if kind == "pipe" else [end.detach() for end in socket.socketpair()]
        (tmp_path / "out").symlink_to("/dev/stdout")
    command = [sys.executable, "-c", PRELUDE + MANY_WRITERS, tmp_path / "out"]
    with os.fdopen(ends[0], "rb") as reader, subprocess.Popen(command, stdout=ends[1]) as writers:
        os.close(ends[1])
        if kind == "file":
            writers.wait()
        events = Counter(json.loads(line)["event"] for line in reader)
    assert events == {"sent": 120, "logged": 400} and writers.returncode == 0


STUCK_WRITER = """
pid = fork(send, "/dev/stdout", 1_000_000, 1)
input()
os.kill(pid, signal.SIGSTOP)
log.info("meanwhile")
os.kill(pid, signal.SIGKILL)
os.waitpid(pid, 0)
print("not held up", file=sys.stderr, flush=True)
os.waitpid(fork(send, "/dev/stdout", 1, 1), 0)
flush_logs(60)
"""


def test_a_writer_stuck_in_mid_line_blocks_no_logging_and_its_death_corrupts_no_other_line():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PRELUDE + STUCK_WRITER]
    with subprocess.Popen(command, **pipes, process_group=0) as writers:
        try:
            assert select.select([writers.stdout], [], [], 60)[0]
            os.write(writers.stdin.fileno(), b"\n")
            assert select.select([writers.stderr], [], [], 60)[0]
            assert writers.stderr.readline() == b"not held up\n"
            torn, *lines = writers.stdout
        finally:
            os.killpg(writers.pid, signal.SIGKILL)
    assert torn.endswith(b"xxx\n")
    assert [json.loads(line)["event"] for line in lines] == ["sent", "meanwhile"]
