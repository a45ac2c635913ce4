"""Keeps two services apart if one's stream has the name of the other's partition."""

from pipeline.broker.connection import FORMAT, Broker
from pipeline.errors import SettingsError


def is_another_services(partition: Broker) -> bool:
    """No partition ever stores the first format."""
    with partition.commands() as client:
        return bool(client.get(f"{partition.prefix}format") == FORMAT.encode())


def refuse_taken_name(partition: Broker) -> None:
    if is_another_services(partition):
        raise SettingsError(
            f"broker.partitions: partition {partition.partition} would be the stream "
            f"{partition.stream}, which another logmq service uses; give one of them another "
            f"broker.stream, or delete the keys {partition.prefix}* if that service is gone"
        )


def refuse_partitions_name(main: Broker) -> None:
    """Only a partition stores `seized`."""
    with main.commands() as client:
        if client.exists(f"{main.prefix}seized"):
            raise SettingsError(
                f"broker.stream: {main.stream} is a partition of another stream; to work on it, "
                "name that stream, and list the partition in broker.serve"
            )
