"""Every client trusts the same certificates."""

import shutil
import subprocess

import pytest

from pipeline.broker.connection import Broker
from pipeline.broker.overview import get_overview
from pipeline.broker.settings import BrokerSettings, RedisSettings
from pipeline.errors import NeedsPersonError
from pipeline.flow.work import Outcome
from pipeline.sinks.http.settings import HttpSettings
from tests.support.certificates import Certificates
from tests.support.programs import need
from tests.support.sending import sender
from tests.support.servers import RedisServer
from tests.support.waiting import spare_port


@pytest.fixture
def ours(tmp_path):
    return Certificates(tmp_path / "ours")


def tls_redis(own, pem):
    port = spare_port()
    files = [f"tls-{kind}-file {pem}" for kind in ("cert", "key")]
    own(RedisServer(f"tls-port {port}", "tls-auth-clients no", *files))
    return f"rediss://127.0.0.1:{port}"


@pytest.fixture(params=["direct", "curl", "requests", "redis"])
def is_trusted(request, ours, own, new_sink):
    """Returns a function that says whether the client trusts our certificate for `name`."""

    def by_http(ca_file="", name="127.0.0.1"):
        url = new_sink(tls=ours.server(name)).url
        result = sender(HttpSettings("s", url=url, client=request.param, ca_file=ca_file))()
        assert result.outcome is Outcome.ACCEPTED or "certificate" in result.reply
        return result.outcome is Outcome.ACCEPTED

    def by_redis(ca_file="", name="127.0.0.1"):
        settings = RedisSettings(url=tls_redis(own, ours.issue(name)), ca_file=ca_file)
        try:
            return get_overview(Broker(settings, BrokerSettings())).backlog == 0
        except NeedsPersonError as error:
            assert "certificate" in str(error)
            return False

    return by_redis if request.param == "redis" else by_http


def test_ca_file_may_hold_the_root_or_only_the_issuer(is_trusted, ours):
    assert is_trusted(ours.root) and is_trusted(ours.issuer)
    assert not is_trusted() and not is_trusted(ours.root, name="else.test")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_the_systems_roots_count_unless_ca_file_replaces_them(
    is_trusted, ours, variable, tmp_path, monkeypatch
):
    (tmp_path / "system").mkdir()
    file = shutil.copy(ours.root, tmp_path / "system")
    subprocess.run([need("openssl"), "rehash", tmp_path / "system"], check=True)
    monkeypatch.setenv(variable, file if variable == "SSL_CERT_FILE" else str(tmp_path / "system"))
    assert is_trusted() and not is_trusted(Certificates(tmp_path / "other").root)


def test_a_root_counts_under_any_name_in_any_of_the_systems_folders(
    is_trusted, ours, tmp_path, monkeypatch
):
    (ours.folder / "bad.pem").write_text(
        "-----BEGIN CERTIFICATE-----\nAA\n-----END CERTIFICATE-----"
    )
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/absent:{ours.folder}")
    assert is_trusted()


def test_every_first_command_works_without_a_password(ours, own):
    settings = RedisSettings(url=tls_redis(own, ours.issue()), ca_file=ours.root)
    assert [get_overview(own(Broker(settings, BrokerSettings()))).dead for _ in range(60)] == [
        0
    ] * 60
