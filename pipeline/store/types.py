"""The types of store, by the scheme of their URL. Only the one in use is imported."""

from importlib import import_module

from pipeline.store.interface import Reader, Target, Writer

# Each package has the modules `writer` and `reader`, and each of those a function `connect`.
# `writer` also has ONE_WRITER.
_PACKAGES = {
    "sqlite": "pipeline.store.sqlite",
    "postgres": "pipeline.store.postgres",
    "postgresql": "pipeline.store.postgres",
    "outpost": "pipeline.outpost.tables",  # Settings.store_url puts this before the URL.
}


def open_writer(url: str) -> Writer:
    writer: Writer = import_module(f"{_package(url)}.writer").connect(url)
    return writer


def open_target(url: str) -> Target:
    """Outpost's service leaves out rows that a copy must put back, so it has a writer for that."""
    module = "restorer" if url.startswith("outpost:") else "writer"
    target: Target = import_module(f"{_package(url)}.{module}").connect(url)
    return target


def open_reader(url: str, seconds: float | None = None) -> Reader:
    """After `seconds`, its methods raise TooSlowError."""
    reader: Reader = import_module(f"{_package(url)}.reader").connect(url, seconds)
    return reader


def has_one_writer(url: str) -> bool:
    """Whether a second writer would only wait for the first."""
    return bool(import_module(f"{_package(url)}.writer").ONE_WRITER)


def _package(url: str) -> str:
    return _PACKAGES[url.partition(":")[0]]
