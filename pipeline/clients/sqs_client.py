"""Keeps a botocore client whose credentials are current.

botocore reads a credentials file once. So the client is made again when one of the SDK's files
changes, and when its credentials have been refused.
"""

import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

import botocore.loaders
import botocore.session
from botocore import exceptions
from botocore.config import Config

from pipeline.clients.sqs_address import SqsKeys, endpoint_of, region_of
from pipeline.clients.sqs_errors import SqsErrors
from pipeline.common.tls import trusted_roots

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
_LEAST_AGE = 2.0  # A refused client is kept this long, so that failing calls stay cheap.

logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)  # Its failures are all reported here.


class SqsClient:
    def __init__(self, keys: SqsKeys, errors: SqsErrors, threads: int, timeout: float) -> None:
        self._keys = keys
        self._errors = errors
        self._lock = threading.Lock()
        self._config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=threads,
            parameter_validation=False,
            # The second is for a kept connection that was dropped.
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        self._loader = botocore.loaders.create_loader()  # It keeps what is slow to load.
        self._client: Any = None
        self._credentials: Any = None
        self._versions: list[object] = []
        self._made_at = 0.0

    def get(self) -> Any:
        """It may look for credentials on the network, so it is not made before the first call."""
        with self._lock:
            versions = [_version(os.environ.get(name, path)) for name, path in _FILES.items()]
            if self._client is None or versions != self._versions:
                self._make()
                self._versions = versions
                self._made_at = time.monotonic()
            client = self._client
            credentials = self._credentials
        with self._errors.signing_in():
            if credentials is None:
                raise exceptions.NoCredentialsError
            credentials.get_frozen_credentials()  # This renews those that expire.
        return client

    def note_refusal(self) -> None:
        with self._lock:
            if time.monotonic() - self._made_at >= _LEAST_AGE:
                self._client = None

    def close_idle(self) -> None:
        if client := self._client:
            client.close()  # It opens new connections as it needs them.

    def _make(self) -> None:
        keys = self._keys
        session = botocore.session.Session()
        session.register_component("data_loader", self._loader)
        if region := region_of(keys):  # The calls that assume a role need it too.
            session.set_config_variable("region", region)
        if keys.access_key_id:
            session.set_credentials(keys.access_key_id, keys.secret_access_key)
        with self._errors.signing_in():
            credentials = session.get_credentials()
        file, folder = trusted_roots(keys.ca_file or session.get_config_variable("ca_bundle") or "")
        client = session.create_client(
            "sqs", endpoint_url=endpoint_of(keys), verify=file or folder, config=self._config
        )
        client.meta.events.register_first("needs-retry.sqs.SendMessageBatch", _never_after_timeout)
        self._client = client
        self._credentials = credentials


def _version(path: str) -> object:
    try:
        found = Path(os.path.expandvars(path)).expanduser().stat()
    except (OSError, RuntimeError):  # The second is for a user without a home.
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns


def _never_after_timeout(caught_exception: Exception | None = None, **_: object) -> None:
    """The caller has given the send up by then, and will make its own retry."""
    if isinstance(caught_exception, exceptions.ReadTimeoutError):
        raise caught_exception
