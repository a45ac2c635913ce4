import pytest
import tomli_w

from pipeline.errors import SettingsError
from pipeline.settings.load import load
from pipeline.settings.mask import masked, without_secrets

SOURCE = {"type": "pubsub", "url": "pubsub://example.com:shop/attempts"}
KEY = '{\n  "type": "service_account",\n  "private_key": "hunter2"\n}'


@pytest.fixture
def load_table(tmp_path):
    def load_table(**table):
        (tmp_path / "logmq.toml").write_text(tomli_w.dumps(table))
        return load(tmp_path / "logmq.toml", {})

    (tmp_path / "key.json").write_text(KEY)
    (tmp_path / "other.txt").write_text("hunter2")
    return load_table


def test_a_key_file_stays_a_path_so_that_it_can_be_read_again(load_table, tmp_path):
    source = load_table(source=SOURCE | {"credentials_file": "key.json"}).source
    assert (source.credentials_file, source.credentials) == (str(tmp_path / "key.json"), "")


def test_credentials_as_text_are_masked(load_table):
    table = SOURCE | {"credentials": KEY}
    settings = load_table(source=table, sinks=[table | {"name": "s"}])
    assert "hunter2" not in str([masked(settings), without_secrets(settings)])
    assert masked(settings)["source"]["url"] == SOURCE["url"]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"url": "pubsub://shop"}, "source.url: expected pubsub://PROJECT/SUBSCRIPTION"),
        ({"url": "pubsub://me:hunter2@shop/a"}, "source.url: expected"),
        ({"type": "rabbitmq"}, 'also set type = "pubsub"'),
        ({"queue": "attempts"}, "source.queue: a subscription is named by source.url"),
        ({"region": "europe-west1"}, 'source.region: only for type = "sqs"'),
        ({"endpoint": "https://pubsub.example"}, "source.endpoint: expected a host"),
        ({"dead_letter_queue": "projects/a/topics/b"}, "the name of a topic"),
        ({"credentials": "hunter2"}, "source.credentials: expected Google's JSON"),
        ({"credentials_file": "other.txt"}, "source.credentials_file: expected Google's JSON"),
        ({"credentials_file": "missing"}, "source.credentials_file: cannot read"),
        ({"credentials_file": "key.json", "credentials": KEY}, "not both"),
        (
            {"type": "rabbitmq", "url": "amqp://mq", "credentials": KEY},
            'source.credentials: only for type = "pubsub"',
        ),
    ],
)
def test_a_wrong_setting_is_named(load_table, changes, problem):
    with pytest.raises(SettingsError, match=problem) as caught:
        load_table(source=SOURCE | changes)
    assert "hunter2" not in str(caught.value)
