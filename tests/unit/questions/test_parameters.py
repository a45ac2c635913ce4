import time

import pytest

from pipeline.questions.moments import parse_duration, parse_time_us
from pipeline.questions.parameters import BY, SINCE, TENANT, codes, text


@pytest.mark.parametrize(
    ("read", "values"),
    [
        (parse_duration, ["", "2", "h", "-1h", "2 h", "1h30", "1y", "nan", "٣h", "999999999999w"]),
        (parse_time_us, ["", "soon", "15", "2026-13-01", "-1h", "15min", "99999999999d"]),
        (codes, ["", " ", "5x", "50x", "6xx", "xxx", "5xxx", "500,503", "500-599", "a\0"]),
        (
            codes,
            ["500 503", "4xx|5xx", "5xx,timeout", "timeout, 503", ">=500", "500+", "5*", " 503"],
        ),
        (
            parse_time_us,
            ["2026-03-01-05", "2026-03-01_09:00", "2026-03-01T09.5", "2026-03-01T09:30.5"],
        ),
        (parse_time_us, ["20260301-0900", "2026-03-01+02"]),
        (
            parse_time_us,
            ["2026-03-01 0200", "2026-03-01T09:00+02:99", "2026-03-01T09:00 02:00", "2026"],
        ),
        (
            parse_time_us,
            ["2026030109", "202603010900", "20260301090000", "177235560000", "03/01/2026"],
        ),
        (
            parse_time_us,
            ["2026-03-01T09:00 CET", "2026-03-01 09:00 UTC+2", "2026-03-01 9:00 pm", "1M"],
        ),
        (text, ["\udcff", "a\0"]),
        (BY.read, ["", "week"]),
    ],
)
def test_a_bad_value_is_refused(read, values):
    for value in values:
        with pytest.raises(ValueError, match=r"expected|UTF-8|NUL"):
            read(value)


def test_good_values():
    assert [parse_duration(value) for value in ("90s", "1.5m", "1h30m", "2w")] == [
        90,
        90,
        5400,
        1209600,
    ]
    assert (
        parse_time_us("1970-01-02") == parse_time_us("1970-01-02T01:00:00+01:00") == 86400 * 10**6
    )
    assert parse_time_us("1970-01-01T00:00:00.000001999Z") == 1
    assert parse_time_us("1h") / 1e6 == pytest.approx(time.time() - 3600, abs=60)
    assert codes("5XX") == tuple(map(str, range(500, 600)))
    assert [codes(code) for code in ("503", "timeout", "5%")] == [("503",), ("timeout",), ("5%",)]
    assert codes("503 Service Unavailable") == ("503 Service Unavailable",)


NINE_UTC = 1_772_355_600 * 10**6  # on 2026-03-01


@pytest.mark.parametrize(
    "value",
    ["2026-03-01-09:00", "2026-03-02+15:00", "2026-03-02+1500", "2026-03-01 09:00", "20260301T09",
     "2026-03-01t09:00:00z", "2026-03-01 11:00:00+02", "2026-03-01 04:00:00 -0500",
     "2026-03-01 09:00:00 UTC", "20260301T090000Z", "2026-W09-7T09:00", "1772355600",
     "1772355600.0", "1772355600000", "1772355600000000", "1772355600000000999"],
)  # fmt: skip
def test_the_ways_to_write_one_moment(value):
    assert parse_time_us(value) == NINE_UTC


def test_unix_milliseconds_are_no_date():
    assert (
        parse_time_us("1772010112345") == parse_time_us("1772010112.345") == 1_772_010_112_345_000
    )


def test_a_plus_in_a_url():
    for raw in ("2026-03-01T11:00:00+02:00", "2026-03-02%2B15:00", "2026-03-01+09%3A00",
                "2026-03-01+09:00:00", "2026-03-01%2011:00+02:00"):  # fmt: skip
        assert SINCE.read_from_url(raw) == NINE_UTC
    with pytest.raises(ValueError, match="write T or %2B"):
        SINCE.read_from_url("2026-03-01+02:00")
    assert TENANT.read_from_url("a+b%2Bc") == "a b+c"
