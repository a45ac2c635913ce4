"""The two disks of a test machine: a small Debian, and the clone and wheels to install from."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import need

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "build/systemd"
RELEASE = "614a3e9"

_SET_UP = """
export DEBIAN_FRONTEND=noninteractive
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
echo 127.0.0.1 localhost >/etc/hosts && echo localhost >/etc/hostname
apt-get update
apt-get install -y --no-install-recommends linux-image-cloud-amd64 systemd-sysv udev dbus \\
    qemu-guest-agent sudo make git curl openssl procps python3-venv postgresql rabbitmq-server
systemctl disable postgresql rabbitmq-server epmd.socket
# `make install` is to install this one itself, and the machine has no network.
apt-get install -y --no-install-recommends --download-only redis-server
rm /usr/sbin/policy-rc.d /etc/resolv.conf
printf '[global]\\nno-index = true\\nfind-links = /srv/wheels\\n' >/etc/pip.conf
printf '/dev/vda / ext4 defaults\\n/dev/vdb /srv ext4 defaults\\n' >/etc/fstab
"""


def _run(*words, **options):
    subprocess.run([str(word) for word in words], check=True, **options)


def system_disk():
    """It is kept, with its kernel beside it, until `make clean`."""
    disk = KEPT / "debian.img"
    tree = KEPT / "tree"
    if not disk.exists():
        if os.geteuid() != 0:
            pytest.fail("debootstrap needs root")
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir(parents=True)
        _run(need("debootstrap"), "--variant=minbase", "--arch=amd64", "bookworm", tree)
        _run(need("chroot"), tree, "sh", "-ec", _SET_UP, env={"PATH": "/usr/sbin:/usr/bin"})
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(next(tree.glob(f"boot/{name}-*")), KEPT / name)
        _format(tree, KEPT / "partial.img", "6G").rename(disk)
        shutil.rmtree(tree)
    return disk


def source_disk(folder):
    """Its clone is at the latest release, and `git pull` brings the working tree."""
    tree = folder / "srv"
    origin = tree / "origin"
    clone = tree / "logmq"
    _run("git", "clone", "--quiet", ROOT, origin)
    git = ["git", "-C", origin, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    _run(*git, "checkout", "--quiet", "-B", "main")
    _run(*git, f"--work-tree={ROOT}", "add", "--all")
    _run(*git, "commit", "--quiet", "--allow-empty", "--message", "The working tree")
    _run("git", "clone", "--quiet", origin, clone)
    _run("git", "-C", clone, "remote", "set-url", "origin", "/srv/origin")
    _download(clone, "outpost", tree / "wheels")
    _run("git", "-C", clone, "reset", "--quiet", "--hard", RELEASE)
    _download(clone, "fast", tree / "wheels")
    return _format(tree, folder / "srv.img", "1G")


def _download(clone, extra, wheels):
    targets = ["manylinux2014", "manylinux_2_27", "manylinux_2_28", "manylinux_2_34"]
    flags = ["--quiet", "--only-binary=:all:", "--python-version=3.11", f"--dest={wheels}"]
    flags += [f"--platform={target}_x86_64" for target in targets]
    wanted = ["-c", "constraints.txt", f".[{extra}]", "setuptools", "wheel"]
    wanted += ["async-timeout"]  # redis needs it on Debian's Python, though not on later ones.
    _run(sys.executable, "-m", "pip", "download", *flags, *wanted, cwd=clone)


def _format(tree, disk, size):
    _run(need("mke2fs"), "-q", "-F", "-t", "ext4", "-d", tree, disk, size)
    return disk
