import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.questions.charts import RANGES, Chart, Counts

NOW_US = 1_772_355_612_345_678


@pytest.mark.parametrize("range_", RANGES.values(), ids=RANGES)
def test_the_bars_cover_the_range_and_end_with_the_present(range_):
    bars = Chart.of(range_, NOW_US, {}).bars
    hours = int(range_.name[:-1]) * {"h": 1, "d": 24}[range_.name[-1]]
    assert bars[-1].until_us - bars[0].since_us == hours * 3600 * 10**6
    assert bars[-1].since_us <= NOW_US < bars[-1].until_us
    assert [bar.since_us for bar in bars[1:]] == [bar.until_us for bar in bars[:-1]]
    assert 3 <= sum(bar.since_us % range_.label_us == 0 for bar in bars) <= 5


@given(st.integers(0, 10**12) | st.integers(0, 50))
def test_the_axis_is_round_and_just_tall_enough(tallest):
    starts = RANGES["1h"].starts(NOW_US)
    axis = Chart.of(RANGES["1h"], NOW_US, {starts[3]: Counts(tallest, 0)}).axis("attempts")
    assert 2 <= len(axis) <= 5 and axis[-2] < max(1, tallest) <= axis[-1]
    assert str(axis[1]).rstrip("0") in "125"


def test_a_period_that_is_not_counted_is_not_zero():
    starts = RANGES["1h"].starts(NOW_US)
    assert Chart.of(RANGES["1h"], NOW_US, {}).total == (0, 0)
    counts = dict.fromkeys(starts[1:], Counts(2, 1))
    chart = Chart.of(RANGES["1h"], NOW_US, counts)
    assert chart.total == (118, 59) and not chart.is_complete
    assert Chart.of(RANGES["1h"], NOW_US, counts | {starts[0]: Counts()}).is_complete
