from hypothesis import given
from hypothesis import strategies as st

from pipeline.entry.lines import LineSplitter, Overlong


@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)))
def test_lines_do_not_depend_on_how_the_stream_was_cut(chunks):
    splitter = LineSplitter(5)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.finish()
    got = ["long" if isinstance(line, Overlong) else line for line in lines if line]
    assert got == ["long" if len(line) > 5 else line for line in b"".join(chunks).split()]
