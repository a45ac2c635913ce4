"""What a sender adds to the private Redis leaves its files once it is finished."""

import contextlib

import redis

from procs.runtime.state_dir import StateDir
from tests.support.entries import CREDENTIAL, make, to_bytes
from tests.support.waiting import eventually


def finish_an_entry(service, name):
    address = str(StateDir(service.settings).redis_socket)
    with redis.Redis(unix_socket_path=address) as client:
        client.xadd("logmq", {"body": to_bytes(make(name))})
        eventually(lambda: not client.xlen("logmq"))


def has_credential(service):
    with contextlib.suppress(FileNotFoundError):  # A rewrite has just ended.
        files = [path for path in (service.folder / "state/redis").rglob("*") if path.is_file()]
        return any(CREDENTIAL.encode() in path.read_bytes() for path in files)
    return True


def test_finished_entries_leave_when_it_is_idle_and_at_a_stop(new_service):
    service = new_service(redis={}).start()
    finish_an_entry(service, 1)
    eventually(lambda: not has_credential(service))
    finish_an_entry(service, 2)
    service.stop()
    assert not has_credential(service) and not service.logged("redis_log_not_rewritten")
    assert service.start().streaks() == {"des": 2}


def test_what_a_crash_left_goes_after_the_next_start(new_service):
    service = new_service(redis={}).start()
    finish_an_entry(service, 1)
    service.close()
    (service.folder / "state/redis/temp-rewriteaof-77.aof").write_text(CREDENTIAL)
    service.start()
    eventually(lambda: not has_credential(service))
    assert service.streaks() == {"des": 1}
