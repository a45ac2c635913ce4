"""The life of a child process: its start, its heartbeat, its orders and its end."""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from math import ceil
from typing import Any, NoReturn, Protocol, TypeVar

import zmq
from setproctitle import setproctitle

from pipeline.broker.connection import Broker
from pipeline.errors import LogmqError, NeedsPersonError, OutageError, StoreOutageError
from pipeline.flow import NEVER
from pipeline.telemetry.model import CounterKey, Heartbeat, Outage
from procs.runtime import control
from procs.runtime.control import Order
from procs.runtime.host import grow_file_table, keep_freed_memory
from procs.runtime.logs import Summariser, flush_logs, make_logger
from procs.runtime.node import Node, process_name

HEARTBEAT_INTERVAL = 0.5
RETRY_INTERVAL = 0.25  # during an outage

_LAST_LINES = 2.0  # A child that failed waits this long for stdout, since its restart waits too.
_PR_SET_PDEATHSIG = 1
T = TypeVar("T")


class Stage(Protocol):
    def sources(self) -> Iterable[Any]:
        """The ZeroMQ sockets and file descriptors that wake it."""

    def step(self, now: float) -> float | None:
        """Does what is due. Returns when to call it again at the latest, or None when finished."""

    def describe(self, heartbeat: Heartbeat) -> None:
        """Adds its state to a heartbeat."""


class Child:
    """A child's link to its supervisor."""

    def __init__(self, node: Node, role: str, index: int, channel: socket.socket) -> None:
        self.node = node
        self.role = role
        self.index = index
        self._channel = channel
        self.log = make_logger(role, node.settings.log.level)
        self.repeats = Summariser(self.log)
        self.counts: defaultdict[CounterKey, float] = defaultdict(float)
        self.drain_began = NEVER  # From then on it takes no new work.
        self.stopping = False  # Nothing more will come from upstream.
        self.may_take = False  # for the source: the other stages can finish what it takes
        self.has_started = False  # Its first heartbeat tells the supervisor that it has.
        self._outages: dict[str, Outage] = {}
        self.warnings: dict[str, str] = {}  # by subject; `status` shows each while it is here
        self.on_reload: Callable[[], None] = lambda: None
        self._describe: Callable[[Heartbeat], None] = lambda heartbeat: None
        self._heartbeat_at = time.monotonic()
        self._cpu = time.process_time()

    def fileno(self) -> int:
        return self._channel.fileno()

    def broker(self) -> Broker:
        return self.node.broker(process_name(self.role, self.index))

    def announce(self, **fields: object) -> None:
        self.log.info("started", index=self.index, **fields)
        self.heartbeat()

    def run(self, stage: Stage) -> None:
        poller = zmq.Poller()
        for source in (self.fileno(), *stage.sources()):
            poller.register(source, zmq.POLLIN)
        self._describe = stage.describe
        self.announce()
        while (wake_at := stage.step(time.monotonic())) is not None:
            wait = min(wake_at, self._heartbeat_at + HEARTBEAT_INTERVAL) - time.monotonic()
            ready = dict(poller.poll(ceil(max(0, wait) * 1000)))
            if self.fileno() in ready:
                self.take_order()
            self.heartbeat_if_due()

    def take_order(self) -> None:
        """Call it when `fileno` is readable."""
        try:
            data = self._channel.recv(control.LONGEST)
        except ConnectionResetError:  # The supervisor died with a heartbeat unread.
            data = b""
        order = control.decode(data, Order) if data else Order.STOP
        if order is Order.RELOAD:
            self.on_reload()
        elif order in (Order.PAUSE, Order.RESUME):
            self.may_take = order is Order.RESUME
        else:
            self.drain_began = min(self.drain_began, time.monotonic())
            self.stopping |= order is Order.STOP

    def heartbeat_if_due(self) -> None:
        """Beats if it is time. A child that does not call this for long is taken to be hung."""
        if (now := time.monotonic()) >= self._heartbeat_at + HEARTBEAT_INTERVAL:
            self.repeats.flush(now)
            self.heartbeat()
            flush_logs()

    def heartbeat(self, *, suspects: list[str] | None = None) -> None:
        now = time.monotonic()
        cpu = time.process_time()
        share = (cpu - self._cpu) / max(now - self._heartbeat_at, HEARTBEAT_INTERVAL)
        heartbeat = Heartbeat(
            now, round(share, 3), list(self.counts.items()), dict(self._outages), suspects=suspects
        )
        heartbeat.warnings = list(self.warnings.values())
        self._describe(heartbeat)
        self._heartbeat_at = now
        self._cpu = cpu
        self.has_started = True
        with contextlib.suppress(BlockingIOError):  # The counts go with a later heartbeat.
            self._channel.send(control.encode(heartbeat), socket.MSG_DONTWAIT)
            self.counts.clear()

    def set_outage(self, dependency: str, error: OutageError | None) -> None:
        """The supervisor logs it, once for the whole node."""
        changed = (dependency in self._outages) != (error is not None)
        if error is None:
            self._outages.pop(dependency, None)
        else:
            self._outages[dependency] = Outage(str(error), isinstance(error, NeedsPersonError))
        if changed:
            self.heartbeat()

    def with_redis(self, call: Callable[[], T]) -> T:
        """Repeats an idempotent call until Redis answers it."""
        while True:
            try:
                result = call()
            except OutageError as error:
                self.set_outage("store" if isinstance(error, StoreOutageError) else "redis", error)
                time.sleep(RETRY_INTERVAL)
                self.heartbeat_if_due()
            else:
                self.set_outage("redis", None)
                self.set_outage("store", None)
                self.heartbeat_if_due()  # One step may make many calls.
                return result

    def report_failure(self, code: int, cause: str) -> None:
        with contextlib.suppress(OSError):
            heartbeat = Heartbeat(counts=list(self.counts.items()), failure=(code, cause[:1000]))
            self._channel.send(control.encode(heartbeat), socket.MSG_DONTWAIT)


def die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # It died before the call.
        os._exit(1)


def run_child(child: Child, main: Callable[[Child], None], parent: int) -> NoReturn:
    """All that a forked child does. It never returns into the supervisor's code."""
    code = 1
    try:
        die_with(parent)
        signal.set_wakeup_fd(-1)
        # Ctrl-C reaches the whole group, but only the supervisor knows the order to stop in.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        setproctitle(f"logmq: {process_name(child.role, child.index)}")
        # Work makes many short-lived objects and no cycles, so frequent collection finds nothing.
        gc.freeze()
        gc.set_threshold(100_000)
        keep_freed_memory()
        grow_file_table(child.fileno())
        main(child)
        child.repeats.flush()
        child.heartbeat()
        code = 0
    except LogmqError as error:
        code = error.exit_code
        child.report_failure(code, str(error))
    except BaseException as error:
        child.log.error("crashed", exc_info=True)
        child.report_failure(code, f"{type(error).__name__}: {error}")
    finally:
        try:
            flush_logs(_LAST_LINES if code else NEVER)
        finally:
            os._exit(code)
