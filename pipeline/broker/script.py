"""Runs a Lua script, with its arguments and its reply as named, typed fields.

A script is a Lua module that returns a function of `args` and `bodies`. The arguments and the reply
travel as JSON. Message bodies travel beside them, so that Redis never has to escape or parse one.
"""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from importlib.resources import files
from typing import Generic, Literal, TypeVar

import msgspec

from pipeline.broker.connection import Broker
from pipeline.entry.partition import MAIN

# A full Redis must still be drained, so only a script that adds entries is refused for memory.
_FLAGS = {"reads": " flags=no-writes", "drains": " flags=allow-oom", "adds": ""}
_REQUIRE = re.compile(r"require\('([\w.]+)'\)")
# Redis has no `require`, so each script carries the modules that it needs, and this loader.
_LOADER = """
local loaders, modules = {}, {}
local function require(name)
  modules[name] = modules[name] or loaders[name]()
  return modules[name]
end"""


class Fields(msgspec.Struct, omit_defaults=True):
    """A script's arguments or reply. A field that has its default value is nil in Lua."""


class Done(Fields):
    """The reply of a script that has nothing to say."""


class Request(Fields):
    """Something that a stage asks of Redis. The stage gets what `run` returns as a message."""

    def run(self, broker: Broker) -> object:
        raise NotImplementedError


class _Context(Fields):
    prefix: str
    group: str
    node: str
    process: str
    script: str
    confirmed_writes: dict[str, int]
    token: str | None = None
    # This is nil in Lua for the main stream, and the next is nil if there is only one partition.
    partition: int = MAIN
    partitions: int = 1


Args = TypeVar("Args", bound=Fields)
Reply = TypeVar("Reply", bound=Fields)


class Script(Generic[Args, Reply]):
    """`name` is the module's dotted path under pipeline/.

    With `once`, a call that is repeated after a lost reply gets that reply, and changes nothing.
    """

    def __init__(
        self,
        name: str,
        args: type[Args],
        reply: type[Reply],
        effect: Literal["reads", "drains", "adds"] = "drains",
        *,
        once: bool = False,
    ) -> None:
        self.name = name
        self.args = args
        self._effect = effect
        self._once = once
        self._decode = msgspec.json.Decoder(reply).decode

    def run(self, broker: Broker, args: Args, bodies: Sequence[bytes] = ()) -> Reply:
        return self.run_for_bodies(broker, args, bodies)[0]

    def run_for_bodies(
        self, broker: Broker, args: Args, bodies: Sequence[bytes] = ()
    ) -> tuple[Reply, list[bytes]]:
        """Runs a script that returns a list of bodies after its reply."""
        caller = broker.caller
        encoded = msgspec.json.encode(args)
        context = _Context(
            prefix=broker.prefix,
            group=broker.settings.group,
            node=broker.node,
            process=caller.process,
            script=self.name,
            confirmed_writes=caller.confirmed_writes(),
            token=caller.token_for(self.name, (encoded, *bodies)) if self._once else None,
            partition=broker.partition,
            partitions=broker.settings.partitions,
        )
        arguments = (msgspec.json.encode(context), encoded, *bodies)
        reply, returned_bodies, write_count = broker.evaluate(self.source, arguments)
        caller.note_reply(self.name, write_count)
        return self._decode(reply), returned_bodies

    @cached_property
    def source(self) -> str:
        call = f"return require('broker.run')(require('{self.name}'))"
        modules = _required_by(call)
        loaders = [f"loaders['{name}'] = function()\n{text}end" for name, text in modules.items()]
        return "\n".join([f"#!lua{_FLAGS[self._effect]}", _LOADER, *loaders, call])


def _required_by(text: str) -> dict[str, str]:
    """Returns the text of each module that this Lua requires, directly or not."""
    modules: dict[str, str] = {}
    names = _REQUIRE.findall(text)
    while names:
        name = names.pop()
        if name not in modules:
            modules[name] = _read_module(name)
            names += _REQUIRE.findall(modules[name])
    return modules


@cache
def _read_module(name: str) -> str:
    return (files("pipeline") / f"{name.replace('.', '/')}.lua").read_text()
