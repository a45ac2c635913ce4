"""Reads Outpost's variables as Outpost does: from the environment, or else from its file."""

import re
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import SettingsError
from pipeline.outpost import env_file
from pipeline.outpost.yaml_file import YamlFile, as_decimal

_IN_CONFIG = ("config/outpost.yaml", "config/outpost/config.yaml", "config/outpost/.env")
_DEFAULT_FILES = (".env", ".outpost.yaml", *_IN_CONFIG, *(f"/{path}" for path in _IN_CONFIG))
# A variable's key in YAML is its name in lower case, nested by these prefixes. For example,
# REDIS_HOST is `host` under `redis`.
_YAML_PREFIXES = {
    "REDIS_": "redis.",
    "CLICKHOUSE_": "clickhouse.",
    "ALERT_": "alert.",
    **{f"{name.upper()}_": f"mqs.{name}." for name in
       ("rabbitmq", "aws_sqs", "gcp_pubsub", "azure_servicebus")},
    **{f"OPERATOR_EVENTS_{name.upper()}_": f"operator_events.{name}." for name in
       ("http", "aws_sqs", "gcp_pubsub", "rabbitmq")},
    "OPERATOR_EVENTS_": "operator_events.",
}  # fmt: skip
_IRREGULAR_KEYS = {"POSTGRES_URL": "postgres", "MAX_RETRY_LIMIT": "retry_max_limit"}
_EMPTY_IS_OFF = ("ALERT_CONSECUTIVE_FAILURE_COUNT", "ALERT_EXHAUSTED_RETRIES_WINDOW_SECONDS")
_TRUE = ("1", "t", "true", "y", "yes", "on")
_FALSE = ("0", "f", "false", "n", "no", "off")


class Variables:
    """Outpost's variables. `named_file` is the value of `outpost.config`, which may be empty."""

    def __init__(self, env: Mapping[str, str], named_file: str) -> None:
        self._env = env
        found = named_file or env.get("CONFIG") or next(filter(_exists, _DEFAULT_FILES), "")
        self.file = Path(found).absolute() if found else None
        self._dotenv: Mapping[str, str] = {}
        self._yaml = YamlFile(b"", "")
        if self.file:
            data = _read(self.file, "outpost.config" if named_file else "Outpost's CONFIG")
            if self.file.name.lower().endswith(".env"):
                self._dotenv = env_file.parse(data, str(self.file))
            else:
                self._yaml = YamlFile(data, str(self.file))

    def find(self, name: str) -> str | None:
        """Returns a variable's value, or None if it is unset.

        An empty variable counts as unset, except where an empty value turns an alert off.
        """
        value = self._env[name] if self._is_in_env(name) else self._in_file(name)
        if re.search("[\udc80-\udcff]", value or ""):
            raise self.error(name, "is not UTF-8 text")
        return value if value or name in _EMPTY_IS_OFF else None

    def is_set(self, name: str) -> bool:
        return self._is_in_env(name) or bool(self._dotenv.get(name)) or self._is_from_yaml(name)

    def origin(self, name: str) -> str:
        if self._is_in_env(name):
            return name
        if self._is_from_yaml(name):
            return f"{_yaml_key(name)} in {self.file}"
        return f"{name} in {self.file}" if self.is_set(name) else f"the default of {name}"

    def text(self, name: str, default: str = "") -> str:
        return self.find(name) or default

    def number(self, name: str, default: int, minimum: int | None = None) -> int:
        return self._as_number(name, self.text(name, str(default)), minimum)

    def numbers(self, name: str, minimum: int) -> list[int]:
        return [self._as_number(name, text, minimum) for text in self.items(name)]

    def flag(self, name: str) -> bool:
        text = self.text(name, "false").lower()
        if text not in _TRUE + _FALSE:
            raise self.error(name, "expected true or false")
        return text in _TRUE

    def items(self, name: str) -> list[str]:
        if self._is_from_yaml(name):
            return self._yaml.texts(_yaml_key(name))
        text = self.find(name)
        return text.split(",") if text else []

    def error(self, name: str, problem: str) -> SettingsError:
        origin = self.origin(name)
        return SettingsError(f"{origin if name in origin else f'{name} ({origin})'}: {problem}")

    def _in_file(self, name: str) -> str | None:
        return self._dotenv.get(name) or self._yaml.text(_yaml_key(name))

    def _is_in_env(self, name: str) -> bool:
        return bool(self._env.get(name)) or (name in self._env and name in _EMPTY_IS_OFF)

    def _is_from_yaml(self, name: str) -> bool:
        return not self._is_in_env(name) and self._yaml.has(_yaml_key(name))

    def _as_number(self, name: str, text: str, minimum: int | None) -> int:
        # Outpost reads a variable that may be empty as text, and parses the text as decimal. Any
        # other number follows YAML's rules, in which 010 is 8.
        if self._is_from_yaml(name) and name not in _EMPTY_IS_OFF:
            text = as_decimal(text)
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,18}\s*", text):
            raise self.error(name, "expected a whole number")
        if minimum is not None and int(text) < minimum:
            raise self.error(name, f"expected at least {minimum}")
        return int(text)


def _read(file: Path, what: str) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SettingsError(f"{what}: cannot read {file}: {error.strerror}") from None


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _yaml_key(name: str) -> str:
    prefix = next((prefix for prefix in _YAML_PREFIXES if name.startswith(prefix)), "")
    return (
        _IRREGULAR_KEYS.get(name)
        or _YAML_PREFIXES.get(prefix, "") + name.removeprefix(prefix).lower()
    )
