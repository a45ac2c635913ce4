import os
import signal
import socket

import pytest


def test_systemd_is_told_and_its_watchdog_starves_while_a_stage_hangs(new_service, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}")
        systemd.settimeout(60)
        service = new_service()
        service.env |= {"NOTIFY_SOCKET": f"@{tmp_path}", "WATCHDOG_USEC": "1000000"}

        def hear(message):
            while systemd.recv(999) != message:
                pass

        service.start()
        hear(b"READY=1")
        service.reload()
        hear(b"RELOADING=1")
        hear(b"READY=1")
        hear(b"WATCHDOG=1")
        os.kill(service.pids("collector")[0], signal.SIGSTOP)
        systemd.settimeout(3)
        with pytest.raises(TimeoutError):
            while not service.logged("child_died"):
                systemd.recv(999)
        systemd.settimeout(60)
        hear(b"WATCHDOG=1")
        service.stop()
        hear(b"STOPPING=1")
