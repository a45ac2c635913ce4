import pytest

from pipeline.events.redaction import redact


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        (rb'{"n":1E400,"a":{"b":1},"s":"\ud83d"}', "a.b", rb'{"n":1E400,"a":{"b":R},"s":"\ud83d"}'),
        (b'{"a": [{"b":1}, 2, {"b":3}]}', "a.b", b'{"a":[{"b":R},2,{"b":R}]}'),
        (b'{"a":[1,2]}', "a.1", b'{"a":[1,R]}'),
        (b'{"a": 1}', "a.b.c", b'{"a":1}'),
        (b'{"a": 1}', "z", b'{"a": 1}'),
        (rb'{"a":1,"\u0061":2}', "a", b'{"a":R}'),
        (rb'{"a":{"\ud800":0,"b":1}}', "a.b", b'{"a":R}'),
    ],
)
def test_redaction_paths(text, path, expected):
    assert redact(text, [path.split(".")]) == expected.replace(b"R", b'"[redacted]"')
