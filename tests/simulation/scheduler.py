"""The virtual clock, and the processes and threads that run by it.

Each thread is a greenlet, so the stages' own loops run unchanged, and can be stopped in any call.
Only the scheduler decides which runs next, so a seed always gives the same order.
"""

import heapq
import itertools
from math import inf

import greenlet


class Scheduler:
    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.trace = []
        self.thread = None
        self._queue = []
        self._order = itertools.count()

    def note(self, who, *words):
        self.trace.append(f"{self.now:10.6f} {who} {' '.join(map(str, words))}")

    def after(self, seconds, callback):
        heapq.heappush(self._queue, (self.now + seconds, next(self._order), callback))

    def run_until(self, end):
        while self._queue and self._queue[0][0] <= end:
            self.now, _, callback = heapq.heappop(self._queue)
            callback()
        self.now = end

    def sleep(self, seconds):
        self.thread.wait(seconds)


class Process:
    """A group of threads that stall and die together."""

    def __init__(self, scheduler, name):
        self.scheduler = scheduler
        self.name = name
        self.is_alive = True
        self.stalled_until = -inf
        self.trap = None
        self.loses_reply_to = None
        self._threads = []

    def spawn(self, work):
        self._threads.append(Thread(self, work))
        return self._threads[-1]

    def step(self, label):
        """Marks a point just before or after some I/O, where a trap may kill or stall it."""
        if self.trap and self.trap.is_sprung_by(label):
            trap = self.trap
            self.trap = None
            self.scheduler.note(self.name, "trapped at", label)
            self.scheduler.after(0, trap.action)
            self.scheduler.sleep(0)

    def stall(self, seconds):
        self.stalled_until = max(self.stalled_until, self.scheduler.now + seconds)

    def kill(self):
        self.is_alive = False
        for thread in self._threads:
            thread.kill()


class Trap:
    """Springs at the `count`th step whose label has this word."""

    def __init__(self, word, count, action):
        self._word = word
        self._count = count
        self.action = action

    def is_sprung_by(self, label):
        self._count -= self._word in label
        return self._count == 0


class Thread:
    def __init__(self, process, work):
        self._process = process
        self._scheduler = process.scheduler
        self._greenlet = greenlet.greenlet(work, parent=_root())
        self._wait_number = 0
        self._is_idle = False
        self._is_woken = False
        self._resume_after(0)

    def wait(self, seconds):
        self._resume_after(seconds)
        self._greenlet.parent.switch()

    def idle(self, seconds):
        """Waits as a poll does, which `wake` ends early."""
        if not self._is_woken:
            self._is_idle = True
            self.wait(seconds)
            self._is_idle = False
        self._is_woken = False

    def wake(self):
        if self._is_idle and not self._is_woken:
            self._resume_after(0)
        self._is_woken = True

    def kill(self):
        if self._greenlet:
            self._greenlet.parent = greenlet.getcurrent()
            self._greenlet.throw()

    def _resume_after(self, seconds):
        self._wait_number += 1
        if seconds < inf:
            number = self._wait_number
            self._scheduler.after(seconds, lambda: self._resume(number))

    def _resume(self, number):
        scheduler = self._scheduler
        if number != self._wait_number or not self._process.is_alive:
            return
        if self._process.stalled_until > scheduler.now:
            self._resume_after(self._process.stalled_until - scheduler.now + 1e-9)
            return
        scheduler.thread = self
        self._greenlet.switch()


def _root():
    root = greenlet.getcurrent()
    while root.parent:
        root = root.parent
    return root


class HostClock:
    """One host's `time` module. Its two clocks start anywhere, and its wall clock may jump."""

    def __init__(self, scheduler, unix_start):
        self._scheduler = scheduler
        self._boot_offset = scheduler.random.uniform(10, 10**5)
        self.unix_offset = unix_start
        self.sleep = scheduler.sleep

    def monotonic(self):
        return self._scheduler.now + self._boot_offset

    def time(self):
        return self._scheduler.now + self.unix_offset
