"""The supervisor's signals. A handler only sets a flag, and the supervisor's loop acts on it."""

import os
import signal


class Signals:
    def __init__(self) -> None:
        self.stop = False
        # A second Ctrl-C forces the stop, which then does not wait for work in flight.
        self.is_forced = False
        self._reload = False
        self._wakeups, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._note)

    def fileno(self) -> int:
        return self._wakeups

    def clear_wakeups(self) -> None:
        os.read(self._wakeups, 1024)

    def take_reload(self) -> bool:
        wanted = self._reload and not self.stop
        if wanted:
            self._reload = False
        return wanted

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reload = True
            return
        self.is_forced |= self.stop and number == signal.SIGINT
        self.stop = True
