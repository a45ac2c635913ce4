"""Outpost's variables, from the environment or else from its file, read as it reads them."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dotenv
import yaml

from pipeline.common.files import read_text
from pipeline.errors import SettingsError

_IN_CONFIG = ("config/outpost.yaml", "config/outpost/config.yaml", "config/outpost/.env")
_PLACES = (".env", ".outpost.yaml", *_IN_CONFIG, *(f"/{place}" for place in _IN_CONFIG))
# In YAML a variable is its name in lower case, nested by these beginnings.
_GROUPS = {
    "REDIS_": "redis.",
    "CLICKHOUSE_": "clickhouse.",
    "ALERT_": "alert.",
    **{f"{name.upper()}_": f"mqs.{name}." for name in
       ("rabbitmq", "aws_sqs", "gcp_pubsub", "azure_servicebus")},
    **{f"OPERATOR_EVENTS_{name.upper()}_": f"operator_events.{name}." for name in
       ("http", "aws_sqs", "gcp_pubsub", "rabbitmq")},
    "OPERATOR_EVENTS_": "operator_events.",
}  # fmt: skip
_ODD_KEYS = {"POSTGRES_URL": "postgres", "MAX_RETRY_LIMIT": "retry_max_limit"}
_EMPTY_IS_OFF = ("ALERT_CONSECUTIVE_FAILURE_COUNT", "ALERT_EXHAUSTED_RETRIES_WINDOW_SECONDS")
_TRUE, _FALSE = ("1", "t", "true", "y", "yes", "on"), ("0", "f", "false", "n", "no", "off")


class _TextLoader(yaml.BaseLoader):
    """Every value stays text, as a password of digits must; but null is none, and `<<` merges."""

    def construct_scalar(self, node: Any) -> Any:
        is_null = not node.style and node.value in ("", "~", "null", "Null", "NULL")
        return None if is_null else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        own = super().construct_mapping(node, deep=True)
        merged = own.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            own = other | own if isinstance(other, dict) else own
        return own


class Variables:
    """`named` is the file that logmq's own settings name, if any."""

    def __init__(self, env: Mapping[str, str], named: str) -> None:
        self._env = env
        found = named or env.get("CONFIG") or next(filter(_exists, _PLACES), "")
        self.file = Path(found).absolute() if found else None
        self._dotenv: Mapping[str, str | None] = {}
        self._yaml: object = None
        if self.file:
            text = read_text(self.file, "outpost.config" if named else "Outpost's CONFIG")
            if self.file.name.lower().endswith(".env"):
                self._dotenv = dotenv.dotenv_values(stream=io.StringIO(text))
            else:
                self._yaml = _parse_yaml(text, self.file)

    def find(self, name: str) -> str | None:
        """None if it is unset. An empty one is unset too, unless that has a meaning of its own."""
        may_be_empty = name in _EMPTY_IS_OFF
        if self._env.get(name) or (may_be_empty and name in self._env):
            return self._env[name]
        value = self._dotenv.get(name) or self._in_yaml(name)
        return value if value or may_be_empty else None

    def origin(self, name: str) -> str:
        if self._env.get(name) or (name in self._env and name in _EMPTY_IS_OFF):
            return name
        if self._dotenv.get(name):
            return f"{name} in {self.file}"
        if self._in_yaml(name) is not None:
            return f"{_yaml_key(name)} in {self.file}"
        return f"the default of {name}"

    def text(self, name: str, default: str = "") -> str:
        return self.find(name) or default

    def number(self, name: str, default: int, least: int | None = None) -> int:
        return self.as_number(name, self.text(name, str(default)), least)

    def as_number(self, name: str, text: str, least: int | None = None) -> int:
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,18}\s*", text):
            raise self.error(name, "expected a whole number")
        if least is not None and int(text) < least:
            raise self.error(name, f"expected at least {least}")
        return int(text)

    def flag(self, name: str) -> bool:
        text = self.text(name, "false").lower()
        if text not in _TRUE + _FALSE:
            raise self.error(name, "expected true or false")
        return text in _TRUE

    def items(self, name: str) -> list[str]:
        text = self.find(name)
        return text.split(",") if text else []

    def error(self, name: str, problem: str) -> SettingsError:
        origin = self.origin(name)
        return SettingsError(f"{origin if name in origin else f'{name} ({origin})'}: {problem}")

    def _in_yaml(self, name: str) -> str | None:
        value: Any = self._yaml
        for step in (key := _yaml_key(name)).split("."):
            if value is not None and not isinstance(value, dict):
                raise SettingsError(f"{self.file}: expected a mapping above {key}")
            value = (value or {}).get(step)
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ",".join(value)
        if value is not None and not isinstance(value, str):
            raise SettingsError(f"{key} in {self.file}: expected a plain value")
        return value


def _exists(place: str) -> bool:
    try:
        return Path(place).exists()
    except OSError:
        return False


def _yaml_key(name: str) -> str:
    start = next((start for start in _GROUPS if name.startswith(start)), "")
    return _ODD_KEYS.get(name) or _GROUPS.get(start, "") + name.removeprefix(start).lower()


def _parse_yaml(text: str, file: Path) -> object:
    try:
        return next(yaml.load_all(text, _TextLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        # Its own message would quote the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise SettingsError(f"{file} is not valid YAML{where}") from None
