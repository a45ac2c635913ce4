import msgspec

from pipeline.entry.parsing import parse
from pipeline.events.routes import Route
from pipeline.events.routing import Router
from pipeline.flow.work import SinkEvents
from pipeline.stages.frames import ToDelivery
from tests.support.entries import make, to_bytes


def test_sinks_that_get_the_same_body_share_one_copy():
    sinks = [Route(str(n), redact=("data.attempt",) * (n % 2)) for n in range(30)]
    entry = parse(to_bytes(make(1, data="x" * 100_000)), "1-0")
    events = Router(sinks, "").events_for(entry, "key", None)
    bodies = [event.body for event in events]
    frame = ToDelivery({event.ref.sink: SinkEvents([event]) for event in events})
    frame.share_bodies()
    data = msgspec.msgpack.encode(frame)
    assert len(data) < 210_000

    frame = msgspec.msgpack.decode(data, type=ToDelivery)
    frame.restore_bodies()
    arrived = [offered.fresh[0].body for offered in frame.sinks.values()]
    assert arrived == bodies and len({*map(id, arrived)}) == 2
