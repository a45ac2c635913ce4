import pytest

from pipeline.entry.times import parse_ns


@pytest.mark.parametrize(
    ("text", "ns"),
    [
        ("1970-01-01T00:00:01Z", 10**9),
        ("1970-01-01t02:30:00.5+02:30", 5 * 10**8),
        ("1970-01-01 00:00:00.0000000019999z", 1),
        ("1969-12-31T23:59:60Z", 0),
        ("0001-01-01T00:00:00Z", -62135596800 * 10**9),
    ],
)
def test_times(text, ns):
    assert parse_ns(text) == ns
