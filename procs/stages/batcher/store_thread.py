"""A thread with its own writer, so that the batcher reads on while the store works."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from pipeline.common.threads import Threads
from pipeline.errors import OutageError
from pipeline.store.interface import Store, Writer

T = TypeVar("T")


class StoreThread:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = Threads[Callable[[], None]](1)
        self._writer: Writer | None = None
        self.warnings: list[str] = []

    def fileno(self) -> int:
        return self._thread.fileno()

    def start(self, job: Callable[[], T], then: Callable[[T], None]) -> None:
        """`job` runs on the thread. `then` gets its result on the loop's, in `collect`."""
        self._thread.start(lambda: partial(then, job()))

    def collect(self) -> None:
        for future in self._thread.ended():
            future.result()()

    def use(self, call: Callable[[Writer], T]) -> T:
        """For a job. After an outage the writer is opened anew."""
        writer = self._writer or self._store.open_writer()
        self._writer = writer
        try:
            result = call(writer)
        except OutageError:
            self._writer = None
            writer.close()
            raise
        self.warnings = writer.warnings
        return result

    def close(self) -> None:
        self._thread.run(lambda: self._writer.close() if self._writer else None)
