"""What the types cannot say. Messages name the setting and never quote a URL or a secret."""

import importlib.util
import re
import ssl
from collections import Counter

from msgspec.structs import fields

from pipeline.errors import SettingsError
from pipeline.events.envelope import FIELDS, TOPICS
from pipeline.events.routing import matcher
from pipeline.settings import addresses
from pipeline.settings.schema import Intake, Settings, Sink
from pipeline.sinks.http.signing import standard_key

_MAX_NAME_BYTES = 64
_LEAST_REDIS_MEMORY = 1_000_000  # An empty Redis takes about this much.
_HTTP_ONLY = ("url", "secret", "signature", "headers", "ca_file", "client", "concurrency")
_OWN_HEADERS = ("content-length", "transfer-encoding", "webhook-id", "webhook-signature",
                "webhook-timestamp", "x-outpost-signature")  # fmt: skip


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise SettingsError(message)


def storage(settings: Settings) -> None:
    if settings.redis.url:
        addresses.redis_address(settings.redis.url)
    _require(
        not 0 < settings.redis.max_memory < _LEAST_REDIS_MEMORY,
        f"redis.max_memory: is in bytes, and must be 0 or at least {_LEAST_REDIS_MEMORY}",
    )
    if settings.redis.ca_file:
        _require(settings.redis.url.startswith("rediss"), "redis.ca_file needs a rediss:// URL")
        _check_ca(settings.redis.ca_file, "redis.ca_file")
    if addresses.sqlite_path(settings) is None:
        _require(
            installed("psycopg"),
            "store.url: PostgreSQL needs the extra `postgres`: pip install '.[postgres]'",
        )


def service(settings: Settings) -> None:
    for index, sink in enumerate(settings.sinks):
        _check_sink(sink, f"sinks[{index}]")
    for name, count in Counter(sink.name for sink in settings.sinks).items():
        _require(count == 1, f"sinks: the name {name} is used {count} times; it must be unique")
    _check_intake(settings.intake)
    listeners = [
        a for a in (settings.intake.tcp, settings.intake.http, settings.metrics.listen) if a
    ]
    _require(
        len(set(listeners)) == len(listeners),
        "intake.tcp, intake.http and metrics.listen: each needs its own port",
    )
    if settings.metrics.listen:
        addresses.host_and_port(settings.metrics.listen, "metrics.listen")


def _check_sink(sink: Sink, where: str) -> None:
    _require(
        len(sink.name.encode()) <= _MAX_NAME_BYTES,
        f"{where}.name: is longer than {_MAX_NAME_BYTES} bytes",
    )
    for glob in sink.topics:
        _require(
            any(map(matcher([glob]), TOPICS)),
            f"{where}.topics: {glob!r} matches none of {', '.join(TOPICS)}",
        )
    for path in sink.redact:
        steps = path.split(".")
        _require(
            all(steps) and steps[0] in FIELDS,
            f"{where}.redact: {path!r} is not a path in the envelope, such as data.event.data",
        )
    if sink.type == "http":
        _check_http_sink(sink, where)
        return
    _require(sink.path, f"{where}.path: a file sink needs one")
    defaults = Sink(name=sink.name)
    for key in (field.name for field in fields(Sink) if field.name in _HTTP_ONLY):
        _require(
            getattr(sink, key) == getattr(defaults, key), f"{where}.{key}: only for an http sink"
        )


def _check_http_sink(sink: Sink, where: str) -> None:
    _require(not sink.path, f'{where}.path: only for a sink with type = "file"')
    addresses.check_sink_url(sink.url, f"{where}.url")
    _require(
        sink.client != "curl" or installed("pycurl"),
        f"{where}.client: curl needs the extra `fast`: pip install '.[fast]'",
    )
    for name, value in sink.headers.items():
        _require(
            re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII),
            f"{where}.headers: a name holds a character that HTTP does not allow",
        )
        _require(name.lower() not in _OWN_HEADERS, f"{where}.headers: logmq sets {name} itself")
        _require(
            re.fullmatch(r"[!-~]([ -~]*[!-~])?", value),
            f"{where}.headers.{name}: expected printable ASCII with no space at either end",
        )
    for secret in sink.secrets:
        _require(secret, f"{where}.secret: is empty")
        _require(
            sink.signature == "outpost" or standard_key(secret),
            f'{where}.secret: expected whsec_ and base64; signature = "outpost" takes any text',
        )
    _require(
        sink.signature != "outpost" or sink.secrets, f"{where}.secret: the signature needs one"
    )
    if sink.ca_file:
        _check_ca(sink.ca_file, f"{where}.ca_file")


def _check_ca(path: str, where: str) -> None:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise SettingsError(f"{where}: cannot load {path}: {error.strerror}") from None


def _check_intake(intake: Intake) -> None:
    _require(bool(intake.tls_cert) == bool(intake.tls_key), "intake: set both tls_cert and tls_key")
    _require(
        intake.tls_cert or not intake.tls_client_ca, "intake.tls_client_ca needs tls_cert, tls_key"
    )
    intake_tls(intake)
    if intake.tcp:
        host, _ = addresses.host_and_port(intake.tcp, "intake.tcp")
        _require(
            addresses.is_loopback(host) or intake.tls_client_ca,
            "intake.tcp: off loopback it needs client certificates (intake.tls_client_ca)",
        )
    if intake.http:
        host, _ = addresses.host_and_port(intake.http, "intake.http")
        _require(
            addresses.is_loopback(host) or intake.tls_client_ca or intake.token,
            "intake.http: off loopback it needs intake.token or intake.tls_client_ca",
        )


def intake_tls(intake: Intake) -> ssl.SSLContext | None:
    if not intake.tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password given, OpenSSL would prompt for an encrypted key's.
        context.load_cert_chain(intake.tls_cert, intake.tls_key, password="")
    except OSError as error:
        raise SettingsError(f"intake.tls_cert, tls_key: cannot load: {error.strerror}") from None
    if intake.tls_client_ca:
        _check_ca(intake.tls_client_ca, "intake.tls_client_ca")
        context.load_verify_locations(intake.tls_client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
