"""Puts events on the stream for one sink, as replaying a buffered event's dead letter does."""

from collections.abc import Sequence

import msgspec

from pipeline.broker.connection import Broker
from pipeline.broker.replication import await_replicas
from pipeline.broker.stream.dead_letters import Replay
from pipeline.flow.work import Event


def resend(broker: Broker, events: Sequence[Event]) -> None:
    settings = broker.settings
    with broker.commands() as client, client.pipeline(transaction=False) as pipe:
        for event in events:
            replay = Replay(settings.group, event.ref.sink, event.id, event.ref.subject)
            pipe.xadd(broker.stream, {"body": event.body, "replay": msgspec.json.encode(replay)})
        pipe.execute()
    await_replicas(broker)
