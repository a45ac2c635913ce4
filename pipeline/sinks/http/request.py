"""What the three HTTP clients share: the request to send, and the meaning of a reply.

All clients follow one rule for keep-alive connections, which a sink or a load balancer may drop at
any time, even silently. If a request on a reused connection gets no reply, the client repeats it
once on a new connection, and only the second result counts. If the first request timed out, the
client also closes its idle connections: they are probably dead too, and each would cost another
timeout.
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

# If a reply is longer than this, the client stops reading and closes the connection. The reply's
# status still counts.
MAX_REPLY_BYTES = 64 * 1024
# A client keeps this much of a reply's body. It is more than a result shows, so that a secret which
# straddles the end of the shown part is still recognised and masked.
KEPT_BODY_BYTES = 1024

_OUTCOMES = {
    400: Outcome.REFUSED,
    413: Outcome.TOO_LARGE,
    422: Outcome.REFUSED,
    429: Outcome.THROTTLED,
}
_OVERLOADS = (429, 503, 504)
# Some services say in the body of a 2xx reply that they are throttling.
_THROTTLED_TEXT = re.compile(r"rate_?limited|throttle")
_MIN_SECRET_LENGTH = 6
_MAX_WAIT_SECONDS = 10**9  # A Retry-After above this is a Unix time.


class Endpoint:
    """One HTTP sink's URL, headers and signer, and the way in which its replies are read.

    `render` builds the body for a service that does not take the envelope. `is_refusal` tests the
    body of a 2xx reply; without it, every 2xx is a success. `secrets` are masked in replies, as are
    any secrets in the URLs and the headers.
    """

    def __init__(
        self,
        url: str,
        *,
        headers: dict[str, str],
        signer: Signer | None,
        ca_file: str,
        proxy: str,
        timeout: float,
        is_batched: bool,
        render: Callable[[list[Event]], bytes] | None = None,
        secrets: Sequence[str] = (),
        is_refusal: Callable[[bytes], bool] | None = None,
    ) -> None:
        parts = urlsplit(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
        self.signer = signer
        self.timeout = timeout
        self.is_batched = is_batched
        self._render = render
        self.is_refusal = is_refusal
        self.ca_file = ca_file
        self.is_tls = parts.scheme == "https"

        proxy_parts = urlsplit(proxy)
        # The port is spelled out, since curl's default for a proxy is 1080.
        default_port = "" if proxy_parts.port else ":80"
        self.proxy = proxy and f"http://{proxy_parts.netloc.rstrip(':')}{default_port}"
        default_headers = {
            "User-Agent": f"logmq/{__version__}",
            "Content-Type": "application/x-ndjson" if self.is_batched else "application/json",
        }
        if parts.username or parts.password:
            login = unquote_to_bytes(f"{parts.username or ''}:{parts.password or ''}")
            default_headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        overridden = {name.lower() for name in headers}
        self.headers = {
            name: v for name, v in default_headers.items() if name.lower() not in overridden
        } | headers
        candidates = (
            *secrets,
            *re.split("[/&=]", f"{parts.path}/{parts.query}"),
            *(word for value in headers.values() for word in value.split()[-1:]),
            *(default_headers.get("Authorization", "").split()[-1:]),
            unquote(parts.password or ""),
            unquote(proxy_parts.password or ""),
        )
        self._secrets = sorted({s for s in candidates if _may_be_secret(s)}, key=len, reverse=True)

    def body(self, batch: list[Event]) -> bytes:
        if self._render:
            return self._render(batch)
        return ndjson(batch) if self.is_batched else batch[0].body

    def result(self, status: int, retry_after: float, body: bytes) -> Result:
        """Returns the result for a reply. A refusal quotes the body, with secrets masked."""
        is_2xx = 200 <= status < 300
        if is_2xx and not (self.is_refusal and self.is_refusal(body[:KEPT_BODY_BYTES])):
            return result_of(status)
        text = " ".join(body[:KEPT_BODY_BYTES].decode(errors="replace").split())
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        if not is_2xx:
            return result_of(status, retry_after, clipped(text, MAX_SHOWN_REPLY_BYTES))
        is_throttled = bool(_THROTTLED_TEXT.search(text))
        reply = f"HTTP {status}: {clipped(text, MAX_SHOWN_REPLY_BYTES)}"
        outcome = Outcome.THROTTLED if is_throttled else Outcome.FAILED
        return Result(outcome, reply, is_overload=is_throttled)

    def signature(self, batch: list[Event], body: bytes) -> dict[str, str]:
        return self.signer.headers([event.id for event in batch], body) if self.signer else {}


def _may_be_secret(word: str) -> bool:
    """Returns whether a word from the URL or a header should be masked in replies.

    A short word in lower case is probably ordinary text. For example, a path may contain "webhook",
    and the reply "no such webhook" should stay readable.
    """
    return len(word) >= _MIN_SECRET_LENGTH and not re.fullmatch("[a-z]{,11}", word)


@lru_cache(maxsize=256)
def result_of(status: int, retry_after: float = 0, text: str = "") -> Result:
    if 200 <= status < 300:
        return Result(Outcome.ACCEPTED, f"HTTP {status}")
    reply = f"HTTP {status}: {text}" if text else f"HTTP {status}"
    return Result(_OUTCOMES.get(status, Outcome.FAILED), reply, retry_after, status in _OVERLOADS)


def parse_retry_after(header: str, unix_time: float) -> float:
    """Returns the seconds to wait that a Retry-After header asks for, or 0 if it is invalid.

    The standard allows whole seconds or an HTTP date. Servers also send a fraction, a Unix time, an
    RFC 3339 date, or the header twice. `unix_time` is the current time.
    """
    if match := re.fullmatch(r"\s*(\d+(?:\.\d*)?)\s*(?:,.*)?", header, re.ASCII):
        seconds = float(match[1])
        return max(0, seconds - unix_time) if seconds > _MAX_WAIT_SECONDS else seconds
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        with contextlib.suppress(ValueError, OverflowError):
            date = parse(header.strip())
            return max(0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - unix_time)
    return 0
