"""Each expected value is what godotenv 1.5.1 or yaml.v3 gave for the same text."""

import pytest

from pipeline.errors import SettingsError
from pipeline.outpost.variables import Variables


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Variables({"OUTSIDE": "x"}, str(tmp_path / name))

    return read


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("A=1\nS=$A-${A}-$A_B-$a-$", "1-1--$a-$"),
        ("S=$LATER$OUTSIDE.\nLATER=1", "."),
        ("S=${A:-other}", ":-other}"),
        ("A=1\nS=$(A)", "1)"),
        ("A=1\nS='$A ${A}\\n\\$'", "$A ${A}\\n\\$"),
        ('A=1\nS="\\$A $A"', "$A 1"),
        ("A=1\nS=\\$A\\n", "$A\\n"),
        ('S="a\\nb\\tc\\\\d\\"e"', 'a\nbtc\\d"e'),
        ('S="a\\""', "a\\"),
        ('S="two\r\nlines" # note', "two\nlines"),
        ("S: a: b", "a: b"),
        ("  export\tS = a b \r\n", "a b"),
        ("S=a#b #c #d", "a#b #c"),
        ("S= # note", "# note"),
        ("S=first\nS=last", "last"),
        ("A='1' S=2", "2"),
        (b"# caf\xe9\nS=\xe9", "\ufffd"),
    ],
)
def test_a_dotenv_file_means_what_it_does_to_outpost(read, text, meant):
    assert read(".env", text).find("S") == meant


def test_a_byte_order_mark_is_ignored_though_outpost_refuses_it(read):
    assert read(".env", "\ufeffS=1\r\n").find("S") == "1"


@pytest.mark.parametrize("text", ["A-B=hunter2", "hunter2\nS=1", "S='hunter2", 'S="hunter2\\\\"'])
def test_one_that_outpost_refuses_is_refused_by_its_line(read, text):
    with pytest.raises(SettingsError, match=r"\.env, line 2: ") as caught:
        read(".env", f"# fine\n{text}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("written", "meant"), [("010", 8), ("08", 8), ("0x1F", 31), ("1_000", 1000), ("1e3", 1000)]
)
def test_a_number_in_yaml(read, written, meant):
    assert read("a.yaml", f"redis:\n  database:\t{written}").number("REDIS_DATABASE", 0) == meant


def test_text_and_lists_in_yaml(read):
    found = read(
        "a.yaml",
        """
        alert: {consecutive_failure_count: 010}
        redis: {password: !!str null, username: !!binary aGk=}
        retry_schedule: [010, ~, 2]
        operator_events: {topics: ["a,b"]}
        """,
    )
    assert found.number("ALERT_CONSECUTIVE_FAILURE_COUNT", 0) == 10
    assert (found.find("REDIS_PASSWORD"), found.find("REDIS_USERNAME")) == ("null", "hi")
    assert found.numbers("RETRY_SCHEDULE", 1) == [8, 2]
    assert found.items("OPERATOR_EVENTS_TOPICS") == ["a,b"]


@pytest.mark.parametrize(
    "text", ["redis: {host: a}\nredis: {port: 1}", "redis: {host: [a, b]}", "redis: &r {<<: *r}"]
)
def test_yaml_that_outpost_refuses_is_refused(read, text):
    with pytest.raises(SettingsError, match=r"a\.yaml"):
        read("a.yaml", text).find("REDIS_HOST")
