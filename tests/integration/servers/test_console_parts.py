"""The console's shared answers, and how it shows a payload."""

import asyncio

from procs.servers.api.console.rendering import MAX_PAYLOAD_BYTES, indented
from procs.servers.api.console.shared import Part, Shared


def test_viewers_share_a_reading_and_a_costly_answer_is_reused():
    async def check():
        shared = Shared()
        readings = []
        may_end = asyncio.Event()

        def get(seconds, **options):
            async def read():
                readings.append(seconds)
                await may_end.wait()
                return Part(len(readings), seconds=seconds)

            return shared.get("key", read, reuse=100, **options)

        parts = await asyncio.gather(*(get(0, max_wait=0.01) for _ in range(10)))
        assert all(part.is_empty for part in parts) and readings == [0]
        may_end.set()
        assert [(await get(seconds)).value for seconds in (0, 0, 9, 9)] == [1, 2, 3, 3]
        shared.drop("key")
        assert (await get(9)).value == 4

    asyncio.run(check())


def test_a_payload_is_indented_unless_that_would_make_it_huge():
    assert indented(b'{"a":1.0e3,"a":"]\\"["}') == '{\n  "a": 1.0e3,\n  "a": "]\\"["\n}'
    deep = "[" * 500 + "]" * 500
    assert indented(deep.encode()) == deep
    assert len(indented(b'"%b"' % (b"x" * 10**6))) == MAX_PAYLOAD_BYTES + 1
