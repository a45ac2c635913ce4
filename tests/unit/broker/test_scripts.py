"""luacheck finds a name that a Lua file does not declare. It cannot see a misspelt field."""

import importlib
import pkgutil
import re
from pathlib import Path
from types import NoneType
from typing import get_args

import msgspec

import pipeline
from pipeline.broker.health.page import Page
from pipeline.broker.script import Script

ROOT = Path(*pipeline.__path__)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): re.sub(r"--.*", "", path.read_text())
    for path in ROOT.rglob("*.lua")
}


def all_scripts():
    names = [found.name for found in pkgutil.walk_packages([str(ROOT)], "pipeline.")]
    modules = [importlib.import_module(n) for n in names if re.search("broker|erasure", n)]
    return [item for m in modules for item in vars(m).values() if isinstance(item, Script)]


def test_a_script_reads_exactly_the_arguments_that_python_declares():
    scripts = all_scripts()
    assert len(scripts) > 25
    declared = {script.name: script.args for script in scripts} | {"broker.health.page": Page}
    for name, args in declared.items():
        assert set(re.findall(r"\bargs\.(\w+)", MODULES[name])) == set(args.__struct_fields__)


def test_no_argument_reaches_lua_as_null_which_is_true_there():
    for script in all_scripts():
        for field in msgspec.structs.fields(script.args):
            assert field.default is None or NoneType not in get_args(field.type), field


def test_a_module_has_each_member_that_another_uses():
    for name, text in MODULES.items():
        for alias, required in re.findall(r"local (\w+) = require\('([\w.]+)'\)", text):
            if required != "broker.context":
                offered = re.findall(r"function \w+\.(\w+)|(\w+) =", MODULES[required])
                used = re.findall(rf"(?<![\w.]){alias}\.(\w+)", re.sub("'.*?'", "", text))
                assert set(used) <= {"".join(pair) for pair in offered}, (name, required)
