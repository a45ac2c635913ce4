import time

import pytest

from pipeline.broker.overview import get_overview
from pipeline.errors import LogmqError


def test_an_overview_dates_the_oldest_unfinished_entry(join, shared_redis):
    broker = join()
    shared_redis.client.xadd("logmq", {"body": "-"}, id=f"{int(time.time() - 3600) * 1000}-0")
    assert get_overview(broker).backlog == 1 and get_overview(broker).oldest_age >= 3600


def test_state_from_a_newer_release_is_refused(join, shared_redis):
    broker = join()
    shared_redis.client.set(f"{broker.prefix}format", "3")
    with pytest.raises(LogmqError, match="format 3"):
        get_overview(broker)
