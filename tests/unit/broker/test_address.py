import pytest

from pipeline.broker.address import redis_address
from pipeline.broker.keys import Keys, name_keys
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.errors import SettingsError


def test_a_sentinel_url():
    address = redis_address("rediss+sentinel://me:p%40ss@a:1,[::1]/main/3?sentinel_password=x")
    assert (address.hosts, address.service, address.db) == ([("a", 1), ("::1", 26379)], "main", 3)
    assert address.tls
    assert address.options == {"username": "me", "password": "p@ss", "sentinel_password": "x"}


def test_a_cluster_url():
    address = redis_address("rediss+cluster://me:pw@a:1,b")
    assert address.hosts == [("a", 1), ("b", 6379)] and address.tls and address.is_cluster
    for url in ("redis+cluster://a/1", "redis+cluster://a?db=2"):
        with pytest.raises(SettingsError, match="a cluster has no numbered databases"):
            redis_address(url)
    for url in ("redis://a,b", "redis+cluster://"):
        with pytest.raises(SettingsError, match=r"redis\.url"):
            redis_address(url)


def keys(url, stream, prefix=""):
    return name_keys(RedisSettings(url=url, prefix=prefix), BrokerSettings(stream, "g"))


def test_on_a_cluster_alone_every_key_has_the_streams_hash_tag():
    assert keys("redis://a", "s") == keys("", "s") == Keys("s", "{s}:g:", "s:dead")
    assert keys("redis://a", "x{s}") == Keys("x{s}", "{x{s}}:g:", "x{s}:dead")
    assert keys("redis+cluster://a", "s") == Keys("s", "{s}:g:", "{s}:dead")
    assert keys("redis+cluster://a", "x{s}") == Keys("x{s}", "x{s}:g:", "x{s}:dead")
    assert keys("redis+cluster://a", "s", "own{s}").prefix == "own{s}"
    with pytest.raises(SettingsError, match=r"redis\.prefix.*\{s\}"):
        keys("redis+cluster://a", "s", "own:")
    with pytest.raises(SettingsError, match=r"broker\.stream"):
        keys("redis+cluster://a", "s}t")
