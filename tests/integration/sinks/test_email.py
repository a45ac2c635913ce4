import socket
import time
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from pipeline.common import hints
from pipeline.flow.work import Outcome
from pipeline.sinks.email import session, transport
from pipeline.sinks.email.settings import EmailSettings
from pipeline.sinks.interface import TIMED_OUT
from tests.support.alerts import alert
from tests.support.certificates import Certificates
from tests.support.mail import MailServer
from tests.support.proxy import Relay
from tests.support.sending import collect

TO = ("ops@x.example", "Zoë, the boss <boss@x.example>")


def connect(url, sender="logmq <l@x.example>", to=TO, **settings):
    sink = EmailSettings("s", url=url, sender=sender, to=to, **settings)
    sink.validate("sinks[0]")
    opened = sink.open(1)

    def send(event=None):
        opened.start([[event or alert()]], time.monotonic())
        return collect(opened, 1)[0][1]

    return send


@pytest.mark.parametrize("password", ["p@ss/word", "pässwort"])
@pytest.mark.parametrize(("scheme", "way"), [("smtp", "starttls"), ("smtps", "tls")])
def test_it_logs_in_over_verified_tls(own, tmp_path, scheme, way, password):
    certificates = Certificates(tmp_path)
    server = own(MailServer(login=("me@x", password), **{way: certificates.server()}))
    url = f"{scheme}://me%40x:{quote(password, safe='')}@127.0.0.1:{server.port}"
    stranger = Certificates(tmp_path / "other").root
    assert (
        "CERTIFICATE_VERIFY_FAILED" in connect(url, ca_file=stranger)().reply and not server.logins
    )
    assert connect(url, ca_file=certificates.root)().outcome is Outcome.ACCEPTED
    wrong = connect(url.replace("@127", "x@127"), ca_file=certificates.root)()
    assert (wrong.outcome, wrong.reply[:8], len(server.mails)) == (Outcome.FAILED, "SMTP 535", 1)


def test_only_a_relay_on_loopback_may_have_a_certificate_for_another_name(own, tmp_path):
    certificates = Certificates(tmp_path)
    relay = own(MailServer(starttls=certificates.server("mail.example")))
    tunnel = own(MailServer(tls=certificates.server("mail.example")))

    def reply(url, **settings):
        return connect(url, **settings)().reply

    assert reply(f"smtp://localhost:{relay.port}") == "mailed"
    assert reply(f"smtps://127.0.0.1:{tunnel.port}", ca_file=certificates.root) == "mailed"
    assert "VERIFY_FAILED" in reply(f"smtps://127.0.0.1:{tunnel.port}")
    # 127.1 reaches loopback, but logmq does not recognise it, so it stands in for a remote host.
    assert "VERIFY_FAILED" in reply(f"smtp://127.1:{relay.port}")
    assert "mismatch" in reply(f"smtp://127.1:{relay.port}", ca_file=certificates.root)


@pytest.mark.parametrize("password", ["pässwört✓", "p@ss" * 93], ids=["accents", "long"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "LOGIN", "CRAM-MD5"])
def test_any_password_works_by_each_mechanism(own, mechanism, password):
    others = {"PLAIN", "LOGIN", "CRAM-MD5"} - {mechanism}
    server = own(MailServer(login=("zoë@x", password), without=others))
    url = f"smtp://zoë@x:{password}@127.0.0.1:{server.port}"
    assert connect(url)().reply == "mailed"
    assert connect(url.replace("@127", "x@127"))().reply.startswith("SMTP 535")


@pytest.mark.parametrize(
    ("name", "greeting"),
    [("vm", "[127.0.0.1]"), ("localhost.localdomain", "[127.0.0.1]"), ("a.example", "a.example")],
)
def test_it_greets_with_a_full_name_or_an_address(own, monkeypatch, request, name, greeting):
    server = own(MailServer())
    for function in ("gethostname", "getfqdn"):
        monkeypatch.setattr(socket, function, lambda: name)
    session._fully_qualified_name.cache_clear()
    request.addfinalizer(session._fully_qualified_name.cache_clear)
    connect(f"smtp://127.0.0.1:{server.port}")()
    assert server.greetings == [greeting]


def test_display_names_arrive_as_they_were_written(own):
    names = {
        '"Doe, \\"J\\" <ops>"': 'Doe, "J" <ops>',
        "Müller, Jürgen": "Müller, Jürgen",
        "Bereitschaft für Zahlungsdienste, Überwachung München": None,
        "On call, payments; " * 5 + "night": None,
    }
    to = [f"{name} <to{index}@x.example>" for index, name in enumerate(names)]
    server = own(MailServer())
    connect(f"smtp://127.0.0.1:{server.port}", sender=to[2], to=(*to, to[0]))()
    (mail,) = server.mails
    meant = [name or written for written, name in names.items()]
    assert [address.display_name for address in mail["To"].addresses] == [*meant, meant[0]]
    assert [address.display_name for address in mail["From"].addresses] == [meant[2]]
    assert len(server.recipients[0]) == len(names) and server.raw[0].isascii()


def test_a_password_goes_in_the_clear_only_to_loopback(own):
    server = own(MailServer(login=("me", "secret")))
    # 127.1 reaches loopback, but logmq does not recognise it, so it stands in for a remote host.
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


def test_when_one_recipient_is_refused_the_others_get_the_mail_exactly_once(own):
    server = own(MailServer())
    send = connect(f"smtp://127.0.0.1:{server.port}")
    server.refusals = {"boss@x.example": "450 later"}
    assert [send().reply for _ in range(2)] == ["SMTP 450: boss@x.example: later"] * 2
    server.refusals = {"boss@x.example": "552 too many recipients"}
    assert send().outcome is Outcome.FAILED
    server.refusals = {}
    assert send().outcome is Outcome.ACCEPTED
    assert server.recipients == [["ops@x.example"], ["boss@x.example"]]

    server.refusals = {"boss@x.example": "550 who?"}
    assert send().outcome is Outcome.ACCEPTED and server.recipients[-1] == ["ops@x.example"]
    server.refusals["ops@x.example"] = "550 who?"
    assert send().outcome is Outcome.FAILED


def test_mails_that_are_never_retried_make_room_for_newer_ones(own, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_PARTLY_DELIVERED", 2)
    server = own(MailServer())
    send = connect(f"smtp://127.0.0.1:{server.port}")
    oldest, middle, newest = (replace(alert(), id=name) for name in "abc")
    server.refusals = {"boss@x.example": "450 later"}
    assert {send(event).outcome for event in (oldest, middle, newest)} == {Outcome.FAILED}

    server.refusals = {}
    assert {send(event).outcome for event in (newest, middle, oldest)} == {Outcome.ACCEPTED}
    only_boss = ["boss@x.example"]
    assert server.recipients[3:] == [only_boss, only_boss, ["ops@x.example", *only_boss]]


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_silent_server_is_a_timeout(own, scheme):
    relay = own(Relay(own(MailServer()).port))
    relay.mutes_all = True
    assert connect(f"{scheme}://127.0.0.1:{relay.port}", timeout=0.3)() == TIMED_OUT


def test_a_mail_links_to_the_console(own, request):
    hints.set_console_url("https://logs.example/")
    request.addfinalizer(lambda: hints.set_console_url(""))
    server = own(MailServer())
    connect(f"smtp://127.0.0.1:{server.port}")()
    link = "In the console: https://logs.example/destination?tenant="
    assert server.mails[0].get_content().splitlines()[-1].startswith(link)
