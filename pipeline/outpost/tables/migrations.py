"""Decides whether logmq can use Outpost's schema. Only Outpost creates and migrates its tables."""

from pipeline.errors import NeedsPersonError

_REMEDY = "run `outpost migrate apply`, of Outpost 1.2 or later"


def check_migration(name: str, latest: tuple[int, bool] | None, known: int) -> list[str]:
    """Raises NeedsPersonError for an old or dirty schema. Returns a warning for a newer one.

    `latest` has the store's version, and whether that is marked dirty.
    """
    if not latest:
        raise NeedsPersonError(f"{name} has none of Outpost's migrations", _REMEDY)
    version, is_dirty = latest
    at = f"{name} is at Outpost's migration {version}"
    if is_dirty:
        raise NeedsPersonError(f"{at}, which is marked dirty", "finish or repair it with Outpost")
    if version < known:
        raise NeedsPersonError(f"{at}, and logmq needs {known}", _REMEDY)
    newer = f"{at}, and logmq knows {known}; check that its rows still suit Outpost, or upgrade"
    return [newer] if version > known else []
