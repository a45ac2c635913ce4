"""Finds Google credentials, and keeps their access token current."""

import logging
import threading
import time
import warnings
from functools import partial
from typing import Any

import google.auth
import requests
from google.auth import exceptions
from google.auth.transport.requests import Request

from pipeline.clients.failures import describe, mask_quoted_values
from pipeline.clients.pubsub_address import PubSubConnectionSettings, read_credentials
from pipeline.common.files import file_version
from pipeline.common.tls import trusted_roots
from pipeline.errors import OutageError, SettingsError

Headers = list[tuple[str, str]]

_SCOPES = ["https://www.googleapis.com/auth/pubsub"]
_TOKEN_TIMEOUT = 5.0
# Credentials are kept for this many seconds even if they are refused, so that a burst of refused
# calls asks for only one new token.
_MIN_AGE = 2.0

# logmq reports every failure itself, so the library's own log and warnings are turned off.
logging.getLogger("google").setLevel(logging.CRITICAL + 1)
warnings.filterwarnings("ignore", module=r"google\.")


class CredentialsError(Exception):
    """The credentials are missing, invalid or revoked. The message holds no secret."""


class GoogleCredentials:
    """The credentials that the settings give, or else Google's default credentials.

    They are loaded at the first use, since the search may block on the network. They are loaded
    again when their file changes, and when Google has refused them.
    """

    def __init__(self, settings: PubSubConnectionSettings, where: str) -> None:
        self._settings = settings
        self._where = where
        self._lock = threading.Lock()
        self._credentials: Any = None
        self._file_version: object = None
        self._loaded_at = 0.0
        session = requests.Session()
        session.verify = trusted_roots("")[0]
        self._request = partial(Request(session), timeout=_TOKEN_TIMEOUT)

    def headers(self) -> Headers:
        """Returns the headers that authorize a call.

        Raises OutageError if Google gives no token for now, and else CredentialsError.
        """
        headers: dict[str, str] = {}
        try:
            with self._lock:
                self._current().apply(headers)
        except SettingsError as error:
            raise CredentialsError(str(error)) from None
        except exceptions.GoogleAuthError as error:
            # The later arguments hold the whole reply, or the value that could not be used.
            text = mask_quoted_values(str(error.args[0] if error.args else "").partition("\n")[0])
            if isinstance(error, exceptions.TransportError) or error.retryable:
                raise OutageError(f"cannot get an access token: {text}") from None
            self.note_refused()
            raise CredentialsError(f"cannot sign in: {text.rstrip('.')}") from None
        except Exception as error:
            raise CredentialsError(f"cannot sign in: {describe(error)}") from None
        return list(headers.items())

    def note_refused(self) -> None:
        with self._lock:
            if time.monotonic() - self._loaded_at >= _MIN_AGE:
                self._credentials = None

    def _current(self) -> Any:
        file = self._settings.credentials_file
        version = file_version(file) if file else None
        if self._credentials is None or version != self._file_version:
            self._credentials = self._load()
            self._file_version = version
            self._loaded_at = time.monotonic()
        if not self._credentials.valid:
            self._credentials.refresh(self._request)
        return self._credentials

    def _load(self) -> Any:
        given = read_credentials(self._settings, self._where)
        if given is None:
            return google.auth.default(_SCOPES)[0]
        # Google discourages this call for credentials from strangers. These are the operator's.
        return google.auth.load_credentials_from_dict(given, _SCOPES, request=self._request)[0]
