"""What the HTTP clients send, and how they read an answer.

A sink or a balancer may drop a kept connection at any time, with or without a word. So a request
that got no answer on one is made once more on a new one, and only that result counts. After a
timeout the idle connections are closed too: they are likely as dead, and each would cost another.
"""

import base64
import contextlib
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from pipeline import __version__
from pipeline.common.section import MASK
from pipeline.common.text import clipped
from pipeline.flow.work import Event, Outcome, Result
from pipeline.sinks.http.signing import Signer
from pipeline.sinks.interface import MAX_SHOWN_REPLY_BYTES, ndjson

# Past this much of a reply's body, the status stands and the connection is closed.
REPLY_CAP = 64 * 1024
REPLY_START = 1024  # of a refusal's body, what is searched for secrets

_OUTCOMES = {
    400: Outcome.REFUSED,
    413: Outcome.TOO_LARGE,
    422: Outcome.REFUSED,
    429: Outcome.THROTTLED,
}
_OVERLOADS = (429, 503, 504)
_BUSY = re.compile(r"rate_?limited|throttle")  # in a refusal that comes with a 2xx
_SHORTEST_SECRET = 6
_LONGEST_WAIT = 10**9  # A Retry-After above this is a Unix time.


class Endpoint:
    def __init__(
        self,
        url: str,
        headers: dict[str, str],
        signer: Signer | None,
        ca_file: str,
        proxy: str,
        timeout: float,
        is_batched: bool,
        render: Callable[[Event], bytes] | None = None,
        secrets: Sequence[str] = (),
        is_refusal: Callable[[bytes], bool] | None = None,
    ) -> None:
        parts = urlsplit(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
        self.signer = signer
        self.timeout = timeout
        self.is_batched = is_batched
        self._render = render
        self.is_refusal = is_refusal  # None where a 2xx is a success, whatever its body says
        self.ca_file = ca_file
        self.is_tls = parts.scheme == "https"

        via = urlsplit(proxy)  # curl's default port for one is not HTTP's.
        self.proxy = proxy and f"http://{via.netloc.rstrip(':')}{'' if via.port else ':80'}"
        own = {
            "User-Agent": f"logmq/{__version__}",
            "Content-Type": "application/x-ndjson" if self.is_batched else "application/json",
        }
        if parts.username or parts.password:
            login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
            own["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        given = {name.lower() for name in headers}
        self.headers = {name: v for name, v in own.items() if name.lower() not in given} | headers
        private = (
            *secrets,
            *re.split("[/&=]", f"{parts.path}/{parts.query}"),
            *(word for value in headers.values() for word in value.split()[-1:]),
            *(own.get("Authorization", "").split()[-1:]),
            unquote(parts.password or ""),
            unquote(via.password or ""),
        )
        self._secrets = sorted({s for s in private if _may_be_secret(s)}, key=len, reverse=True)

    def body(self, batch: list[Event]) -> bytes:
        if self._render:
            return self._render(batch[0])
        return ndjson(batch) if self.is_batched else batch[0].body

    def result(self, status: int, retry_after: float, body: bytes) -> Result:
        """A refusal shows the start of its body, but for any secret that it repeats."""
        is_2xx = 200 <= status < 300
        if is_2xx and not (self.is_refusal and self.is_refusal(body[:REPLY_START])):
            return result_of(status)
        text = " ".join(body[:REPLY_START].decode(errors="replace").split())
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        if not is_2xx:
            return result_of(status, retry_after, clipped(text, MAX_SHOWN_REPLY_BYTES))
        is_busy = bool(_BUSY.search(text))
        reply = f"HTTP {status}: {clipped(text, MAX_SHOWN_REPLY_BYTES)}"
        return Result(Outcome.THROTTLED if is_busy else Outcome.FAILED, reply, is_overload=is_busy)

    def signature(self, batch: list[Event], body: bytes) -> dict[str, str]:
        return self.signer.headers([event.id for event in batch], body) if self.signer else {}


def _may_be_secret(word: str) -> bool:
    """A short word in lower case is more likely part of the message, as in "no such webhook"."""
    return len(word) >= _SHORTEST_SECRET and not re.fullmatch("[a-z]{,11}", word)


@lru_cache(maxsize=256)
def result_of(status: int, retry_after: float = 0, text: str = "") -> Result:
    if 200 <= status < 300:
        return Result(Outcome.ACCEPTED, f"HTTP {status}")
    reply = f"HTTP {status}: {text}" if text else f"HTTP {status}"
    return Result(_OUTCOMES.get(status, Outcome.FAILED), reply, retry_after, status in _OVERLOADS)


def parse_retry_after(header: str, unix_time: float) -> float:
    """Servers also send a fraction, a Unix time, an RFC 3339 date, or the header twice."""
    if match := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:,.*)?", header, re.ASCII):
        seconds = float(match[1])
        return max(0, seconds - unix_time) if seconds > _LONGEST_WAIT else seconds
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with contextlib.suppress(ValueError, OverflowError):
            date = parse(header.strip())
            return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - unix_time)
    return 0
