"""Builds the settings from a TOML file, the environment and secret files."""

import contextlib
import difflib
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import fields, replace

from pipeline.alerts.settings import AlertSettings, Override
from pipeline.common.files import read_text
from pipeline.common.section import Section, require
from pipeline.errors import SettingsError
from pipeline.settings.outpost import fill_in
from pipeline.settings.schema import OutpostOrigins, Settings
from pipeline.sinks.interface import SinkSettings
from pipeline.sinks.types import DEFAULT_TYPE, SHARED_DEFAULTS, TYPES

DEFAULT_PATH = Path("/etc/logmq/logmq.toml")
DEFAULT_STATE_DIR = ".logmq"

_ALIASES = {
    "LOG_BATCH_SIZE": "LOGMQ_BATCH__SIZE",
    "LOG_BATCH_THRESHOLD_SECONDS": "LOGMQ_BATCH__TIMEOUT",
}
_TOP_LEVEL = {field.name: field.type for field in fields(Settings) if field.name != "from_outpost"}
_SECTIONS = {
    field.name: field.type for field in fields(Settings) if isinstance(field.default, Section)
}
_VARIABLES = {
    f"LOGMQ_{name}__{field.name}".upper()
    for name, kind in _SECTIONS.items()
    for field in fields(kind)
}
_HINTS = {
    r"(bytes|max_memory)$": "give a number of bytes",
    r"(timeout|backoff|_max|ttl|_window|_for|(disable|recover)_after)$": "give a number of seconds",
    r"(failure_rate|_percent)$": "give a number of percent",
    r"^alerts\.rules$": "write each rule as [[alerts.rules]]",
    r"\.(tcp|http|listen)$": 'write "host:port"',
}
_SINK_KEYS = {"type", *(key for kind in TYPES.values() for key in kind.__struct_encode_fields__)}
# Every command needs these sections.
_STORAGE_SECTIONS = ("redis", "store")
_STORAGE_KEYS = ("redis.url", "store.url", "broker.stream", "deployment_id")
_STORAGE_VARIABLE = re.compile(
    r"LOGMQ_((REDIS|STORE)__(URL|PREFIX).*|BROKER__(STREAM|GROUP)|DEPLOYMENT_ID|OUTPOST__CONFIG)"
)
_STATE_DIR_LINE = re.compile(r"^[ \t]*state_dir[ \t]*=.*", re.MULTILINE)
S = TypeVar("S", bound=Section)


def find_file(given: str | None, env: Mapping[str, str]) -> Path | None:
    if named := given or env.get("LOGMQ_CONFIG"):
        return Path(named).absolute()
    try:
        return DEFAULT_PATH if DEFAULT_PATH.exists() else None
    except PermissionError:
        # `load` will report the error when it reads the file.
        return DEFAULT_PATH


def load(
    file: Path | None, env: Mapping[str, str], *, serving: bool = True, also: Collection[str] = ()
) -> Settings:
    """Returns the checked settings, or raises SettingsError.

    With `serving` off, only [redis], [store] and the sections in `also` are checked and have their
    secret files read. A command then works without access to secrets that it does not use.
    """
    table = _read_toml(file) if file else {}
    folder = file.parent if file else Path.cwd()
    table["state_dir"] = _state_dir(table, folder, env)
    _override(table, env, [name for name in sorted(env) if name.startswith("LOGMQ_")])
    files = _Files(folder, env.get("CREDENTIALS_DIRECTORY"))
    outpost = files.resolve(_convert_all_but_sinks(table).outpost, "outpost")
    if outpost.enabled:
        from_outpost = fill_in(table, env, outpost.config)
    else:
        from_outpost = OutpostOrigins()
        _override(table, env, [n for n, own in _ALIASES.items() if env.get(n) and own not in env])
    try:
        return replace(_build(table, files, None if serving else also), from_outpost=from_outpost)
    except SettingsError as error:
        raise SettingsError(from_outpost.explain(str(error))) from None


