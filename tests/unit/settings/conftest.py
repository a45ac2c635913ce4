import pytest

from pipeline.settings.load import load


@pytest.fixture
def read(tmp_path):
    def read(text, **env):
        (tmp_path / "logmq.toml").write_bytes(text.encode())
        return load(tmp_path / "logmq.toml", env)

    return read
