"""The manual must name what exists, and only that."""

import re
from pathlib import Path

from msgspec.structs import fields

from pipeline.common.section import Section
from pipeline.settings.schema import Settings
from pipeline.sinks.types import TYPES
from pipeline.telemetry.model import COUNTERS

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def code_in(*folders):
    return "\n".join(p.read_text() for folder in folders for p in (ROOT / folder).rglob("*.py"))


def quoted_in(page):
    return {word.split(".")[-1] for word in re.findall(r"`([\w.]+)`", PAGES[ROOT / "docs" / page])}


def test_every_setting_is_documented():
    sections = [f.default for f in fields(Settings) if isinstance(f.default, Section)]
    keys = {
        field.encode_name for section in (*sections, *TYPES.values()) for field in fields(section)
    }
    keys |= {field.name for field in fields(Settings) if field.default not in (*sections, ())}
    keys.remove("from_outpost")
    assert len(keys) > 50 and keys - quoted_in("settings.md") == set()


def test_every_log_event_and_counter_is_documented():
    events = re.findall(
        r'(?:log|repeats|status)\.(?:debug|info|warning|error|repeating)\(\s*"(\w+)"',
        code_in("procs", "pipeline/stages"),
    )
    events += re.findall(r'"(buffer_(?:damaged|removed|recovered))"', code_in("pipeline"))
    assert len(events) > 30
    assert {*events, *COUNTERS} - quoted_in("observability.md") == set()


def test_every_test_file_and_link_that_a_page_names_exists():
    tests = set(re.findall(r"def (test_\w+)", code_in("tests")))
    for page, text in PAGES.items():
        assert set(re.findall(r"`(test_\w+)`", text)) - tests == set()
        for path in re.findall(r"`((?:pipeline|procs|tests|deploy)/[\w./-]*)`", text):
            assert (ROOT / path).exists()
        for target, anchor in re.findall(r"\]\(([\w/.-]+)(?:#([\w-]+))?\)", text):
            content = (page.parent / target).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", content, re.MULTILINE)
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings]


def test_every_setting_that_a_message_or_a_page_names_exists():
    sections = {f.name: f.default for f in fields(Settings) if isinstance(f.default, Section)}
    pattern = rf"(?:raise|set|`|\") ?({'|'.join(sections)})\.([a-z_]+)(?![\w(])"
    named = re.findall(pattern, code_in("pipeline/settings", "pipeline/telemetry") + str(PAGES))
    assert len(named) > 30
    assert [(name, key) for name, key in named if not hasattr(sections[name], key)] == []
