"""Redis finds a name that no file declares only when the line that uses it runs."""

import re
from pathlib import Path

import pipeline.broker

FOLDER = Path(*pipeline.broker.__path__)
TEXTS = {str(path.relative_to(FOLDER)): path.read_text() for path in FOLDER.rglob("*.lua")}


def code(path):
    return re.sub(r"--.*|'[^']*'", "", TEXTS[path])


def includes(path):
    direct = re.findall(r"^--include (.*)", TEXTS[path], re.MULTILINE)
    return set(direct).union(*map(includes, direct))


def words(pattern, path):
    return set(re.findall(r"\w+", " ".join(re.findall(pattern, code(path), re.MULTILINE))))


def offered(path):
    return words(r"^local (?:function )?([\w, ]+)", path)


def declared(path):
    parameters = words(r"function ?\w*\((.*?)\)", path)
    return parameters | words(r"\b(?:local function|local|for) (\w+(?:, \w+)*)", path)


def used(path):
    return words(r"(?<![\w.])(\w+)\b(?! =[^=])", path)


def test_a_lua_file_includes_the_files_whose_names_it_uses():
    shared = set().union(*(offered(other) for path in TEXTS for other in includes(path)))
    assert {"now", "check_lease"} <= shared
    for path in TEXTS:
        known = declared(path).union(*map(offered, {"common.lua", *includes(path)}))
        assert used(path) & shared <= known, path
