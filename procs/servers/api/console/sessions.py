"""Keeps the console's sessions in the node's folder, so that they need neither Redis nor the store.

The file has only hashes of the cookies, so nobody can sign in with what it holds.
"""

import contextlib
import hashlib
import hmac
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from procs.servers.api.tokens import Role

LIFETIME = 12 * 3600
_MAX_SESSIONS_PER_ROLE = 1000


@dataclass
class Session:
    role: Role
    # Each of the session's forms carries this, which another site cannot know.
    form_key: str
    # The next page shows this once, to say what a form has done.
    notice: str = ""


class _Stored(Struct):
    role: Role
    expires: float
    # This ties the session to the token that it was opened with.
    proof: str


class _File(Struct):
    version: Literal[1]
    sessions: dict[str, _Stored]


class Sessions:
    def __init__(self, path: Path, tokens: Mapping[Role, str]) -> None:
        self._path = path
        self._tokens = tokens
        self._stored: dict[str, _Stored] = {}
        self._in_use: dict[str, Session] = {}
        # A file that cannot be read only means that everyone must sign in again.
        with contextlib.suppress(OSError, ValueError):
            self._stored = msgspec.json.decode(path.read_bytes(), type=_File).sessions
        # These serve callers who send a token with each request.
        self.by_token = {role: Session(role, secrets.token_hex()) for role in tokens}

    def open(self, role: Role) -> str:
        """Returns the new session's cookie."""
        cookie = secrets.token_urlsafe(32)
        proof = self._proof(cookie, role)
        self._stored[_name_of(cookie)] = _Stored(role, time.time() + LIFETIME, proof)
        self._save()
        return cookie

    def find(self, cookie: str) -> Session | None:
        name = _name_of(cookie)
        if not (stored := self._stored.get(name)):
            return None
        if stored.proof == self._proof(cookie, stored.role) and time.time() < stored.expires:
            return self._in_use.setdefault(name, Session(stored.role, _signed(cookie, "form")))
        self.close(cookie)
        return None

    def close(self, cookie: str) -> None:
        if self._stored.pop(_name_of(cookie), None):
            self._save()

    def _proof(self, cookie: str, role: Role) -> str:
        return _signed(cookie, f"{role} {self._tokens[role]}")

    def _save(self) -> None:
        live = [item for item in self._stored.items() if time.time() < item[1].expires]
        self._stored = {}
        for role in self._tokens:
            self._stored.update(
                [item for item in live if item[1].role == role][-_MAX_SESSIONS_PER_ROLE:]
            )
        self._in_use = {name: self._in_use[name] for name in self._in_use.keys() & self._stored}
        draft = self._path.with_suffix(".new")
        try:
            draft.write_bytes(msgspec.json.encode(_File(1, self._stored)))
            draft.replace(self._path)
        except OSError:
            # The console must work on a full disk. The old file would revive closed sessions.
            with contextlib.suppress(OSError):
                self._path.unlink()


def _name_of(cookie: str) -> str:
    return _signed(cookie, "name")


def _signed(cookie: str, text: str) -> str:
    key = cookie.encode(errors="surrogateescape")
    return hmac.new(key, text.encode(), hashlib.sha256).hexdigest()
