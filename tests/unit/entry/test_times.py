import pytest

from pipeline.entry.times import format_ms, format_us, parse_ns


@pytest.mark.parametrize(
    ("text", "ns"),
    [
        ("1970-01-01T00:00:01Z", 10**9),
        ("1970-01-01t02:30:00.5+02:30", 5 * 10**8),
        ("1970-01-01 00:00:00.0000000019999z", 1),
        ("1970-01-01T02:30:01.250+0230", 125 * 10**7),
        ("1970-01-01 00:00:00-01", 3600 * 10**9),
        ("1969-12-31T23:59:60Z", 0),
        ("0001-01-01T00:00:00Z", -62135596800 * 10**9),
    ],
)
def test_times(text, ns):
    assert parse_ns(text) == ns


@pytest.mark.parametrize(
    "end", ["", ".5", ".Z", "Z.5", ".5.5Z", ".5_0Z", ". 5Z", "+0.500", ".5Z\n", "+24:00"]
)
def test_a_fraction_is_digits_between_the_second_and_the_offset(end):
    with pytest.raises(ValueError):
        parse_ns(f"2026-03-01T09:00:01{end}")


def test_every_time_that_is_read_can_be_shown():
    assert format_us(parse_ns("9999-12-31T23:59:59-01:00") // 1000) == "9999-12-31T23:59:59.999999Z"
    assert format_ms(parse_ns("0001-01-01T00:00:00+01") // 10**6) == "0001-01-01T00:00:00.000Z"