def load_alerts(file: Path) -> AlertSettings:
    """Returns the section [alerts] of a file. No other section or variable plays a part."""
    table = _read_toml(file)
    require("alerts" in table, f"{file} has no [alerts] section")
    return _convert({"alerts": table["alerts"]}, Settings, "").alerts


def guess_state_dir(file: Path | None, env: Mapping[str, str]) -> Path:
    """Returns the state folder for settings that fail to load, even if the file is not TOML."""
    table = {}
    with contextlib.suppress(SettingsError, ValueError):
        line = _STATE_DIR_LINE.search(read_text(file, "settings")) if file else None
        if line:
            table = tomllib.loads(line[0])
    found = _state_dir(table, file.parent if file else Path.cwd(), env)
    return Path(env.get("LOGMQ_STATE_DIR") or str(found)).absolute()


def from_table(table: dict[str, Any]) -> Settings:
    """Rebuilds settings that were loaded before. It reads no file, and checks only types."""
    sinks = tuple(_convert_sink(dict(sink), "sinks") for sink in table["sinks"])
    return replace(_convert_all_but_sinks(table), sinks=sinks)


def storage_variables(env: Mapping[str, str]) -> list[str]:
    """Returns the names of logmq's variables that are set and choose a Redis, stream or store."""
    return sorted(filter(_STORAGE_VARIABLE.fullmatch, env))


def outposts_storage_variables(settings: Settings, env: Mapping[str, str]) -> list[str]:
    """Returns the names of Outpost's variables in `env` that chose a Redis, stream or store."""
    origins = (settings.from_outpost.origins.get(key, "") for key in _STORAGE_KEYS)
    return sorted({name for origin in origins for name in origin.split(", ") if env.get(name)})


def _state_dir(table: dict[str, Any], folder: Path, env: Mapping[str, str]) -> object:
    named = table.get("state_dir")
    if isinstance(named, str):
        return str(folder / Path(named).expanduser())
    default = env.get("STATE_DIRECTORY", "").partition(":")[0] or DEFAULT_STATE_DIR
    return table.get("state_dir", default)


def _convert_all_but_sinks(table: dict[str, Any]) -> Settings:
    sinks = table.get("sinks", [])
    require("from_outpost" not in table, "from_outpost is not a setting")
    settings = _convert(table | {"sinks": ()}, Settings, "")
    if not (isinstance(sinks, list) and all(isinstance(sink, dict) for sink in sinks)):
        raise SettingsError("sinks: expected an array of tables; write each sink as [[sinks]]")
    return settings


def _build(table: dict[str, Any], files: "_Files", only: Collection[str] | None) -> Settings:
    settings = _convert_all_but_sinks(table)
    tables = enumerate(table.get("sinks", []))
    sinks = {f"sinks[{i}]": _convert_sink(t, f"sinks[{i}]") for i, t in tables}

    def checked(section: S, where: str) -> S:
        if only is None or where in _STORAGE_SECTIONS or where in only:
            section = files.resolve(section, where)
            section.validate(where)
        return section

    state_dir = str(Path(settings.state_dir).absolute())
    # The path must be valid text, because the addresses of the node's sockets contain it.
    is_text = state_dir.encode(errors="replace").decode() == state_dir
    require(is_text, f"state_dir: the path {state_dir} is not UTF-8; choose another")
    settings = replace(
        settings,
        state_dir=state_dir,
        **{name: checked(getattr(settings, name), name) for name in _SECTIONS},
        sinks=tuple(checked(sink, where) for where, sink in sinks.items()),
    )
    return checked(settings, "")


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file, "settings"))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from None


def _override(table: dict[str, Any], env: Mapping[str, str], names: list[str]) -> None:
    """Puts the values of the variables `names` into the table, over those from the file."""
    for name in names:
        section, nested, key = _ALIASES.get(name, name)[len("LOGMQ_") :].lower().partition("__")
        if not nested:
            if section in _TOP_LEVEL:
                table[section] = _from_env(name, env[name], _TOP_LEVEL[section])
                continue
            meant = "LOGMQ_" + section.replace("_", "__", 1).upper()
            if meant in _VARIABLES:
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
        if any(get_origin(each) is tuple for each in (kind, *get_args(kind))):
            return msgspec.json.decode(text if "[" in text else f"[{text}]")
        return msgspec.convert(text, kind, strict=False)
    except msgspec.MsgspecError as error:
        raise SettingsError(f"{name}: {error}") from None


