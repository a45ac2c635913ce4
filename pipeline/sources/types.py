"""The types of source. Each is the module of its name, and only the one in use is imported."""

from importlib import import_module

from pipeline.sources.interface import Consumer, QueueDepth, Room
from pipeline.sources.settings import SourceSettings


def open_consumer(settings: SourceSettings, most: Room) -> Consumer:
    consumer: Consumer = import_module(f"{__package__}.{settings.type}").consume(settings, most)
    return consumer


def queue_depth(settings: SourceSettings) -> QueueDepth:
    """Asks the broker, and takes no message. Raises OutageError."""
    depth: QueueDepth = import_module(f"{__package__}.{settings.type}").ask_depth(settings)
    return depth
