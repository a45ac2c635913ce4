"""Which settings a running node can change."""

from msgspec.structs import asdict, replace

from pipeline.settings.schema import Settings

# By section, the keys that are fixed at start; None means all of them.
_FIXED: dict[str, tuple[str, ...] | None] = {
    "redis": None,
    "source": None,
    "store": ("url", "url_file"),
    "broker": ("stream", "group", "max_entry_bytes"),
    "intake": None,
    "api": ("listen",),
    "metrics": None,
    "outpost": None,
}


def merge(running: Settings, wanted: Settings) -> tuple[Settings, list[str]]:
    """The settings to go on with, and the names of the changes that need a restart.

    Raises SettingsError if what is held back does not go with the rest.
    """
    held_back = ["state_dir"] if running.state_dir != wanted.state_dir else []
    sections = {}
    for name, keys in _FIXED.items():
        old = asdict(getattr(running, name))
        new = asdict(getattr(wanted, name))
        kept = {key: old[key] for key in keys or old if old[key] != new[key]}
        held_back += [f"{name}.{key}" for key in kept]
        sections[name] = replace(getattr(wanted, name), **kept)
    if not wanted.api.listen:  # Then it may have no token either.
        sections["api"] = running.api
    # The new keys were checked with the new address, but the API stays on the old one.
    sections["api"].check_transport()
    fixed = {name: getattr(running, name) for name in running.mode.fixed_settings}
    held_back += [name for name, value in fixed.items() if value != getattr(wanted, name)]
    return replace(wanted, state_dir=running.state_dir, **fixed, **sections), held_back
