"""An emulated machine with no network. What it writes is thrown away when it closes."""

import base64
import contextlib
import itertools
import json
import socket
import time

from tests.support.programs import need
from tests.support.servers import spawn
from tests.support.waiting import eventually

TIMEOUT = 900  # Emulated, everything takes ten times as long or more.


class Machine:
    def __init__(self, folder, system_disk, source_disk):
        self._address = folder / "agent"
        self._ids = itertools.count()
        options = f"""
            -accel tcg -cpu Nehalem -smp 2 -m 3G -nodefaults -display none
            -kernel {system_disk.parent}/vmlinuz -initrd {system_disk.parent}/initrd.img
            -drive file={system_disk},format=raw,if=virtio,snapshot=on
            -drive file={source_disk},format=raw,if=virtio,snapshot=on
            -serial file:{folder}/console.log -device virtio-serial
            -chardev socket,id=agent,path={self._address},server=on,wait=off
            -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
        """.split()
        kernel = "root=/dev/vda console=ttyS0 mitigations=off"
        self._process = spawn([need("qemu-system-x86_64"), *options, "-append", kernel])
        self._await_boot()

    def run(self, script, stdin=b"", code=0):
        """Runs it in the clone, as root, and returns what it printed."""
        words = ["-ec", f"exec 2>&1; cd /srv/logmq; export HOME=/root\n{script}"]
        call = {"path": "/bin/sh", "arg": words, "capture-output": True}
        call |= {"input-data": base64.b64encode(stdin).decode()} if stdin else {}
        process = self._ask("guest-exec", call, TIMEOUT)
        while not (status := self._ask("guest-exec-status", process, TIMEOUT))["exited"]:
            time.sleep(0.5)
        printed = base64.b64decode(status.get("out-data", "")).decode()
        assert code is None or status.get("exitcode") == code, f"{script}\n{printed}"
        return printed

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); cat >{path}", text.encode())

    def unit(self, name, fact):
        return self.run(f"systemctl show --value --property {fact} {name}").strip()

    def reboot(self):
        before = self.run("cat /proc/sys/kernel/random/boot_id")
        self.run("systemd-run --on-active=2 --timer-property=AccuracySec=1 systemctl reboot")
        eventually(lambda: not self._answers(), TIMEOUT)
        self._await_boot()
        assert self.run("cat /proc/sys/kernel/random/boot_id") != before

    def close(self):
        self._process.kill()
        self._process.wait()

    def _await_boot(self):
        eventually(self._answers, TIMEOUT)
        self.run("systemctl is-system-running --wait", code=None)

    def _answers(self):
        assert self._process.poll() is None, "qemu has ended"
        with contextlib.suppress(OSError):
            return self._ask("guest-ping", {}, 10) == {}
        return False

    def _ask(self, command, arguments, timeout):
        request = {"execute": command, "arguments": arguments, "id": next(self._ids)}
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(timeout)
            line.connect(str(self._address))
            line.sendall(json.dumps(request).encode())
            with line.makefile() as replies:
                # Answers to the pings that a boot outlasted may come first.
                reply = next(r for r in map(json.loads, replies) if r.get("id") == request["id"])
        assert "return" in reply, reply
        return reply["return"]
