import pytest

from tests.support.programs import need


@pytest.fixture(autouse=True)
def _private_redis():
    need("redis-server")
