import time

import pytest

from pipeline.questions.parameters import BY, codes, moment, span, text


@pytest.mark.parametrize(
    ("read", "values"),
    [
        (span, ["", "2", "h", "-1h", "2 h", "1h30", "1y", "nan", "٣h", "999999999999w"]),
        (moment, ["", "soon", "15", "2026-13-01", "-1h", "15min", "99999999999d"]),
        (codes, ["", " ", "5x", "50x", "6xx", "xxx", "5xxx", "500,503", "500-599", "a\0"]),
        (text, ["\udcff", "a\0"]),
        (BY.read, ["", "week"]),
    ],
)
def test_a_bad_value_is_refused(read, values):
    for value in values:
        with pytest.raises(ValueError, match=r"expected|UTF-8|NUL"):
            read(value)


def test_good_values():
    assert [span(value) for value in ("90s", "1.5m", "1h30m", "2w")] == [90, 90, 5400, 1209600]
    assert moment("1970-01-02") == moment("1970-01-02T01:00:00+01:00") == 86400 * 10**6
    assert moment("1970-01-01T00:00:00.000001999Z") == 1
    assert moment("1h") / 1e6 == pytest.approx(time.time() - 3600, abs=60)
    assert codes("5XX") == tuple(map(str, range(500, 600)))
    assert [codes(code) for code in ("503", "timeout", "5%")] == [("503",), ("timeout",), ("5%",)]
