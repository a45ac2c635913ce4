from tests.support.entries import make
from tests.support.waiting import eventually


def test_retention_deletes_only_what_is_old(redis, new_service):
    service = new_service(store={"retention_days": 1.5}).start()
    redis.publish([*(make(n, ms=-86_400_000) for n in range(3000)), make("recent")])
    eventually(lambda: service.report().total("entries_expired") == 3000)
    assert [row["attempt"]["id"] for row in service.json("logs")] == ["recent"]
