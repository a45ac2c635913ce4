"""What holds for every page that a link leads to."""

import signal
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from procs.servers.api.console.app import PAGES
from tests.support.entries import CREDENTIAL, make
from tests.support.servers import PostgresServer
from tests.support.service import http
from tests.support.sink import Answer

HOSTILE = "\"'></pre></title><img src=//x.example/ onerror=alert(1)>{{7*191}}&amp;=%41#?" + "W" * 90
SECRET = "key-in-the-sinks-url"
HTML_PAGES = PAGES.keys() - {"/attempts.csv", "/attempt.json", "/search"}


def hostile_console(new_console, new_sink):
    """Every field that a tenant or a sink controls has hostile text, and no page is empty."""
    text = f"https://x.example/ javascript:alert(1) \u202e\x1b[2J {HOSTILE}"
    entries = [
        make(
            f"{n}{HOSTILE}", to=HOSTILE, tenant=HOSTILE, event=HOSTILE, ms=86_000_000 + n,
            data={text: text}, code=text, response_data={"body": text},
        )
        for n in range(2)
    ]  # fmt: skip
    for entry in entries:
        entry["event"]["topic"] = text
        entry["destination"]["config"] = {"url": text, "custom_headers": {"Key": CREDENTIAL}}
    malformed = f'{{"destination": {{"credentials": {{"secret": "{CREDENTIAL}"}}'.encode()
    sink = new_sink(Answer(400, body=HOSTILE.encode()))
    settings = http(sink, topics=["*"]) | {"url": f"{sink.url}/{SECRET}"}
    service = new_console([*entries, malformed], settings, broker={"max_deliveries": 1})
    service.command("silence", "add", "--tenant", HOSTILE, "--for", "1h")
    return service


def crawl(page):
    """Opens each dead letter, and one page for each path and set of parameters."""
    waiting = [page.url]
    seen = set()
    while waiting:
        url = urlsplit(waiting.pop())
        query = url.query if url.path == "/dead-letter" else frozenset(parse_qs(url.query))
        assert url.netloc == urlsplit(page.url).netloc
        if url.path in HTML_PAGES and (url.path, query) not in seen:
            seen.add((url.path, query))
            assert page.goto(url._replace(fragment="").geturl()).ok, url
            waiting += page.locator("a").evaluate_all(
                "links => links.map(a => new URL(a.getAttribute('href'), location).href)"
            )
            yield url.path


def test_hostile_text_stays_text_and_fits_a_phone(new_console, new_sink, visit):
    service = hostile_console(new_console, new_sink)
    page = visit(service, viewport={"width": 320, "height": 640}, color_scheme="dark")
    showing = set()
    for path in crawl(page):
        source = page.content()
        text = page.locator("body").inner_text()
        assert page.locator("img").count() == 1 and "1337" not in text
        assert not {*text} & {"\x1b", "\u202e"}, path
        assert CREDENTIAL not in source and SECRET not in source
        assert page.locator("html").evaluate("root => root.scrollWidth") == 320, path
        if HOSTILE in text:
            showing.add(path)
    assert showing == HTML_PAGES

    page.goto("/destinations")
    page.locator('td[data-label="Destination"] a').click()
    page.get_by_role("button", name="Enable").click()
    expect(page.locator(".verdict")).not_to_contain_text("Disabled")


def test_a_reader_sees_no_button_that_changes_anything(new_console, new_sink, visit):
    page = visit(hostile_console(new_console, new_sink), token="reader")
    paths = set()
    for path in crawl(page):
        paths.add(path)
        assert set(page.locator("button, .button").all_inner_texts()) <= {
            "Sign out", "Filter", "Download CSV", "Download JSON"
        }  # fmt: skip
    assert len(paths) == 9


def test_a_page_says_what_is_out_and_shows_the_rest(new_console, own, redis, visit):
    postgres = own(PostgresServer())
    entries = [make(f"att-{n}", ms=86_000_000 + n) for n in range(2)]
    service = new_console(entries, store={"url": postgres.new_database()})
    page = visit(service)

    def check(cause, shown_by_path):
        for path, shown in shown_by_path.items():
            page.goto(path)
            expect(page.get_by_role("alert").first).to_contain_text(cause)
            expect(page.locator("main")).to_contain_text(shown)
            assert PostgresServer.PASSWORD not in page.content()

    destination = "/destination?tenant=acme&destination=des"
    postgres.crash()
    check("The store", {"/": "1 destination is disabled", destination: "Disabled by logmq"})
    check("The store", {"/attempts": "Filter", "/search?q=des": "a destination"})
    postgres.start()
    redis.kill()
    check("Redis", {destination: "att-1", "/attempt?tenant=acme&id=att-1": "e-att-1"})
    check("Redis", dict.fromkeys(("/destinations", "/alerts", "/dead-letters"), "Filter"))
    page.goto("/")
    expect(page.locator("h1")).to_contain_text("Redis")
    expect(page.locator("figcaption").first).to_contain_text("2 attempts")

    redis.start()
    page.goto(destination)
    redis.process.send_signal(signal.SIGSTOP)
    page.get_by_role("button", name="Enable").click()
    expect(page.locator("h1")).to_have_text("The change was not confirmed")
    redis.process.send_signal(signal.SIGCONT)
