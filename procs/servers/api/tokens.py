"""Checks the tokens that callers present, and slows down a caller who guesses."""

import asyncio
import ipaddress
import time
from collections import OrderedDict
from typing import Literal

from pipeline.settings.listeners import ApiSettings
from procs.servers.http import is_same_secret

Role = Literal["admin", "reader"]

_WRONG_TOKEN_DELAY = 0.5
# After this many different wrong tokens, an address gets one check in each interval.
_FREE_GUESSES = 5
_CHECK_INTERVAL = 1.0
_MAX_WAIT = 10.0
_FORGET_AFTER = 600.0
_MAX_ADDRESSES = 10_000


class TooManyGuessesError(Exception):
    """Too many checks for the caller's address are waiting already."""


class _Guesser:
    def __init__(self) -> None:
        # A program that keeps sending one outdated token is not guessing, and must not slow down
        # the others at its address. So a token counts once.
        self.hashes: set[int] = set()
        self.wrong_at = 0.0
        self.next_check_at = 0.0


class Tokens:
    def __init__(self, settings: ApiSettings) -> None:
        self.by_role: dict[Role, str] = {"admin": settings.token, "reader": settings.read_token}
        self._guessers: OrderedDict[str, _Guesser] = OrderedDict()

    async def role_of(self, token: str, address: str | None) -> Role | None:
        """Returns None for a missing or wrong token."""
        if not token:
            return None
        network = _network_of(address)
        # A right token waits too, or a guesser would not need to wait for an answer.
        if wait := self._take_turn(network):
            await asyncio.sleep(wait)
        for role, secret in self.by_role.items():
            if is_same_secret(token, secret):
                return role
        self._note_wrong(network, token)
        await asyncio.sleep(_WRONG_TOKEN_DELAY)
        return None

    def _take_turn(self, network: str) -> float:
        """Returns how long the check must wait."""
        now = time.monotonic()
        guesser = self._guessers.get(network)
        if guesser and now > guesser.wrong_at + _FORGET_AFTER:
            del self._guessers[network]
            return 0
        if not guesser or len(guesser.hashes) < _FREE_GUESSES:
            return 0
        wait = max(0, guesser.next_check_at - now)
        if wait > _MAX_WAIT:
            raise TooManyGuessesError
        guesser.next_check_at = now + wait + _CHECK_INTERVAL
        return wait

    def _note_wrong(self, network: str, token: str) -> None:
        guesser = self._guessers.pop(network, None) or _Guesser()
        self._guessers[network] = guesser
        if hash(token) not in guesser.hashes:
            guesser.wrong_at = time.monotonic()
        if len(guesser.hashes) < _FREE_GUESSES:
            guesser.hashes.add(hash(token))
        if len(self._guessers) > _MAX_ADDRESSES:
            self._guessers.popitem(last=False)


def _network_of(address: str | None) -> str:
    """One IPv6 host can use a whole /64."""
    if address and ":" in address and "." not in address:
        return str(ipaddress.ip_network((address.partition("%")[0], 64), strict=False))
    return address or ""
