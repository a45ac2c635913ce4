"""Builds the settings from a TOML file, the environment and secret files."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields, replace

from pipeline.errors import SettingsError
from pipeline.settings import validate
from pipeline.settings.schema import Section, Settings, Sink

DEFAULT_PATH = Path("/etc/logmq/logmq.toml")

_ALIASES = {
    "LOG_BATCH_SIZE": "LOGMQ_BATCH__SIZE",
    "LOG_BATCH_THRESHOLD_SECONDS": "LOGMQ_BATCH__TIMEOUT",
}
_TOP_LEVEL = {field.name: field.type for field in fields(Settings)}
_SECTIONS = {
    field.name: field.type for field in fields(Settings) if isinstance(field.default, Section)
}
_VARIABLES = {
    f"LOGMQ_{name}__{field.name}".upper()
    for name, kind in _SECTIONS.items()
    for field in fields(kind)
}
_HINTS = {
    r"^sinks$": "write each sink as [[sinks]]",
    r"(bytes|max_memory)$": "give a number of bytes",
    r"(timeout|backoff|backoff_max|ttl|exhausted_window)$": "give a number of seconds",
    r"\.(tcp|http|listen)$": 'write "host:port"',
}
_PATHS = ("ca_file", "path", "tls_cert", "tls_key", "tls_client_ca")
_SECRETS = ("url", "secret", "token")
S = TypeVar("S", bound=Section)


def find_file(given: str | None, env: Mapping[str, str]) -> Path | None:
    if named := given or env.get("LOGMQ_CONFIG"):
        return Path(named).absolute()
    try:
        return DEFAULT_PATH if DEFAULT_PATH.exists() else None
    except PermissionError:
        return DEFAULT_PATH  # Reading it will say what is wrong.


def load(file: Path | None, env: Mapping[str, str], *, serving: bool = True) -> Settings:
    """With `serving` off, files that only the running service needs are left unread."""
    table = _read_toml(file) if file else {}
    folder = file.parent if file else Path.cwd()
    if isinstance(table.get("state_dir"), str):
        table["state_dir"] = str(folder / Path(table["state_dir"]).expanduser())
    table.setdefault("state_dir", env.get("STATE_DIRECTORY", "").partition(":")[0] or ".logmq")
    _override(table, env)
    settings = _convert(table)

    files = _Files(folder, env.get("CREDENTIALS_DIRECTORY"))
    settings = replace(
        settings,
        state_dir=str(Path(settings.state_dir).absolute()),
        redis=files.resolve(settings.redis, "redis"),
        store=files.resolve(settings.store, "store"),
    )
    validate.storage(settings)
    if serving:
        sinks = [files.resolve(sink, f"sinks[{i}]") for i, sink in enumerate(settings.sinks)]
        intake = files.resolve(settings.intake, "intake")
        settings = replace(settings, sinks=tuple(sinks), intake=intake)
        validate.service(settings)
    return settings


def _read_text(path: Path, what: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{what}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise SettingsError(f"{what}: {path} is not UTF-8 text; save it as UTF-8") from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read_text(file, "settings"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from None


def _override(table: dict[str, Any], env: Mapping[str, str]) -> None:
    names = [name for name in _ALIASES if env.get(name)]
    names += sorted(name for name in env if name.startswith("LOGMQ_"))
    for name in names:
        section, nested, key = _ALIASES.get(name, name)[len("LOGMQ_") :].lower().partition("__")
        if not nested:
            if section in _TOP_LEVEL:
                table[section] = _from_env(name, env[name], _TOP_LEVEL[section])
            elif (meant := "LOGMQ_" + section.replace("_", "__", 1).upper()) in _VARIABLES:
                raise SettingsError(f"{name} is not a setting; did you mean {meant}?")
            continue
        known = {f.name: f.type for f in fields(_SECTIONS.get(section, Section))}
        if key not in known:
            raise SettingsError(f"{name}: {section}.{key} is not a setting")
        values = table.setdefault(section, {})
        if isinstance(values, dict):
            values.pop(key.removesuffix("_file"), None)
            values.pop(f"{key}_file", None)
            values[key] = _from_env(name, env[name], known[key])


def _from_env(name: str, text: str, kind: Any) -> object:
    try:
        if isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.VarTupleType):
            return msgspec.json.decode(text if "[" in text else f"[{text}]")
        return msgspec.convert(text, kind, strict=False)
    except msgspec.MsgspecError as error:
        raise SettingsError(f"{name}: {error}") from None


def _convert(table: dict[str, Any]) -> Settings:
    try:
        return msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        raise SettingsError(_explain(problem, path.rstrip("`"))) from None


def _explain(problem: str, path: str) -> str:
    section = re.split(r"[.\[]", path)[0]
    owner = Sink if section == "sinks" else _SECTIONS.get(section, Settings)
    known = {field.name: field.type for field in fields(owner)}
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        close = difflib.get_close_matches(unknown[1], known, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        return f"{path}.{unknown[1]} is not a setting{hint}".removeprefix(".")
    if problem.startswith("Invalid enum value"):
        return f"{path}: expected one of {', '.join(known[path.rpartition('.')[2]].__args__)}"
    if "matching regex" in problem:
        return f"{path}: expected text that is not empty and has no control characters"
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, path)]
    return "; ".join([f"{path}: {problem[0].lower()}{problem[1:]}".replace(" | null", ""), *hints])


class _Files:
    """Finds a relative path among systemd's credentials, else beside the settings file."""

    def __init__(self, folder: Path, credentials: str | None) -> None:
        self._folder, self._credentials = folder, credentials

    def _find(self, name: str) -> Path:
        if self._credentials and not name.startswith("/"):
            # LoadCredential names the file b of a folder a "a_b".
            credential = Path(self._credentials, name.replace("/", "_"))
            if credential.exists():
                return credential
        return self._folder / Path(name).expanduser()

    def resolve(self, section: S, where: str) -> S:
        changes: dict[str, object] = {
            key: str(self._find(name)) for key in _PATHS if (name := getattr(section, key, ""))
        }
        for key in _SECRETS:
            if not (name := getattr(section, f"{key}_file", "")):
                continue
            if getattr(section, key):
                raise SettingsError(f"{where}: set {key} or {key}_file, not both")
            text = _read_text(self._find(name), f"{where}.{key}_file")
            lines = tuple(line.strip() for line in text.splitlines() if line.strip())
            if not lines or (len(lines) > 1 and key != "secret"):
                raise SettingsError(f"{where}.{key}_file: expected one line in {name}")
            changes[key] = lines if key == "secret" else lines[0]
        return replace(section, **changes)
