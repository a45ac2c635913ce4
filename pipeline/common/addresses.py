"""Checks and masks URLs and addresses. No error quotes a URL, since it may hold a password."""

import ipaddress
import re

from pipeline.common.section import MASK
from pipeline.errors import SettingsError

ENCODE_HINT = "percent-encode any of @ : / ? # in a password"


def mask_url(url: str, *, keep_path: bool = True) -> str:
    """Hides the user, the password and the query, even where they were badly escaped."""
    if not url:
        return ""
    scheme, _, rest = url.partition("://")
    rest, question_mark, query = rest.partition("?")
    if "@" in query or not rest:
        return MASK
    user, _, rest = rest.rpartition("@")
    if not keep_path and "/" in rest:
        rest = f"{rest.partition('/')[0]}/{MASK}"
    return f"{scheme}://{MASK + '@' if user else ''}{rest}{'?' + MASK if question_mark else ''}"


def host_and_port(address: str, where: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if match is None or not 0 < int(match[3]) < 65536:
        raise SettingsError(f'{where}: expected "host:port", such as "127.0.0.1:9400"')
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_host_and_port(text: str) -> bool:
    """Returns whether `text` is a valid host with an optional port, as a URL would give them."""
    label = r"[\w-]{1,63}"
    host = rf"\[([\w:.]+)(?:%25\w+)?\]|({label}(?:\.{label})*\.?)"
    match = re.fullmatch(rf"(?:{host})(?::(\d{{0,5}}))?", text, re.ASCII)
    if match is None or not 0 < int(match[3] or 1) < 65536:
        return False
    if match[2]:
        return len(match[2]) <= 254
    try:
        ipaddress.IPv6Address(match[1])
    except ValueError:
        return False
    return True
