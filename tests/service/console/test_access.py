"""Who may see the console, and who may change something through it."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import requests

from procs.servers.api.console.app import CHANGES, PAGES
from tests.support.certificates import Certificates
from tests.support.entries import make
from tests.support.service import http
from tests.support.waiting import eventually

IDS = {"tenant": "acme", "destination": "des"}


class Visitor(requests.Session):
    def __init__(self, service, token=None, **login):
        super().__init__()
        self.service = service
        self.signed_in = token and self.post("/login", {"token": token} | login)

    def request(self, method, url, **options):
        options |= {"allow_redirects": False, "timeout": 60}
        return super().request(method, self.service.url + url, **options)

    @property
    def key(self):
        return {"form_key": re.search(r'name="form_key" value="(\w+)"', self.get("/").text)[1]}

    @property
    def is_in(self):
        return self.get("/alerts").status_code == 200


def is_disabled(service):
    return bool(service.json("destinations", "list")[0]["disabled_at"])


def test_every_page_needs_a_session_or_a_token(new_console):
    service = new_console([make(1)])
    stranger = Visitor(service, "wrong")
    assert stranger.signed_in.status_code == 401 and not stranger.cookies
    for path in PAGES:
        assert stranger.get(path).headers["Location"].startswith("/login")
        answer = stranger.get(path, headers={"Authorization": "Bearer reader"})
        assert answer.status_code in (200, 400), path
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"
    assert Visitor(service, "admin").get("/v1/status").status_code == 401
    assert service.logged("login_refused") and "wrong" not in service.log_file.read_text()


def test_signing_in_leads_only_to_the_consoles_own_pages(new_console):
    service = new_console()
    for asked in ("//x.example", "/\\x.example", "https://x.example", "/\t/x.example", "/\r\nA: b"):
        assert Visitor(service, "admin", next=asked).signed_in.headers["Location"] == "/"
    asked = "/alerts?tenant=a%26b"
    assert Visitor(service, "admin", next=asked).signed_in.headers["Location"] == asked


def test_a_session_outlasts_a_restart_but_not_its_token_its_time_or_a_logout(new_console):
    service = new_console()
    admin, leaver, reader = (Visitor(service, token) for token in ("admin", "admin", "reader"))
    cookie = admin.signed_in.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and "Max-Age=43200" in cookie
    kept = leaver.cookies.copy()
    leaver.post("/logout", leaver.key)
    leaver.cookies = kept
    assert not leaver.is_in

    service.reload(api=service.table["api"] | {"read_token": "another"})
    assert (admin.is_in, leaver.is_in, reader.is_in) == (True, False, False)

    service.stop()
    file = service.folder / "state/sessions.json"
    assert not any(value in file.read_text() for value in admin.cookies.values())
    stored = json.loads(file.read_text())
    (session,) = stored["sessions"].values()
    assert 11.9 * 3600 < session["expires"] - time.time() <= 12 * 3600
    session["expires"] = time.time()
    file.write_text(json.dumps(stored))
    assert service.start() and not admin.is_in


def test_under_tls_the_cookie_is_secure(new_console, tmp_path):
    authority = Certificates(tmp_path)
    service = new_console(api=dict.fromkeys(("tls_cert", "tls_key"), authority.issue()))
    service.url = service.url.replace("http:", "https:")
    answer = Visitor(service).post("/login", {"token": "admin"}, verify=authority.root)
    assert "Secure" in answer.headers["Set-Cookie"]


def test_only_an_admins_own_form_changes_anything(new_console):
    service = new_console([make(1), make(2)])
    admin, other, reader = (Visitor(service, token) for token in ("admin", "admin", "reader"))
    for visitor, key, headers in [
        (Visitor(service), admin.key, {}),
        (Visitor(service), {}, {"Authorization": "Bearer admin"}),
        (admin, {}, {}),
        (admin, other.key, {}),
        (admin, admin.key, {"Origin": "http://x.example"}),
        (admin, admin.key, {"Origin": "null"}),
        (admin, admin.key, {"Sec-Fetch-Site": "same-site"}),
        (reader, reader.key, {}),
    ]:
        for path in CHANGES:
            assert visitor.post(path, IDS | key, headers=headers).status_code == 403
    assert admin.get("/destination/enable", params=IDS | admin.key).status_code == 404
    ids = {"tenant_id": "acme", "destination_id": "des"}
    by_reader = {"Authorization": "Bearer reader"}
    assert reader.post("/v1/destinations/enable", json=ids, headers=by_reader).status_code == 403
    assert reader.get("/v1/destinations", headers=by_reader).ok
    assert is_disabled(service) and not service.logged("console_change")

    assert admin.post("/destination/enable", IDS | admin.key).status_code == 303
    assert not is_disabled(service)


def test_a_guesser_is_slowed_and_then_refused_while_sessions_go_on(new_console):
    service = new_console()
    admin = Visitor(service, "admin")

    def guess(n):
        return Visitor(service, f"guess-{n}").signed_in.status_code

    with ThreadPoolExecutor(40) as pool:
        guesses = [pool.submit(guess, n) for n in range(40)]
        eventually(lambda: any(each.done() and each.result() == 429 for each in guesses))
        assert admin.is_in
    assert {each.result() for each in guesses} == {401, 429}


def test_odd_requests_are_refused_without_a_crash(new_console):
    service = new_console([make(1), make(2), b"not JSON"])
    admin = Visitor(service, "admin")
    key = admin.key["form_key"]
    parameters = {
        "/": "range",
        "/destinations": "tenant page",
        "/destinations/enable-all": "tenant since",
        "/destination": "tenant=&destination tenant=&destination=des&cursor",
        "/attempts": "contains since until cursor",
        "/attempt": "tenant=acme&id",
        "/alerts": "id since until cursor",
        "/dead-letters": "before",
        "/dead-letter": "id",
        "/dead-letters/purge": "id",
        "/search": "q",
    }
    for value in ("", "%00", "%FF", "*", "9" * 19 + "-0", "9" * 30, "0001-01-01", "x" * 3000):
        for path, names in parameters.items():
            for query in (f"{name}={value}" for name in names.split()):
                assert admin.get(f"{path}?{query}").status_code < 500, (path, query)
        for path, fields in {
            "/destination/enable": "tenant={0}&destination={0}",
            "/destination/disable": "tenant={0}&destination={0}",
            "/destinations/enable-all": "since={0}&as_of=0",
            "/silences/add": "tenant=a&for={0}",
            "/silences/end": "id={0}",
            "/dead-letters/purge": "first={0}&last={0}",
        }.items():
            body = f"form_key={key}&{fields.format(value)}"
            assert admin.post(path, body).status_code < 500, (path, body)
    assert admin.post("/login", "token=" + "x" * 2_000_000).status_code == 400
    assert not service.logged("crashed") and len(service.json("dlq", "list")) == 1


def test_a_message_links_to_the_destinations_page(new_console, new_sink):
    sink = new_sink(200)
    entries = [make(n, tenant="a&b <c>", to="d.") for n in range(2)]
    api = {"public_url": "https://logs.example/"}
    service = new_console(entries, http(sink, format="slack"), api=api)
    path = re.search(r"<https://logs.example(\S+)\|", json.loads(sink.taken[-1].body)["text"])[1]
    page = Visitor(service, "reader").get(path.replace("&amp;", "&"))
    assert page.status_code == 200 and "Disabled by logmq" in page.text
