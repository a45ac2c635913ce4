import pytest
import tomli_w

from pipeline.broker.keys import name_keys
from pipeline.entry.partition import MAIN, partition_of, partition_of_body, partition_of_key
from pipeline.errors import SettingsError
from pipeline.settings import advice
from pipeline.settings.sizing import Host, make_plan

CLUSTER = {"url": "redis+cluster://a"}


@pytest.fixture
def load(read):
    return lambda table: read(tomli_w.dumps(table))


@pytest.fixture
def plan_for(load):
    return lambda cores, **table: make_plan(load(table), Host(cores, open_files=1024))


def test_an_entry_its_key_and_its_ids_give_the_same_partition():
    body = '{"event": {"tenant_id": "zoë\\t"}, "attempt": {"destination_id": "d"}}'.encode()
    number = partition_of("zoë\t", "d", 1024)
    assert number == partition_of_body(body, 1024) == partition_of_key("zoë\0\td\tatt", 1024)
    assert partition_of("shop", "des_4", 8) == 6
    assert {partition_of_body(body, 1), partition_of_body(b'{"attempt": {}}', 4)} == {MAIN}


@pytest.mark.parametrize(
    ("redis", "prefix"),
    [
        (CLUSTER, "{logmq.3}:logmq:"),
        (CLUSTER | {"prefix": "app:{logmq}:"}, "app:{logmq.3}:"),
        ({"prefix": "app:"}, "app:3:"),
    ],
)
def test_a_partitions_keys_are_in_its_streams_slot(load, redis, prefix):
    settings = load({"redis": redis, "broker": {"partitions": 4}})
    keys = name_keys(settings.redis, settings.broker, 3)
    assert (keys.stream, keys.prefix) == ("logmq.3", prefix)


@pytest.mark.parametrize(
    ("broker", "words"),
    [
        ({"partitions": 0}, "broker.partitions"),
        ({"partitions": 1025}, "broker.partitions"),
        ({"partitions": 4, "serve": [4]}, "numbered from 0 to 3"),
        ({"partitions": 4, "serve": []}, "broker.serve"),
        ({"partitions": 4, "stream": "logs:{eu}"}, "one slot"),
    ],
)
def test_a_bad_value_is_named(load, broker, words):
    with pytest.raises(SettingsError, match=words):
        load({"redis": CLUSTER, "broker": broker})


@pytest.mark.parametrize("shards", [1, 3, 4, 9])
def test_every_shard_has_a_partition_and_every_partition_a_shard(plan_for, shards):
    plan = plan_for(2, broker={"partitions": 8, "serve": [7, 1, 2, 4]}, procs={"shards": shards})
    assert all(map(plan.shards_of, plan.streams))
    assert {index for n in plan.served for index in plan.shards_of(n)} == set(range(shards))
    assert list(map(plan.partition_at, plan.stage_indexes["batcher"])) == [1, 2, 4, 7, MAIN]


def test_the_sizes_grow_with_the_partitions_that_the_cores_can_keep_busy(plan_for):
    one, few_cores, many_cores = (
        plan_for(cores, broker={"partitions": count}) for cores, count in [(32, 1), (2, 8), (32, 8)]
    )
    assert few_cores.window == one.window == many_cores.window / 8
    assert (many_cores.shards, many_cores.delivery) == (4, 16)


def test_check_says_what_holds_partitions_back_and_how_many_a_rate_needs(load):
    settings = load({"broker": {"partitions": 4}})
    plan = make_plan(settings, Host(2, 1024))
    cores, store, redis = advice.partition_warnings(settings, plan, cores=2)
    assert "broker.serve" in cores and "SQLite" in store and "redis+cluster" in redis
    limit = advice.limits(settings, plan)[-1]
    assert [advice.for_rate(limit, rate).lift_to for rate in (80_000, 10**6)] == [None, 50]


@pytest.mark.parametrize("text", ["1,3", "[1, 3]"])
def test_a_variable_can_give_each_host_its_partitions(read, text):
    settings = read("[broker]\npartitions = 4", LOGMQ_BROKER__SERVE=text)
    assert settings.broker.served == [1, 3]
