"""Keeps a botocore client whose credentials are current.

botocore reads a credentials file only once. So the client is rebuilt when one of the SDK's files
changes, and when AWS has refused its credentials.
"""

import logging
import os
import threading
import time
from typing import Any

import botocore.loaders
import botocore.session
from botocore import exceptions
from botocore.config import Config

from pipeline.clients.sqs_address import SqsConnectionSettings, endpoint_of, region_of
from pipeline.clients.sqs_errors import SqsErrors
from pipeline.common.files import file_version
from pipeline.common.tls import trusted_roots

_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
# A client is kept for this many seconds even if it is refused, since a rebuild is costly.
_MIN_CLIENT_AGE = 2.0

# logmq reports every failure itself, so botocore's own log is turned off.
logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)


class SqsClient:
    def __init__(
        self, settings: SqsConnectionSettings, errors: SqsErrors, threads: int, timeout: float
    ) -> None:
        self._settings = settings
        self._errors = errors
        self._lock = threading.Lock()
        self._config = Config(
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=threads,
            parameter_validation=False,
            # The second attempt covers a keep-alive connection that the server has dropped.
            retries={"mode": "standard", "total_max_attempts": 2},
        )
        # The loader caches the service models, which are slow to load, across rebuilds.
        self._loader = botocore.loaders.create_loader()
        self._client: Any = None
        self._credentials: Any = None
        self._file_versions: list[object] = []
        self._made_at = 0.0

    def get(self) -> Any:
        """Returns a client with current credentials.

        The client is first built here and not in `__init__`, since the search for credentials may
        block on the network.
        """
        with self._lock:
            paths = (os.environ.get(name, path) for name, path in _FILES.items())
            versions = [file_version(os.path.expandvars(path)) for path in paths]
            if self._client is None or versions != self._file_versions:
                self._make()
                self._file_versions = versions
                self._made_at = time.monotonic()
            client = self._client
            credentials = self._credentials
        with self._errors.signing_in():
            if credentials is None:
                raise exceptions.NoCredentialsError
            credentials.get_frozen_credentials()  # This renews credentials that are expiring.
        return client

    def note_credentials_refused(self) -> None:
        with self._lock:
            if time.monotonic() - self._made_at >= _MIN_CLIENT_AGE:
                self._client = None

    def close_idle(self) -> None:
        if client := self._client:
            client.close()  # The client stays usable, and reconnects when it needs to.

    def _make(self) -> None:
        settings = self._settings
        session = botocore.session.Session()
        session.register_component("data_loader", self._loader)
        if region := region_of(settings):  # The calls that assume a role need it too.
            session.set_config_variable("region", region)
        if settings.access_key_id:
            session.set_credentials(settings.access_key_id, settings.secret_access_key)
        with self._errors.signing_in():
            credentials = session.get_credentials()
        file, folder = trusted_roots(
            settings.ca_file or session.get_config_variable("ca_bundle") or ""
        )
        client = session.create_client(
            "sqs", endpoint_url=endpoint_of(settings), verify=file or folder, config=self._config
        )
        client.meta.events.register_first(
            "needs-retry.sqs.SendMessageBatch", _prevent_retry_after_timeout
        )
        self._client = client
        self._credentials = credentials


def _prevent_retry_after_timeout(caught_exception: Exception | None = None, **_: object) -> None:
    """Stops botocore from retrying a send whose reply timed out.

    By then logmq has reported the send as failed and will retry it, so that would be a duplicate.
    """
    if isinstance(caught_exception, exceptions.ReadTimeoutError):
        raise caught_exception
