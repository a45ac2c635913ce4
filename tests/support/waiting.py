import socket
import time


def eventually(check, timeout=60, pause=0.03):
    """Returns the first true value of `check()`. The timeout only ends a test that has failed."""
    give_up = time.monotonic() + timeout
    while True:
        if value := check():
            return value
        if time.monotonic() > give_up:
            code = check.__code__
            raise AssertionError(f"never came true: {code.co_filename}:{code.co_firstlineno}")
        time.sleep(pause)


_reserved = []


def spare_port():
    """The port stays bound, so that no outgoing connection takes it while its server is down."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return holder.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
