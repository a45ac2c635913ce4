import pytest

from pipeline.flow.retry import RetryPolicy
from tests.support.buffer_rig import Rig


@pytest.fixture
def new_rig(tmp_path):
    def make(tries=9, backoff=0, **settings):
        return Rig(tmp_path / "s.sqlite", RetryPolicy(tries, backoff, backoff), **settings)

    return make
