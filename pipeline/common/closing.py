"""Closes a connection that cannot be handed over."""

import contextlib
from collections.abc import Iterator
from typing import Protocol


class _Closable(Protocol):
    def close(self) -> None: ...


@contextlib.contextmanager
def closed_on_error(resource: _Closable) -> Iterator[None]:
    try:
        yield
    except BaseException:
        resource.close()
        raise
