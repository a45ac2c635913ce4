"""Checks an SQS queue's settings, and works out its region and endpoint."""

import os
import re
from typing import Protocol
from urllib.parse import urlsplit

from pipeline.common.addresses import is_host_and_port
from pipeline.common.section import require, require_extra
from pipeline.common.tls import check_ca_file

_URL = re.compile(r"https?://([^/]+)(?:/[\w.-]+)*/[\w-]{1,80}(?:\.fifo)?", re.ASCII)
_ENDPOINT = re.compile(r"https?://([^/]+)(?:/[!-~]*)?")
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_PUBLIC_HOST = re.compile(rf"(?:sqs\.{_REGION}|(?:{_REGION}\.)?queue)\.amazonaws\.com(?:\.cn)?")
_LEGACY_US_EAST_1_HOST = "queue.amazonaws.com"


class SqsConnectionSettings(Protocol):
    """The settings that the SQS source and the SQS sink have in common."""

    @property
    def url(self) -> str: ...
    @property
    def region(self) -> str: ...
    @property
    def endpoint(self) -> str: ...
    @property
    def access_key_id(self) -> str: ...
    @property
    def secret_access_key(self) -> str: ...
    @property
    def ca_file(self) -> str: ...


def check_sqs(settings: SqsConnectionSettings, where: str) -> None:
    url = _URL.fullmatch(settings.url)
    endpoint = _ENDPOINT.fullmatch(settings.endpoint)
    require(
        url and is_host_and_port(url[1]),
        f"{where}.url: expected a queue's URL, as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME",
    )
    require(
        not settings.endpoint or (endpoint and is_host_and_port(endpoint[1])),
        f"{where}.endpoint: expected an http:// or https:// URL",
    )
    require(
        re.fullmatch(r"([A-Za-z0-9]+(-[A-Za-z0-9]+)*)?", settings.region),
        f"{where}.region: expected a region such as eu-west-1",
    )
    require(
        bool(settings.access_key_id) == bool(settings.secret_access_key),
        f"{where}.access_key_id and {where}.secret_access_key: set both, or neither",
    )
    if settings.ca_file:
        check_ca_file(settings.ca_file, f"{where}.ca_file")
    require_extra("sqs", "botocore", f"{where}.url: SQS")


def region_of(settings: SqsConnectionSettings) -> str | None:
    """Returns the region from the settings, the URL or AWS_REGION, or None to let botocore pick.

    AWS_REGION is read here because botocore, unlike the other AWS SDKs, ignores it.
    """
    host = urlsplit(settings.url).hostname or ""
    named = re.search(rf"(?:^|\.)({_REGION})\.", host)
    implied = named[1] if named else "us-east-1" if host == _LEGACY_US_EAST_1_HOST else None
    return settings.region or implied or os.environ.get("AWS_REGION") or None


def endpoint_of(settings: SqsConnectionSettings) -> str | None:
    """Returns the endpoint to call, or None for AWS's public endpoint.

    The SDK ignores the host in a queue's URL. Without an explicit endpoint, it would call the
    public one even for a URL that names a VPC endpoint or another server.
    """
    url = urlsplit(settings.url)
    is_public = _PUBLIC_HOST.fullmatch(url.hostname or "")
    return settings.endpoint or (None if is_public else f"{url.scheme}://{url.netloc}")
