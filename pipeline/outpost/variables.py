"""Outpost's variables, from the environment or else from its file, read as it reads them."""

import re
from collections.abc import Mapping
from pathlib import Path

from pipeline.errors import SettingsError
from pipeline.outpost import env_file
from pipeline.outpost.yaml_file import YamlFile, as_decimal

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
_TRUE = ("1", "t", "true", "y", "yes", "on")
_FALSE = ("0", "f", "false", "n", "no", "off")


class Variables:
    """`named` is the file that logmq's own settings name, if any."""

    def __init__(self, env: Mapping[str, str], named: str) -> None:
        self._env = env
        found = named or env.get("CONFIG") or next(filter(_exists, _PLACES), "")
        self.file = Path(found).absolute() if found else None
        self._dotenv: Mapping[str, str] = {}
        self._yaml = YamlFile(b"", "")
        if self.file:
            data = _read(self.file, "outpost.config" if named else "Outpost's CONFIG")
            if self.file.name.lower().endswith(".env"):
                self._dotenv = env_file.parse(data, str(self.file))
            else:
                self._yaml = YamlFile(data, str(self.file))

    def find(self, name: str) -> str | None:
        """None if it is unset. An empty one is unset too, unless that has a meaning of its own."""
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

    def number(self, name: str, default: int, least: int | None = None) -> int:
        return self._as_number(name, self.text(name, str(default)), least)

    def numbers(self, name: str, least: int) -> list[int]:
        return [self._as_number(name, text, least) for text in self.items(name)]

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

    def _as_number(self, name: str, text: str, least: int | None) -> int:
        # Outpost takes those that may be empty as text, and reads that as decimal.
        if self._is_from_yaml(name) and name not in _EMPTY_IS_OFF:
            text = as_decimal(text)
        if not re.fullmatch(r"\s*[+-]?[0-9]{1,18}\s*", text):
            raise self.error(name, "expected a whole number")
        if least is not None and int(text) < least:
            raise self.error(name, f"expected at least {least}")
        return int(text)


def _read(file: Path, what: str) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SettingsError(f"{what}: cannot read {file}: {error.strerror}") from None


def _exists(place: str) -> bool:
    try:
        return Path(place).exists()
    except OSError:
        return False


def _yaml_key(name: str) -> str:
    start = next((start for start in _GROUPS if name.startswith(start)), "")
    return _ODD_KEYS.get(name) or _GROUPS.get(start, "") + name.removeprefix(start).lower()
