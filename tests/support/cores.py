"""Builds the stages' cores for tests, which then need no process, Redis or clock."""

from pipeline.entry.parsing import parse
from pipeline.settings.load import from_table
from pipeline.settings.sizing import Host, make_plan
from pipeline.stages.core import Send
from tests.support.entries import make, to_bytes


def configure(*sinks, **table):
    """Returns settings and their plan. Each sink is a table of keys beyond its name and URL."""
    named = [{"name": f"s{n}", "url": "http://sink"} | sink for n, sink in enumerate(sinks)]
    settings = from_table(table | {"sinks": named})
    return settings, make_plan(settings, Host(cores=2, open_files=1024))


def entry(number, status="success"):
    return parse(to_bytes(make(number, status)), f"1-{number}", 1)


def tell(core, *messages, now=0):
    """Gives a core these messages, and returns what it then wants done."""
    for message in messages:
        core.receive(message, now)
    return core.step(now)


def kinds(actions):
    """Names each action by its type, and a `Send` by its frame's."""
    return [type(a.frame if isinstance(a, Send) else a).__name__ for a in actions]
