import socket
from types import SimpleNamespace

import pytest

from pipeline.settings.schema import Settings
from pipeline.stages.core import Command
from procs.runtime.child import Child


@pytest.mark.parametrize("unread_heartbeats", [0, 1])
def test_the_supervisors_end_is_a_command_to_stop(unread_heartbeats):
    supervisors, own = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with own:
        child = Child(SimpleNamespace(settings=Settings()), "shard", 0, own)
        for _ in range(unread_heartbeats):
            child.send_heartbeat()
        supervisors.close()
        assert child.take_command() is Command.STOP
