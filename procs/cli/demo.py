import asyncio

import click

from procs.demo import script


@click.command("demo", epilog="Example: logmq demo --entries 100000")
@click.option("--entries", type=click.IntRange(1, 10**7), default=30_000, show_default=True)
def command(entries: int) -> None:
    """Run the real service on made-up traffic and a local sink, in a temporary folder.

    The demo ignores your settings, and needs only redis-server on PATH.
    """
    asyncio.run(script.play(entries))
