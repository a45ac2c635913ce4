"""An HTTP sink's settings, and the choice of its client."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Literal
from urllib.parse import quote

from pipeline.common.addresses import ENCODE_HINT, is_host_and_port, mask_url
from pipeline.common.section import MASK, is_installed, require, require_extra
from pipeline.common.tls import check_ca_file
from pipeline.events.envelope import TOPICS
from pipeline.events.messages import DIGEST_DEFAULTS, NOTIFICATION_DEFAULTS, RECOVERED
from pipeline.sinks.http import formats
from pipeline.sinks.http.request import Endpoint
from pipeline.sinks.http.signing import Signer, standard_key
from pipeline.sinks.interface import Advice, SinkSettings, Sizing, Transport

_RESERVED_HEADERS = ("content-length", "transfer-encoding", "webhook-id", "webhook-signature",
                     "webhook-timestamp", "x-outpost-signature")  # fmt: skip
_URL = re.compile(r"(?=[!-~]+\Z)(?i:https?)://(?:[^/?#@\[\]\\]*@)*([^/?#]*)(?:[/?#].*)?")
_INCIDENT_TOPIC_PREFIX = "alert.destination."
# The rates are round figures from docs/performance.md.
_DIRECT = Sizing("direct", rate=40_000)
_CURL = Sizing("curl", rate=20_000)
_REQUESTS = Sizing(
    "requests",
    rate=1_500,
    # More threads would only contend for the GIL.
    threads=64,
    when_cpu_bound=Advice("client", "install the extra `fast`, or raise procs.delivery"),
)
_LIBRARIES = {"direct": "httptools", "curl": "pycurl"}


class HttpSettings(SinkSettings, frozen=True, tag="http"):
    PATHS = ("ca_file",)

    url: str = ""
    url_file: str = ""
    secret: str | tuple[str, ...] = ()
    secret_file: str = ""
    signature: Literal["standard", "outpost"] = "standard"
    headers: dict[str, str] = {}
    ca_file: str = ""
    proxy: str = ""
    proxy_file: str = ""
    client: Literal["auto", "direct", "curl", "requests"] = "auto"
    format: Literal["event", "slack", "discord", "pagerduty"] = "event"
    routing_key: str = ""
    routing_key_file: str = ""

    @classmethod
    def defaults(cls, table: Mapping[str, object]) -> Mapping[str, object]:
        if table.get("format", "event") == "event":
            return {}
        if table["format"] != "pagerduty":
            return NOTIFICATION_DEFAULTS | DIGEST_DEFAULTS
        return NOTIFICATION_DEFAULTS | (
            {} if table.get("url_file") else {"url": formats.PAGERDUTY_URL}
        )

    @property
    def is_for_people(self) -> bool:
        return self.format != "event"

    @property
    def keeps_incidents(self) -> bool:
        return self.format == "pagerduty"

    def lists(self, topic: str) -> bool:
        """Returns whether the sink wants events of this topic.

        A pager gets only alerts that `recovered` can resolve. It always gets `recovered`, whatever
        its `topics` say.
        """
        if not self.keeps_incidents:
            return super().lists(topic)
        can_be_resolved = topic.startswith(_INCIDENT_TOPIC_PREFIX)
        return topic == RECOVERED or (can_be_resolved and super().lists(topic))

    @property
    def secrets(self) -> tuple[str, ...]:
        if isinstance(self.secret, str):
            return (self.secret,) if self.secret else ()
        return self.secret

    def validate(self, where: str) -> None:
        super().validate(where)
        _check_url(_percent_encoded(self.url), f"{where}.url")
        self._check_format(where)
        if self.proxy:
            _check_proxy(self.proxy, f"{where}.proxy")
        if self.client in _LIBRARIES:
            require_extra("fast", _LIBRARIES[self.client], f"{where}.client: {self.client}")
        for name, value in self.headers.items():
            _check_header(name, value, f"{where}.headers")
        for secret in self.secrets:
            require(secret, f"{where}.secret: is empty")
            require(
                self.signature == "outpost" or standard_key(secret),
                f'{where}.secret: expected whsec_ and base64; signature = "outpost" takes any text',
            )
        require(
            self.signature != "outpost" or self.secrets,
            f'{where}.secret: signature = "outpost" needs a secret',
        )
        if self.ca_file:
            check_ca_file(self.ca_file, f"{where}.ca_file")

    def _check_format(self, where: str) -> None:
        if self.format != "event":
            self.require_single_events(where)
        if not self.keeps_incidents:
            require(not self.routing_key, f'{where}.routing_key: only for format = "pagerduty"')
            return
        require(
            re.fullmatch(r"[!-~]+", self.routing_key),
            f"{where}.routing_key: expected the integration key of a PagerDuty service",
        )
        wants_only_widespread = any(glob.startswith("alert.widespread.") for glob in self.topics)
        require(
            any(self.lists(topic) for topic in TOPICS if topic != RECOVERED)
            or wants_only_widespread,
            f"{where}.topics: none of these topics opens an incident; "
            f"include an {_INCIDENT_TOPIC_PREFIX}* topic other than {RECOVERED}",
        )

    def masks(self) -> dict[str, object]:
        return {
            "url": mask_url(self.url, keep_path=False),  # A chat webhook's path is its secret.
            "secret": MASK if self.secret else "",
            "routing_key": self.routing_key and MASK,
            "proxy": mask_url(self.proxy),
            "headers": dict.fromkeys(self.headers, MASK),
        }

    def warnings(self) -> list[str]:
        if self.sizing() is not _REQUESTS or self.format != "event":
            return []
        return [
            f"sink {self.name} uses the requests client, many times slower than curl; "
            'install the extra `fast` and leave client = "auto"'
        ]

    def sizing(self) -> Sizing:
        for sizing in (_DIRECT, _CURL):
            if self.client in ("auto", sizing.client) and is_installed(_LIBRARIES[sizing.client]):
                return sizing
        return _REQUESTS

    def open(self, requests: int) -> Transport:
        endpoint = self._endpoint()
        if self.sizing() is _DIRECT:
            from pipeline.sinks.http.direct.transport import DirectTransport

            return DirectTransport(endpoint)
        if self.sizing() is _CURL:
            from pipeline.sinks.http.curl_client import CurlTransport

            return CurlTransport(endpoint, requests)
        from pipeline.sinks.http.requests_client import RequestsTransport

        return RequestsTransport(endpoint, requests)

    def _endpoint(self) -> Endpoint:
        url = _percent_encoded(self.url)
        render = None
        if self.format == "slack":
            url = formats.with_api_version(url)
            render = formats.slack  # Discord takes this format too.
        elif self.format == "pagerduty":
            render = partial(formats.pagerduty, self.routing_key)
        elif self.format == "discord":
            url = formats.with_wait(formats.with_api_version(url))
            render = formats.discord
        signer = Signer(self.signature, self.secrets) if self.secrets else None
        return Endpoint(
            url,
            headers=self.headers,
            signer=signer,
            ca_file=self.ca_file,
            proxy=self.proxy,
            timeout=self.timeout,
            is_batched=(self.batch_lines or 1) > 1,
            render=render,
            secrets=[self.routing_key],
            is_refusal=formats.is_refusal if render else None,
        )


def _percent_encoded(url: str) -> str:
    """Percent-encodes the characters outside ASCII, as browsers and Outpost do."""
    return "".join(c if c.isascii() or not c.isprintable() else quote(c) for c in url)


def _check_url(url: str, where: str) -> None:
    """Raises SettingsError for a URL that any of the clients might fail to parse.

    The check is stricter than the clients are, since a client could not even start with such a URL.
    """
    match = _URL.fullmatch(url)
    require(
        match,
        f"{where}: expected an http:// or https:// URL with an ASCII host and no spaces; "
        f"{ENCODE_HINT}",
    )
    require(
        is_host_and_port(match[1] if match else ""),
        f"{where}: its host or port is not valid; logmq does not expand variables",
    )


def _check_proxy(url: str, where: str) -> None:
    match = _URL.fullmatch(url)
    require(
        match and url.startswith("http://") and is_host_and_port(match[1]),
        f"{where}: expected http://host:port, with or without user:password@; {ENCODE_HINT}",
    )


def _check_header(name: str, value: str, where: str) -> None:
    require(
        re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII),
        f"{where}: a name holds a character that HTTP does not allow",
    )
    require(name.lower() not in _RESERVED_HEADERS, f"{where}: logmq sets {name} itself")
    require(
        re.fullmatch(r"[!-~]([ -~]*[!-~])?", value),
        f"{where}.{name}: expected printable ASCII with no space at either end",
    )