def _convert_sink(table: dict[str, Any], where: str) -> SinkSettings:
    kind = TYPES.get(str(table.get("type", DEFAULT_TYPE)))
    if kind is None:
        raise SettingsError(f"{where}.type: expected one of {', '.join(TYPES)}")
    for key in [key for key in table if key not in kind.__struct_encode_fields__]:
        if key in SHARED_DEFAULTS and table[key] in (SHARED_DEFAULTS[key], []):
            del table[key]
            continue
        owners = [f'"{name}"' for name, t in TYPES.items() if key in t.__struct_encode_fields__]
        if owners:
            raise SettingsError(f"{where}.{key}: only for a sink with type = {' or '.join(owners)}")
    return _convert({**kind.defaults(table), **table}, kind, where)


def _convert(table: dict[str, Any], kind: type[S], where: str) -> S:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        path = (where + inner.rstrip("`")).removeprefix(".")
        raise SettingsError(_explain(problem, path, kind)) from None


def _explain(problem: str, path: str, kind: type[Section]) -> str:
    """Rewrites msgspec's message about the key at `path` as advice to the operator."""
    owner = _SECTIONS.get(re.split(r"[.\[]", path)[0], kind)
    known = {field.name: field.type for field in fields(owner)}
    if path.startswith("alerts.rules["):
        known = {field.name: field.type for field in fields(Override)} | known
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        if path.startswith("alerts.rules[") and unknown[1] in known:
            return f"{path}.{unknown[1]} is not a setting of a rule; it belongs under [alerts]"
        close = difflib.get_close_matches(
            unknown[1], _SINK_KEYS if issubclass(kind, SinkSettings) else known, n=1
        )
        hint = f"; did you mean {close[0]}?" if close else ""
        return f"{path}.{unknown[1]} is not a setting{hint}".removeprefix(".")
    if problem.startswith("Invalid enum value"):
        return f"{path}: expected one of {', '.join(known[path.rpartition('.')[2]].__args__)}"
    if "matching regex" in problem:
        return f"{path}: expected text that is not empty and has no control characters"
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, path)]
    return "; ".join([f"{path}: {problem[0].lower()}{problem[1:]}".replace(" | null", ""), *hints])


class _Files:
    """Resolves the files that settings name.

    A relative path is looked up among systemd's credentials first, and then beside the settings
    file.
    """

    def __init__(self, folder: Path, credentials: str | None) -> None:
        self._folder = folder
        self._credentials = credentials

    def _find(self, name: str) -> Path:
        if self._credentials and not name.startswith("/"):
            # systemd's LoadCredential gives the file secrets/token the name secrets_token.
            credential = Path(self._credentials, name.replace("/", "_"))
            if credential.exists():
                return credential
        return self._folder / Path(name).expanduser()

    def resolve(self, section: S, where: str) -> S:
        """Returns the section with its paths resolved, and each `x_file` read into `x`."""
        changes: dict[str, object] = {
            key: str(self._find(name)) for key in section.PATHS if (name := getattr(section, key))
        }
        for field in fields(section):
            key = field.name
            takes_many = field.default == ()
            name = getattr(section, f"{key}_file", "")
            if not name or f"{key}_file" in section.PATHS:
                continue
            if getattr(section, key):
                raise SettingsError(f"{where}: set {key} or {key}_file, not both")
            text = read_text(self._find(name), f"{where}.{key}_file")
            lines = tuple(line.strip() for line in text.splitlines() if line.strip())
            if not lines or (len(lines) > 1 and not takes_many):
                raise SettingsError(f"{where}.{key}_file: expected one line in {name}")
            changes[key] = lines if takes_many else lines[0]
        return replace(section, **changes)
