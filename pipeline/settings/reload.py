"""Decides which changes to the settings a running node can apply."""

from msgspec.structs import asdict, replace

from pipeline.settings.schema import Settings

# These keys of each section cannot change without a restart. None stands for all of its keys.
_FIXED: dict[str, tuple[str, ...] | None] = {
    "redis": None,
    "source": None,
    "store": ("url", "url_file"),
    "broker": ("stream", "group", "partitions", "serve", "max_entry_bytes"),
    "intake": None,
    "api": ("listen",),
    "metrics": None,
    "outpost": None,
}


def merge(running: Settings, wanted: Settings) -> tuple[Settings, list[str]]:
    """Returns the settings to run with, and the names of the changes that need a restart.

    Raises SettingsError if the old values that must stay conflict with the new settings.
    """
    held_back = ["state_dir"] if running.state_dir != wanted.state_dir else []
    sections = {}
    for name, keys in _FIXED.items():
        old = asdict(getattr(running, name))
        new = asdict(getattr(wanted, name))
        kept = {key: old[key] for key in keys or old if old[key] != new[key]}
        held_back += [f"{name}.{key}" for key in kept]
        sections[name] = replace(getattr(wanted, name), **kept)
    # New settings that turn the API off may lack a token, but the API keeps running until a
    # restart.
    if not wanted.api.listen:
        sections["api"] = running.api
    # The new TLS keys were checked against the new address, but the API stays on its old address.
    sections["api"].check_transport()
    fixed = {name: getattr(running, name) for name in running.mode.fixed_settings}
    held_back += [name for name, value in fixed.items() if value != getattr(wanted, name)]
    return replace(wanted, state_dir=running.state_dir, **fixed, **sections), held_back
