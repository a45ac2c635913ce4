import json
from pathlib import Path

import pytest

from pipeline.errors import SettingsError
from pipeline.settings.load import from_table, guess_state_dir, load
from pipeline.settings.mask import without_secrets

SINK = '[[sinks]]\nname = "ops"\nurl = "https://ops.example/in"\n'


def test_no_file_is_needed():
    assert load(None, {}).state_dir == str(Path(".logmq").absolute())
    assert load(None, {"STATE_DIRECTORY": "/var/lib/logmq"}).state_dir == "/var/lib/logmq"


def test_a_working_folder_that_is_not_utf8_is_refused(tmp_path, monkeypatch):
    (folder := tmp_path / "caf\udce9").mkdir()
    monkeypatch.chdir(folder)
    with pytest.raises(SettingsError, match=r"state_dir: .* is not UTF-8"):
        load(None, {})


def test_a_file_from_windows_reads_alike(read):
    assert read("\ufeff\r\n" + SINK.replace("\n", "\r\n")) == read(SINK)


def test_the_environment_wins(read):
    settings = read(
        "[batch]\nsize = 1\nbytes = 5",
        LOG_BATCH_SIZE="20",
        LOG_BATCH_THRESHOLD_SECONDS="9",
        LOGMQ_BATCH__TIMEOUT="0.5",
        LOGMQ_ALERTS__THRESHOLDS="25,75",
        LOGMQ_ALERTS__AUTO_DISABLE="true",
        LOGMQ_PROCS__SHARDS="3",
        LOGMQ_DEPLOYMENT_ID="007",
    )
    assert (settings.batch.size, settings.batch.bytes, settings.batch.timeout) == (20, 5, 0.5)
    assert (settings.alerts.thresholds, settings.alerts.auto_disable) == ((25, 75), True)
    assert (settings.procs.shards, settings.deployment_id) == (3, "007")


def test_secret_files_come_from_credentials_or_beside_the_settings(read, tmp_path):
    for name, text in (
        ("secrets/ops", "\ufeffwhsec_YQ==\r\nwhsec_Yg\n\n"),
        ("run/secrets_ops", "whsec_Yw=="),
    ):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    text = SINK + 'secret_file = "secrets/ops"'
    assert read(text).sinks[0].secrets == ("whsec_YQ==", "whsec_Yg")
    assert read(text, CREDENTIALS_DIRECTORY=str(tmp_path / "run")).sinks[0].secrets == (
        "whsec_Yw==",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[flow]\nwindoe = 1", "flow.windoe is not a setting; did you mean window?"),
        ("[nothing]", "nothing is not a setting"),
        ("[batch]\nsize = 0", "batch.size: expected `int` >= 1"),
        ("[batch]\ntimeout = nan", "batch.timeout"),
        ('[procs]\nshards = "2"', "procs.shards: expected `int`, got `str`"),
        ("[alerts]\nthresholds = [50, 101]", "alerts.thresholds[1]"),
        ('[batch]\ntimeout = "5s"', "give a number of seconds"),
        ('[sinks]\nname = "a"', "[[sinks]]"),
        ("[redis]\nmax_memory = 512", "redis.max_memory: is in bytes"),
        ('[intake]\ntcp = "localhost:1"\nhttp = "localhost:1"', "its own port"),
        ("size == 1", "not valid TOML"),
        (SINK + 'when_full = "hunter2"', "sinks[0].when_full: expected one of defer, block, drop"),
        (SINK + 'secret = "hunter2"', "sinks[0].secret: expected whsec_"),
        (SINK + 'secret_file = "absent"', "sinks[0].secret_file: cannot read"),
        (SINK + 'topics = ["alerts.*"]', "sinks[0].topics: 'alerts.*' matches none"),
        (SINK + 'redact = ["event.data"]', "sinks[0].redact"),
        (SINK + 'headers = {X-Key = "hunter2\\r\\nX: y"}', "sinks[0].headers.X-Key"),
        (SINK + 'ca_file = "logmq.toml"', "sinks[0].ca_file"),
        (SINK + 'typ = "file"', "sinks[0].typ is not a setting; did you mean type?"),
        (SINK + 'pth = "out"', "did you mean path?"),
        (SINK + SINK, "the name ops is used 2 times"),
        (SINK + 'type = "file"\npath = "out"', 'sinks[0].url: only for a sink with type = "http"'),
        ('[[sinks]]\nname = "a"\nurl = "http://me:hunter2#@host/"', "sinks[0].url"),
        ('[redis]\nurl = "redis://me:12/hunter2@host"', "redis.url"),
        ('[redis]\nurl = "redis://:hunter2"', "redis.url"),
        ('[store]\nurl = "postgresql://me:12/hunter2@host"', "store.url"),
        ('[intake]\nhttp = "0.0.0.0:80"', "off loopback it needs intake.token"),
        ('[intake]\ntcp = "0.0.0.0:80"\ntoken = "hunter2"', "needs client certificates"),
        ('[metrics]\nlisten = "9400"', "metrics.listen"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(read, text, message):
    with pytest.raises(SettingsError) as caught:
        read(text)
    assert message in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["LOGMQ_BATCH__SISE", "LOGMQ_BATCH__SIZE", "LOG_BATCH_SIZE", "LOGMQ_BATCH_SIZE"]
)
def test_a_bad_variable_is_named(read, name):
    with pytest.raises(SettingsError, match=name):
        read("", **{name: "many"})


def test_state_dir_is_found_in_a_file_that_is_not_toml(tmp_path):
    (file := tmp_path / "logmq.toml").write_text('# state_dir = "no"\n[[[\nstate_dir = "s" # yes\n')
    assert guess_state_dir(file, {}) == tmp_path / "s"
    assert guess_state_dir(file, {"LOGMQ_STATE_DIR": "/other"}) == Path("/other")


EVERY_SECRET = """
redis.url = "redis://r/0?password=hunter2"
store.url = "postgresql://me@db/logs?sslmode=require"
source.url = "amqp://me:hunter2@mq/"
api = {listen = "127.0.0.1:1", token = "hunter2"}
alerts.rules = [{tenants = ["big"], consecutive_failures = 5}]
sinks = [
    {name = "a", url = "http://h/hunter2", secret = ["whsec_YQ=="], headers = {K = "hunter2"}},
    {name = "b", format = "pagerduty", routing_key = "hunter2"},
    {name = "c", type = "email", url = "smtp://me:hunter2@h", from = "a@h.io", to = ["b@h.io"]},
    {name = "d", type = "rabbitmq", url = "amqp://me:hunter2@mq/", exchange = "x"},
    {name = "e", type = "file", path = "out", redact = ["data.event"], buffer = "disk"},
]
"""


def test_settings_without_their_secrets_load_again(read):
    settings = read(EVERY_SECRET)
    table, withheld = without_secrets(settings)
    text = json.dumps(table)
    assert withheld == ["redis", "source"] and "hunter2" not in text and "YQ==" not in text
    again = from_table(json.loads(text))
    assert (again.store, again.alerts) == (settings.store, settings.alerts)
    assert again.sinks[4] == settings.sinks[4] and again.sinks[1].keeps_incidents
