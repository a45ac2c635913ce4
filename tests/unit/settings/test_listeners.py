"""A token crosses no network in the clear. Loading settings opens no socket."""

import pytest

from pipeline.errors import SettingsError
from pipeline.settings import reload
from tests.support.certificates import Certificates


@pytest.fixture
def tls(tmp_path):
    pem = Certificates(tmp_path).issue()
    return f'tls_cert = "{pem}"\ntls_key = "{pem}"'


def listener(start, host, more=""):
    return f'{start} = "{host}:8480"\ntoken = "hunter2"\n{more}'


@pytest.mark.parametrize("start", ["[api]\nlisten", "[intake]\nhttp"])
def test_off_loopback_a_token_needs_tls_unless_plaintext_is_set(read, start, tls):
    for host in ("0.0.0.0", "[::]", "logmq.example"):
        with pytest.raises(SettingsError, match=r"tls_cert.*plaintext"):
            read(listener(start, host))
        for more in (tls, "plaintext = true"):
            read(listener(start, host, more))
    for host in ("127.0.0.1", "[::1]", "localhost"):
        read(listener(start, host))


def test_plaintext_does_not_take_the_place_of_a_token(read):
    with pytest.raises(SettingsError, match=r"needs intake\.token"):
        read('[intake]\nhttp = "0.0.0.0:80"\nplaintext = true')


def test_a_reload_that_cannot_move_the_api_to_loopback_keeps_its_tls(read, tls):
    running = read(listener("[api]\nlisten", "0.0.0.0", tls))
    with pytest.raises(SettingsError, match=r"0\.0\.0\.0.*tls_cert"):
        reload.merge(running, read(listener("[api]\nlisten", "127.0.0.1")))
    assert reload.merge(running, read(""))[0].api == running.api
