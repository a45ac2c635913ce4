"""Reads a URL's query or a posted form, and keeps what was typed beside what was wrong with it."""

import difflib
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote_plus

from pipeline.common.text import clipped
from pipeline.questions.parameters import Parameter


class Form:
    """A field that is in `optional` counts as absent if it is blank, as a browser sends it."""

    def __init__(
        self, encoded: str, parameters: Sequence[Parameter], optional: Collection[str] = ()
    ) -> None:
        self.typed: dict[str, str] = {}
        self.given: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        known = {parameter.name: parameter for parameter in parameters}
        # aiohttp's own parsing would put U+FFFD in place of bad bytes.
        for pair in filter(None, encoded.split("&")):
            raw_name, _, value = pair.partition("=")
            name = unquote_plus(raw_name, errors="surrogateescape")
            if name not in known:
                close = difflib.get_close_matches(name[:100], known, 1)
                hint = f"; did you mean {close[0]}?" if close else ""
                self.errors[clipped(name, 100)] = f"is not a parameter of this route{hint}"
                return
            if name in self.typed:
                self.errors[name] = "is given twice, and takes one value"
            elif value or name not in optional:
                self._read(known[name], value)

    def require(self, parameters: Sequence[Parameter]) -> None:
        for parameter in parameters:
            if parameter.name not in self.typed:
                self.errors[parameter.name] = f"is missing; expected {parameter.metavar}"

    def _read(self, parameter: Parameter, value: str) -> None:
        self.typed[parameter.name] = unquote_plus(value, errors="surrogateescape")
        try:
            self.given[parameter.name] = parameter.read_from_url(value)
        except ValueError as error:
            self.errors[parameter.name] = str(error)
