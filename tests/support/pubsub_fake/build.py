"""Builds the fake into build/. `make test` does so first, since a first build can take minutes."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

_SOURCE = Path(__file__).parent
_BUILD = _SOURCE.parents[2] / "build"


def build(go):
    """Returns the program's path, and builds it with the command `go` unless it is up to date."""
    sources = b"".join((_SOURCE / name).read_bytes() for name in ("main.go", "go.mod", "go.sum"))
    program = _BUILD / f"pubsub-fake-{hashlib.sha256(sources).hexdigest()[:12]}"
    _BUILD.mkdir(exist_ok=True)
    with (_BUILD / "pubsub-fake.lock").open("w") as lock, tempfile.TemporaryDirectory() as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several test processes may get here at once.
        if not program.exists():
            unfinished = program.with_suffix(".new")
            command = [_recent_go(go, Path(folder)), "build", "-buildvcs=false", "-o", unfinished]
            subprocess.run(command, cwd=_SOURCE, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
            unfinished.rename(program)
    return program


def _recent_go(go, folder):
    """Returns `go` if it is as new as go.mod asks, and else fetches that version into `folder`.

    Debian 12 has Go 1.19, which cannot switch versions by itself. But Go's releases are modules
    too, so any version can download one and verify its checksum.
    """

    def ask(*words):
        return subprocess.check_output([go, *words], cwd=folder, text=True)

    needed = re.search(r"^go (.*)", (_SOURCE / "go.mod").read_text(), re.MULTILINE)[1]
    version, system, machine = ask("env", "GOVERSION", "GOOS", "GOARCH").splitlines()
    if _numbers(version) >= _numbers(needed):
        return go
    module = f"golang.org/toolchain@v0.0.1-go{needed}.{system}-{machine}"
    root = folder / "go"
    downloaded = json.loads(ask("mod", "download", "-json", module))["Dir"]
    shutil.copytree(downloaded, root)
    for path in [root, *root.rglob("*")]:
        path.chmod(0o755)  # A module's files are read-only, and none is executable.
    return root / "bin/go"


def _numbers(version):
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


if __name__ == "__main__" and (installed := shutil.which("go")):
    build(installed)
