from pipeline.broker.address import redis_address


def test_a_sentinel_url():
    address = redis_address("rediss+sentinel://me:p%40ss@a:1,[::1]/main/3?sentinel_password=x")
    assert (address.hosts, address.service, address.db) == ([("a", 1), ("::1", 26379)], "main", 3)
    assert address.tls
    assert address.options == {"username": "me", "password": "p@ss", "sentinel_password": "x"}
