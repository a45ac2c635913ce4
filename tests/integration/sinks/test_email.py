import time
from urllib.parse import quote

import pytest

from pipeline.flow.work import Outcome
from pipeline.sinks.email.settings import EmailSettings
from pipeline.sinks.interface import TIMED_OUT
from tests.support.alerts import alert
from tests.support.certificates import Certificates
from tests.support.mail import MailServer
from tests.support.proxy import Relay
from tests.support.sending import collect

TO = ("ops@x.example", "Zoë, the boss <boss@x.example>")


def connect(url, **settings):
    sink = EmailSettings("s", url=url, sender="logmq <l@x.example>", to=TO, **settings)
    sink.validate("sinks[0]")
    transport = sink.open(1)

    def send(event=None):
        transport.start([[event or alert()]], time.monotonic())
        return collect(transport, 1)[0][1]

    return send


@pytest.mark.parametrize("password", ["p@ss/word", "pässwort"])
@pytest.mark.parametrize(("scheme", "way"), [("smtp", "starttls"), ("smtps", "tls")])
def test_it_logs_in_over_verified_tls(own, tmp_path, scheme, way, password):
    certificates = Certificates(tmp_path)
    server = own(MailServer(login=("me@x", password), **{way: certificates.server()}))
    url = f"{scheme}://me%40x:{quote(password, safe='')}@127.0.0.1:{server.port}"
    assert "CERTIFICATE_VERIFY_FAILED" in connect(url)().reply and not server.logins
    assert connect(url, ca_file=certificates.root)().outcome is Outcome.ACCEPTED
    wrong = connect(url.replace("@127", "x@127"), ca_file=certificates.root)()
    assert (wrong.outcome, wrong.reply[:8], len(server.mails)) == (Outcome.FAILED, "SMTP 535", 1)


def test_a_password_goes_in_the_clear_only_to_loopback(own):
    server = own(MailServer(login=("me", "secret")))
    # This is loopback too, but not by its name.
    assert "no STARTTLS" in connect(f"smtp://me:secret@127.1:{server.port}")().reply
    assert not server.logins
    assert connect(f"smtp://me:secret@127.0.0.1:{server.port}")().outcome is Outcome.ACCEPTED


@pytest.mark.parametrize(
    "tenant", ["Müller\r\nBcc: x@y", "=?utf-8?q?=0ABcc:_x@y?=", "a\u2028Bcc: x@y"]
)
def test_a_tenants_text_never_becomes_a_header(own, tenant):
    server = own(MailServer())
    connect(f"smtp://127.0.0.1:{server.port}")(alert(tenant=tenant))
    (mail,) = server.mails
    assert "Bcc" not in mail and "Bcc:" in mail["Subject"] and mail["Subject"].isprintable()
    assert [a.display_name for a in mail["To"].addresses] == ["", "Zoë, the boss"]
    assert "Host: shop.example" in mail.get_content() and mail.get_content_type() == "text/plain"


@pytest.mark.parametrize(
    ("code", "outcome"), [(451, Outcome.FAILED), (554, Outcome.REFUSED), (552, Outcome.TOO_LARGE)]
)
def test_replies_to_a_mail(own, code, outcome):
    server = own(MailServer())
    server.answer = f"{code}-no,\r\n{code} thanks"
    result = connect(f"smtp://127.0.0.1:{server.port}")()
    assert (result.outcome, result.reply) == (outcome, f"SMTP {code}: no, thanks")


def test_one_recipients_refusal_keeps_it_from_no_other_and_repeats_it_to_none(own):
    server = own(MailServer())
    send = connect(f"smtp://127.0.0.1:{server.port}")
    server.refusals = {"boss@x.example": "450 later"}
    assert [send().reply for _ in range(2)] == ["SMTP 450: boss@x.example: later"] * 2
    server.refusals = {}
    assert send().outcome is Outcome.ACCEPTED
    assert server.recipients == [["ops@x.example"], ["boss@x.example"]]

    server.refusals = {"boss@x.example": "550 who?"}
    assert send().outcome is Outcome.ACCEPTED and server.recipients[-1] == ["ops@x.example"]
    server.refusals["ops@x.example"] = "550 who?"
    assert send().outcome is Outcome.FAILED


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_silent_server_is_a_timeout(own, scheme):
    line = own(Relay(own(MailServer()).port))
    line.mutes_all = True
    assert connect(f"{scheme}://127.0.0.1:{line.port}", timeout=0.3)() == TIMED_OUT
