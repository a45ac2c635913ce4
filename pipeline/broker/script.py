"""A Lua script, with its arguments and its reply as named, typed fields.

Both cross as JSON. Bodies go beside them, so that Redis never has to escape or parse one.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from typing import Generic, Literal, TypeVar

import msgspec

from pipeline.broker.connection import Broker

# A full Redis must still be drained, so only what adds entries is refused for lack of memory.
_FLAGS = {"reads": " flags=no-writes", "drains": " flags=allow-oom", "adds": ""}
_INCLUDE = re.compile(r"^--include (.*)", re.MULTILINE)


class Fields(msgspec.Struct, omit_defaults=True):
    """A field at its default is nil in Lua. An empty list in a reply comes back as its default."""


Args = TypeVar("Args", bound=Fields)
Reply = TypeVar("Reply", bound=Fields)


class Script(Generic[Args, Reply]):
    """With `once`, a call that is repeated after a lost reply gets that reply, and does nothing."""

    def __init__(
        self,
        path: str,
        args: type[Args],
        reply: type[Reply],
        effect: Literal["reads", "drains", "adds"] = "drains",
        *,
        once: bool = False,
    ) -> None:
        self._path = path
        self._effect = effect
        self._once = once
        self._decode = msgspec.json.Decoder(reply).decode

    def run(self, broker: Broker, args: Args, bodies: Sequence[bytes] = ()) -> Reply:
        return self.run_for_bodies(broker, args, bodies)[0]

    def run_for_bodies(
        self, broker: Broker, args: Args, bodies: Sequence[bytes] = ()
    ) -> tuple[Reply, list[bytes]]:
        """For a script that returns a list of bodies after its reply."""
        encoded = msgspec.json.encode(args)
        caller = broker.caller.begin(self._path, (encoded, *bodies) if self._once else None)
        reply, returned, write_count = broker.evaluate(self._source, (encoded, caller, *bodies))
        broker.caller.end(self._path, write_count)
        return self._decode(reply), returned

    @cached_property
    def _source(self) -> str:
        paths = ["common.lua", *(["caller.lua"] if self._once else []), self._path]
        *included, main = _with_includes(paths).values()
        head = f"#!lua{_FLAGS[self._effect]}"
        end = "return answer_once(main)" if self._once else "return answer(main())"
        return "\n".join([head, *included, "local function main()", main, "end", end])


def _with_includes(paths: list[str]) -> dict[str, str]:
    """Each file's text, once, after those that its `--include` lines name."""
    texts: dict[str, str] = {}
    for path in paths:
        text = (files(__package__) / path).read_text()
        texts |= _with_includes(_INCLUDE.findall(text)) | {path: text}
    return texts
