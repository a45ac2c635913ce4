"""Reads a YAML file as Go's yaml.v3 does, where a setting's type decides what a value means."""

import base64
import contextlib
import re

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from pipeline.errors import SettingsError

# yaml.v3 is a port of libyaml. PyYAML's pure Python parser refuses some input that both accept,
# such as tabs.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULL, _MERGE, _BINARY = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge", "binary"))


class YamlFile:
    """A YAML file whose values are looked up by dotted keys. A null value counts as absent."""

    def __init__(self, data: bytes, file: str) -> None:
        self._file = file
        try:
            self._root: Node | None = next(yaml.compose_all(data, _LOADER), None)
        except (yaml.YAMLError, RecursionError) as error:
            # PyYAML's message would quote the line, which may hold a secret.
            mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise SettingsError(f"{file} is not valid YAML{where}") from None

    def has(self, key: str) -> bool:
        return self._find(key) is not None

    def text(self, key: str) -> str | None:
        """Returns a value as it is written, so that a password of digits keeps leading zeros."""
        node = self._find(key)
        return None if node is None else self._text(node, key)

    def texts(self, key: str) -> list[str]:
        node = self._find(key)
        if not isinstance(node, SequenceNode):
            raise SettingsError(f"{key} in {self._file}: expected a list, such as [a, b]")
        return [self._text(item, key) for item in node.value if item.tag != _NULL]

    def _text(self, node: Node, key: str) -> str:
        if isinstance(node, ScalarNode):
            if node.tag != _BINARY:
                return str(node.value)
            with contextlib.suppress(ValueError):
                return base64.b64decode(node.value).decode(errors="surrogateescape")
        raise SettingsError(f"{key} in {self._file}: expected a plain value")

    def _find(self, key: str) -> Node | None:
        node = self._root
        for step in key.split("."):
            if node is None or node.tag == _NULL:
                return None
            node = self._members(node, key, ()).get(step)
        return None if node is None or node.tag == _NULL else node

    def _members(self, node: Node, key: str, merging: tuple[Node, ...]) -> dict[str, Node]:
        """Returns a mapping's members. Its own keys override those from `<<`.

        If `<<` lists several mappings, the first that has a key gives its value.
        """
        if not isinstance(node, MappingNode) or node in merging:
            raise SettingsError(f"{self._file}: expected a mapping above {key}")
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for name, value in node.value:
            if name.tag == _MERGE:
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._members(other, key, (*merging, node)) | merged
            elif own.setdefault(str(name.value), value) is not value:
                line = name.start_mark.line + 1
                raise SettingsError(f"{self._file}, line {line}: its key is given twice")
        return merged | own


def as_decimal(text: str) -> str:
    """Returns a YAML number in decimal, so "010" becomes "8". Other text is returned as it is."""
    digits = text.replace("_", "")
    with contextlib.suppress(ValueError):
        return str(int(digits, 8 if re.fullmatch(r"[+-]?0[0-7]+", digits) else 0))
    with contextlib.suppress(ValueError, OverflowError):
        return str(int(float(digits)))
    return text
