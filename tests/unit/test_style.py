"""Rules of style that ruff has no check for."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = [path for folder in ("pipeline", "procs") for path in (ROOT / folder).rglob("*.py")]


def packs_several(node):
    if not isinstance(node, ast.Assign):
        return False
    is_tuple_of_values = all(isinstance(side, ast.Tuple) for side in (node.targets[0], node.value))
    return len(node.targets) > 1 or is_tuple_of_values


def test_a_line_makes_one_assignment():
    assert packs_several(ast.parse("a, b = 1, 2").body[0]) and len(SOURCES) > 100
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if packs_several(node)
    ]
    assert found == []
