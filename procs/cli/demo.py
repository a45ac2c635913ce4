import asyncio

import click

from procs.demo import console, script


@click.command("demo", epilog="Example: logmq demo --entries 100000")
@click.option("--entries", type=click.IntRange(1, 10**7), default=30_000, show_default=True)
@click.option(
    "--console",
    "with_console",
    is_flag=True,
    help="Serve the console over a made-up day, until you press Ctrl-C.",
)
def command(entries: int, with_console: bool) -> None:
    """Run the real service on made-up traffic and a local sink, in a temporary folder.

    The demo ignores your settings, and needs only redis-server on PATH.
    """
    asyncio.run(console.serve() if with_console else script.play(entries))
