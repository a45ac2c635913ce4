"""Drives a transport as a delivery process does."""

import select
import time
from zlib import crc32

from pipeline.flow.work import DeliveryTag, Event, EventRef


def batch_of(*bodies):
    ref = EventRef(DeliveryTag(""), "", 1, "s", 1, 0, "")
    return [Event(ref, f"id{crc32(body)}", body, 1, 1) for body in bodies]


def collect(transport, count):
    sent = []
    while len(sent := sent + transport.collect(time.monotonic())) < count:
        select.select([transport], [], [], min(max(0, transport.wake_at() - time.monotonic()), 9))
    return sent


def sender(settings):
    """Returns a function that sends bodies as one batch, and returns the result."""
    transport = settings.open(1)

    def send(*bodies):
        transport.start([batch_of(*bodies or [b"{}"])], time.monotonic())
        return collect(transport, 1)[0][1]

    return send


def outcomes(settings, *bodies):
    """Of events that are all in flight together."""
    transport = settings.open(50)
    batches = [[event] for event in batch_of(*bodies)]
    transport.start(batches, time.monotonic())
    results = {id(batch): result for batch, result in collect(transport, len(batches))}
    return [results[id(batch)].outcome for batch in batches]
