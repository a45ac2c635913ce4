"""Parses a .env file exactly as godotenv 1.5.1 does, since Outpost uses that library.

No Python library agrees with godotenv on quotes, escapes and `$`. If logmq misread a secret, it
would sign every event wrongly.
"""

import re

from pipeline.errors import SettingsError

_BLANKS = "\t\v\f\r \x85\xa0"
_SPACES = rf"{_BLANKS}\n\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
_GAP = re.compile(rf"(?:[{_SPACES}]|#[^\n]*)*+")
# godotenv takes a last line with no separator and no line break as the value of an empty name.
_NAME = re.compile(rf"(?:export[{_BLANKS}]+)?+(?:([^=:]*)[=:][{_BLANKS}]*|(?=([^=:]+)\Z))")
_NAME_BYTES = re.compile(rf"[\w.{_BLANKS}]*")
# A backslash keeps the next quote from closing the value, even if the backslash is escaped itself.
_VALUE = re.compile(r"""(["'])(.*?)(?<!\\)\1|(?!["'])([^\r\n]*)""", re.DOTALL)
_BEFORE_LAST_COMMENT = re.compile(rf"(.*)[{_BLANKS}]#")
_REFERENCE = re.compile(r"(\\)?\$\(?\{?([A-Z0-9_]*)\}?")
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def parse(data: bytes, file: str) -> dict[str, str]:
    """Returns the file's variables.

    An error gives the line's number but never its text, which may hold a secret.
    """
    text = data.replace(b"\r\n", b"\n").decode("utf-8-sig", errors="surrogateescape")
    values: dict[str, str] = {}
    end = 0

    def refusal(problem: str) -> SettingsError:
        line = text.count("\n", 0, start) + 1
        return SettingsError(f"{file}, line {line}: {problem}; Outpost refuses this file too")

    while (start := _after_gap(text, end)) < len(text):
        name = _NAME.match(text, start)
        if not name or not _is_name(name[1] or name[2] or ""):
            raise refusal("expected NAME=value, with only letters, digits, _ and . in the name")
        value = _VALUE.match(text, name.end())
        if not value:
            raise refusal("a quote is never closed")
        values[(name[1] or "").rstrip(_BLANKS)] = _decode_value(*value.groups(""), earlier=values)
        end = value.end()
    return values


def _after_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _is_name(text: str) -> bool:
    """Returns whether godotenv accepts a name. It reads each byte as a Latin-1 character."""
    return bool(_NAME_BYTES.fullmatch(text.encode(errors="surrogateescape").decode("latin-1")))


def _decode_value(quote: str, quoted: str, bare: str, *, earlier: dict[str, str]) -> str:
    if quote == "'":
        return quoted.strip(quote)
    if quote:
        return _expand(_unescape(quoted.strip(quote)), earlier)
    if commented := _BEFORE_LAST_COMMENT.match(bare):
        bare = commented[1]
    return _expand(_NOT_UTF_8.sub("\ufffd", bare).strip(_BLANKS), earlier)


def _unescape(text: str) -> str:
    text = re.sub(r"\\.", lambda found: {r"\n": "\n", r"\r": "\r"}.get(found[0], found[0]), text)
    return re.sub(r"\\([^$])", r"\1", text)


def _expand(text: str, earlier: dict[str, str]) -> str:
    """Replaces $NAME with its value from an earlier line, and never from the environment."""

    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        return earlier.get(found[2], "") if found[2] else found[0]

    return _REFERENCE.sub(replacement, text)
