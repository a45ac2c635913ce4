import contextlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, BinaryIO, NamedTuple

import click

from pipeline.broker.connection import Broker
from pipeline.broker.replication import Replication
from pipeline.broker.stream.publish import in_chunks, publish_to_partitions
from pipeline.common.text import plural
from pipeline.entry.files import read_entries
from pipeline.errors import EntryError, OutageError
from pipeline.settings.schema import Settings
from procs.cli import context, output
from procs.cli.options import config_option, json_option


class CheckedFile(NamedTuple):
    file: IO[bytes]
    entries: int


@click.command("publish", epilog="Example: logmq publish attempts.ndjson")
@click.argument("file", type=click.File("rb"))
@json_option
@config_option
def command(file: BinaryIO, as_json: bool) -> None:
    """Put the entries in FILE on the stream: NDJSON or a JSON array, or - for standard input.

    If any entry is invalid, the error names it and nothing is published.
    """
    settings = context.load_settings()
    broker = context.open_broker(settings)
    with checked_entries(file, settings) as checked:
        publish_all(broker, checked)
    if as_json:
        output.write_json([{"published": checked.entries}])
    else:
        output.say(f"published {plural(checked.entries, 'entry', 'entries')}")


@contextlib.contextmanager
def checked_entries(file: BinaryIO, settings: Settings) -> Iterator[CheckedFile]:
    """Checks a whole file, and yields a copy to publish, since stdin cannot be read twice."""
    with tempfile.TemporaryFile() as copy:
        count = 0
        try:
            with _progress(
                "checking", read_entries(file, settings.broker.max_entry_bytes)
            ) as bodies:
                for body in bodies:
                    copy.write(body.replace(b"\n", b" ") + b"\n")
                    count += 1
        except EntryError as error:
            raise EntryError(f"{file.name}: {error}; nothing was published") from None
        copy.seek(0)
        yield CheckedFile(copy, count)


def publish_all(broker: Broker, checked: CheckedFile) -> None:
    done = 0
    replication = Replication(broker)
    try:
        with _progress(
            "publishing", (line[:-1] for line in checked.file), checked.entries
        ) as bodies:
            for chunk in in_chunks(bodies):
                publish_to_partitions(replication, chunk)
                done += len(chunk)
    except OutageError as error:
        progress = f"the first {done:,} entries were published, and the next few may have been"
        raise OutageError(f"{error}; {progress}") from None


def _progress(
    label: str, items: Iterable[bytes], length: int | None = None
) -> contextlib.AbstractContextManager[Iterable[bytes]]:
    hidden = not sys.stderr.isatty()
    return click.progressbar(
        items,
        length,
        label,
        hidden,
        show_pos=True,
        file=sys.stderr,
        update_min_steps=length // 100 + 1 if length else 1000,
    )
