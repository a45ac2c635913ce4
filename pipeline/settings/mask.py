"""Settings in a form that is safe to print."""

from typing import Any

import msgspec

from pipeline.settings.schema import Settings

MASK = "***"


def mask_url(url: str, *, keep_path: bool = True) -> str:
    """Hides the user, the password and the query, even where they were badly escaped."""
    if not url:
        return ""
    scheme, _, rest = url.partition("://")
    rest, asked, query = rest.partition("?")
    if "@" in query or not rest:
        return MASK
    user, _, rest = rest.rpartition("@")
    if not keep_path and "/" in rest:
        rest = f"{rest.partition('/')[0]}/{MASK}"
    return f"{scheme}://{MASK + '@' if user else ''}{rest}{'?' + MASK if asked else ''}"


def masked(settings: Settings) -> dict[str, Any]:
    table: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(settings))
    for section in ("redis", "store"):
        table[section]["url"] = mask_url(table[section]["url"])
    table["intake"]["token"] = table["intake"]["token"] and MASK
    for sink in table["sinks"]:
        # The path may be the secret, as a chat webhook's is.
        sink["url"] = mask_url(sink["url"], keep_path=False)
        sink["secret"] = MASK if sink["secret"] else ""
        sink["headers"] = dict.fromkeys(sink["headers"], MASK)
    return table
