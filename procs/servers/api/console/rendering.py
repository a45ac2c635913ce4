"""Renders the templates. Every value is escaped, and shows its hidden characters."""

import re
import time
from typing import Any
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup

from pipeline.common.text import clipped, duration, plural, printable
from pipeline.entry.times import as_datetime, format_us, parse_ns
from pipeline.questions.charts import RANGES

MAX_PAYLOAD_BYTES = 200_000
# Indenting multiplies a text's size by its depth.
_MAX_DEPTH = 32
_NOT_A_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]+')
# These characters are invisible, or change the direction of the text that follows them.
_DECEPTIVE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNITS = (("years", 365 * 86400), ("d", 86400), ("h", 3600), ("min", 60))


def url(path: str, **query: object) -> str:
    """Leaves out each value that is None."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path


def _attempts_of(tenant: str | None = None, **filters: object) -> str:
    """A blank filter matches everything, so `no_tenant` selects the attempts without a tenant."""
    return url(
        "/attempts", tenant=tenant or None, no_tenant="yes" if tenant == "" else None, **filters
    )


def indented(body: bytes) -> str:
    """Returns JSON with only its white space changed. A long or deep text is left as it is."""
    if len(body) <= MAX_PAYLOAD_BYTES and _is_shallow(body):
        body = msgspec.json.format(body)
    elif len(body) > MAX_PAYLOAD_BYTES:
        body = body[:MAX_PAYLOAD_BYTES] + "…".encode()
    return body.decode(errors="replace")


def _is_shallow(body: bytes) -> bool:
    depth = 0
    for bracket in _NOT_A_BRACKET.sub(b"", body):
        depth += 1 if bracket in b"[{" else -1
        if depth > _MAX_DEPTH:
            return False
    return True


def _preformatted(text: str) -> Markup:
    """Keeps the text's lines. A deceptive character is written as JSON would escape it."""
    return Markup.escape(_DECEPTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def _as_us(moment: int | str) -> int:
    return moment if isinstance(moment, int) else parse_ns(moment) // 1000


def _relative(moment: int | str) -> str:
    seconds = time.time() - _as_us(moment) / 10**6
    unit, size = next(
        ((u, s) for u, s in _UNITS if abs(seconds) >= (2 * s if s > 60 else s)), ("s", 1)
    )
    amount = f"{abs(seconds) / size:,.0f} {unit}"
    return "just now" if abs(seconds) < 2 else f"{amount} ago" if seconds > 0 else f"in {amount}"


def _exact(moment: int | str, precision: str = "seconds") -> str:
    text = as_datetime(_as_us(moment)).isoformat(" ", precision)
    return text.replace("+00:00", " UTC")


def _in_url(moment: int | str) -> str:
    return format_us(_as_us(moment)).replace(".000000", "")


def _axis_time(us: int) -> str:
    moment = as_datetime(us)
    return f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%b} {moment.day}"


def _short(number: int) -> str:
    for suffix, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return str(number)


def _alert_name(topic: str) -> str:
    word = topic.rpartition(".")[2]
    return (f"widespread failure {word}" if ".widespread." in topic else word).replace("_", " ")


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"url": url, "attempts_of": _attempts_of, "plural": plural, "RANGES": RANGES}
_TEMPLATES.filters |= {
    "alert_name": _alert_name,
    "axis_time": _axis_time,
    "clipped": clipped,
    "duration": duration,
    "exact": _exact,
    "in_url": _in_url,
    "number": "{:,.0f}".format,
    "preformatted": _preformatted,
    "relative": _relative,
    "short": _short,
}


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render(template: str, values: dict[str, Any]) -> bytes:
    text = _TEMPLATES.get_template(f"{template}.html").render(values, now_us=time.time_ns() // 1000)
    return text.encode(errors="backslashreplace")
