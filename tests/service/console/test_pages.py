"""Each page's job, in a real browser."""

import csv
import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.entries import YESTERDAY_MS, make, rounds, to_bytes
from tests.support.service import MANY_TRIES, http
from tests.support.waiting import eventually


def lately():
    """Returns the time ten minutes ago, as `make` counts it."""
    return int(time.time()) * 1000 - YESTERDAY_MS - 600_000


def link(page, name):
    return page.get_by_role("link", name=name, exact=True).first


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def column(page, label):
    page.wait_for_load_state()
    cells = page.locator(f'td[data-label="{label}"]').all_inner_texts()
    return [text.split("\n")[0].strip() for text in cells]


def failures(to, count=2, tenant="acme"):
    return [
        make(f"{to}-{n}", to=to, tenant=tenant, ms=lately() + n, code="503") for n in range(count)
    ]


def test_the_overview_says_what_needs_doing_and_keeps_itself_fresh(new_console, redis, visit):
    service = new_console([make("fine", "success", ms=lately())])
    page = visit(service)
    page.clock.install()
    page.reload()
    expect(page.locator("h1")).to_contain_text("All is well")

    redis.publish([*failures("shop"), b"not JSON"])
    redis.await_empty()
    page.clock.fast_forward(10_000)
    expect(page.locator("h1")).to_contain_text("1 destination is disabled")
    expect(page.locator(".verdict")).to_contain_text("1 dead letter waits")
    expect(page.locator("figcaption").first).to_contain_text("3 attempts")
    expect(page.locator('td[data-label="Failures"] a')).to_have_text("2")
    expect(page.locator('td[data-label="What"]').first).to_have_text("disabled")

    page.locator("h1").select_text()
    service.stop()
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("logmq does not answer")).to_be_visible()
    service.start()
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("logmq does not answer")).to_be_hidden()
    link(page, "See which").click()
    assert column(page, "Destination") == ["shop"]


def test_the_overview_tells_what_needs_doing_from_what_a_person_chose(
    new_console, new_sink, redis, visit
):
    service = new_console(
        failures("shop", 1),
        http(new_sink(503), "pager", topics=["alert.*"]),
        alerts={"consecutive_failures": 2, "thresholds": []},
        broker=MANY_TRIES,
    )
    service.command("destinations", "disable", "acme", "shop")
    page = visit(service)
    expect(page.locator(".verdict")).to_contain_text(re.compile("All is well.*Some attempts", re.S))
    service.command("silence", "add", "--all", "--for", "1h")
    page.reload()
    expect(page.locator("h1")).to_contain_text("Everyone is silenced")

    service.command("silence", "remove", service.json("silence", "list")[0]["id"])
    redis.publish(failures("other"))
    expect(page.locator(".verdict.bad h1")).to_contain_text("The sink pager is failing")
    page.goto("/alerts")
    assert set(column(page, "Who was told")) == {"nobody so far"}


def test_attempts_without_a_tenant_are_kept_apart_and_an_uncertain_one_says_so(new_console, visit):
    entries = [make("own", "uncertain", tenant="", ms=lately()), make("other", ms=lately())]
    page = visit(new_console(entries), "/destination?tenant=&destination=des")
    link(page, "All attempts").click()
    press(page, "Filter")
    assert column(page, "Attempt") == ["own"] and column(page, "Result") == ["uncertain"]


def test_a_slow_list_fills_in_and_keeps_what_was_typed(new_console, visit, tmp_path):
    service = new_console(failures("shop"))
    service.stop()
    service.start(
        patch=f"""
import os, time
from pipeline.broker.health.destinations import Destinations
Destinations.count = lambda _: 10**6
rank = Destinations.worst_first
def slowly(*args):
    while not os.path.exists("{tmp_path}/go"): time.sleep(0.02)
    return rank(*args)
Destinations.worst_first = slowly
"""
    )
    page = visit(service, "/destinations")
    expect(page.locator("[data-pending]")).to_be_visible()
    page.get_by_label("Tenant").fill("half typed")
    (tmp_path / "go").touch()
    expect(link(page, "shop")).to_be_visible()
    expect(page.get_by_label("Tenant")).to_have_value("half typed")


def test_a_widespread_failure_comes_first(new_console, visit):
    service = new_console([b"not JSON", *rounds("SSFFF", 30)], alerts={})
    page = visit(service)
    expect(page.locator("h1")).to_contain_text("Widespread failure")
    link(page, "See the failures").click()
    assert set(column(page, "Result")) == {"failed"}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "clickhouse"])
def test_a_bar_leads_to_its_attempts(new_console, visit, request, kind):
    store = {} if kind == "sqlite" else {"url": request.getfixturevalue(kind).new_database()}
    earlier = [make(f"old-{n}", ms=lately() - 3 * 3_600_000) for n in range(3)]
    older = make("older", ms=-3 * 86_400_000)
    page = visit(new_console([older, *earlier, make("new", "success", ms=lately())], store=store))
    for name, attempts in (("7d", 5), ("1h", 1), ("24h", 4)):
        link(page, name).click()
        expect(page.locator("[data-pending]")).to_have_count(0)
        expect(page.locator("figcaption").first).to_contain_text(f"{attempts} attempts")
    page.locator("figure").last.locator("a").click()
    assert sorted(column(page, "Attempt")) == ["old-0", "old-1", "old-2"]


def test_support_finds_an_order_and_who_was_told(new_console, new_sink, visit):
    payload = '{"order":"A-17","total":1.10,"id":12345678901234567890,"a":"\\u00e9","a":2}'
    tries = [
        make(f"try-{n}", event="evt", ms=lately() + n, data="@", response_data={"body": "no\nroom"})
        for n in range(2)
    ]
    bodies = [to_bytes(entry).replace(b'"@"', payload.encode()) for entry in tries]
    service = new_console([*bodies, make("other", "success", to="b")], http(new_sink(), "pager"))
    page = visit(service, token="reader")
    page.get_by_label("Find any id").fill("A-17")
    page.keyboard.press("Enter")
    link(page, "Look for it in the payloads").click()
    assert column(page, "Attempt") == ["try-1", "try-0"]
    link(page, "try-1").click()
    assert set(column(page, "Who was told")) == {"pager"} and "disabled" in column(page, "What")
    reply, event, _ = page.locator("pre").all_inner_texts()
    assert "room" in reply and payload in re.sub(r"\s", "", event) and '\n    "order": ' in event
    expect(page.locator("time").first).to_have_text(re.compile(r"\d+ min ago .* UTC"))
    with page.expect_download() as download:
        link(page, "Download JSON").click()
    assert payload in download.value.path().read_text()
    link(page, "try-0").click()
    link(page, "des").click()
    expect(page.locator(".verdict")).to_contain_text("Disabled by logmq")


def test_one_box_finds_any_id(new_console, visit):
    twins = [make(f"t{n}", "success", to="twin", tenant=f"t-{n}") for n in range(2)]
    service = new_console([*failures("shop"), *twins, b"not JSON"])
    service.command("silence", "add", "--all", "--for", "1h")
    page = visit(service)
    for id_, path in {
        " shop-1 ": "/attempt?",
        "e-shop-1": "/attempts?",
        "shop": "/destination?",
        "acme": "/destinations?",
        service.json("alerts")[0]["id"]: "/alerts?",
        service.json("dlq", "list")[0]["id"]: "/dead-letter?",
        service.json("silence", "list")[0]["id"]: "/silences",
        "twin": "/search?",
    }.items():
        page.get_by_label("Find any id").fill(id_)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.url.startswith(service.url + path)
        expect(page.locator("main")).to_contain_text(id_.strip())
    assert sorted(column(page, "Of tenant")) == ["t-0", "t-1"]


def test_filters_survive_paging_going_back_and_a_mistake(new_console, visit):
    entries = [make(n, ["failed", "success"][n % 2], ms=n, to=f"d{n}") for n in range(140)]
    page = visit(new_console(entries), "/attempts")
    page.get_by_label("Status").select_option("failed")
    page.get_by_label("Tenant").fill("acme")
    press(page, "Filter")
    first = column(page, "Attempt")
    link(page, "Older →").click()
    assert first + column(page, "Attempt") == [str(n) for n in range(138, -1, -2)]
    with page.expect_download() as download:
        link(page, "Download CSV").click()
    assert len(list(csv.DictReader(download.value.path().read_text().splitlines()))) == 70
    page.go_back()
    assert column(page, "Attempt") == first

    page.get_by_label("Since").fill("yesterdayish")
    press(page, "Filter")
    expect(page.get_by_role("alert")).to_contain_text("since")
    expect(page.get_by_label("Since")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Since")).to_have_value("yesterdayish")
    expect(page.get_by_label("Tenant")).to_have_value("acme")
    page.get_by_label("Since").fill("1s")
    press(page, "Filter")
    expect(page.locator(".empty")).to_contain_text("No saved attempt matches")

    page.goto("/destinations?state=failing")
    failing = column(page, "Destination")
    link(page, "Next →").click()
    assert sorted(failing + column(page, "Destination")) == sorted(
        f"d{n}" for n in range(0, 140, 2)
    )


def test_each_change_to_a_destination_is_in_its_history_without_javascript(new_console, visit):
    service = new_console(failures("shop"))
    page = visit(service, "/destination?tenant=acme&destination=shop", java_script_enabled=False)
    press(page, "Enable")
    assert page.get_by_role("status").inner_text() == "The destination is enabled."
    press(page, "Silence for")
    assert service.json("silence", "list")[0]["destination_id"] == "shop"
    press(page, "End now")
    page.get_by_text("Disable…").click()
    press(page, "Disable this destination")
    assert service.json("destinations", "list")[0]["disabled_by"] == "console"
    history = list(zip(column(page, "What"), column(page, "By"), strict=True))
    changes = [what for what, by in history if by == "console"]
    assert [what for what in changes if what != "recovered"] == [
        "disabled", "unsilenced", "silenced", "enabled"
    ]  # fmt: skip
    assert len(service.json("destinations", "history", "acme", "shop")) == len(history)
    actions = [line["action"] for line in service.logged("console_change")]
    assert actions == ["enable", "silence", "end_silence", "disable"]


def test_enable_all_does_what_its_preview_showed(new_console, redis, visit):
    service = new_console([*failures("a"), *failures("b"), *failures("by-hand", 1)])
    service.command("destinations", "disable", "acme", "by-hand")
    page = visit(service, "/destinations")
    link(page, "Enable all…").click()
    assert column(page, "Destination") == ["a", "b"]
    redis.publish(failures("late"))
    redis.await_empty()
    press(page, "Enable 2 destinations")
    expect(page.get_by_role("status")).to_contain_text("Enabled 2 destinations")
    link(page, "Disabled 2").click()
    assert sorted(column(page, "Destination")) == ["by-hand", "late"]


def test_silences_are_added_and_ended(new_console, visit):
    service = new_console(failures("shop", 1))
    page = visit(service, "/silences")
    page.get_by_label("Tenant").fill("acne")
    page.get_by_label("For", exact=True).fill("a while")
    press(page, "Add a silence")
    expect(page.get_by_role("alert")).to_contain_text("for:")
    page.get_by_label("For", exact=True).fill("3h")
    press(page, "Add a silence")
    expect(page.get_by_role("status")).to_contain_text("mistyped")
    assert column(page, "Tenant") == ["acne"] and column(page, "Ends") == ["in 3 h"]
    press(page, "End now")
    page.get_by_text("Silence everyone…").click()
    press(page, "Silence everyone for")
    assert column(page, "Tenant") == ["everyone"]
    assert [row["tenant_id"] for row in service.json("silence", "list")] == [None]


def test_dead_letters_are_replayed_or_purged_after_a_question(new_console, new_sink, redis, visit):
    sink = new_sink(400)
    refused = [make(n, "success", tenant=f"t{n % 2}") for n in range(4)]
    service = new_console(refused, http(sink, topics=["attempt.*"]), broker={"max_deliveries": 1})
    sink.answer = 204
    page = visit(service, "/dead-letters?tenant=t1")
    assert all("400" in reason for reason in column(page, "Why"))
    link(page, "Replay all that match…").click()
    assert len(redis.dead_reasons()) == 4
    press(page, "Replay 2 dead letters")
    expect(page.get_by_role("status")).to_have_text("Replayed 2 dead letters.")
    redis.await_empty()
    assert sorted(sink.attempts()) == ["1", "3"]

    page.goto("/dead-letters")
    link(page, "Purge all…").click()
    redis.publish([b"came after the question"])
    redis.await_empty()
    press(page, "Purge 2 dead letters")
    assert len(column(page, "Why")) == len(redis.dead_reasons()) == 1


def test_the_keyboard_alone_enables_a_destination(new_console, visit):
    service = new_console(failures("shop"))
    page = visit(service)

    def go_to(text):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(":focus").text_content() == text:
                break
        expect(page.locator(":focus")).to_have_text(text)
        expect(page.locator(":focus")).to_have_css("outline-style", "solid")
        with page.expect_navigation():
            page.keyboard.press("Enter")

    for text in ("See which", "shop", "Enable"):
        go_to(text)
    assert service.json("destinations", "list")[0]["disabled_at"] is None


@pytest.mark.parametrize("buffer", ["memory", "disk"])
def test_a_dead_letter_hides_its_destinations_config(new_console, new_sink, visit, buffer):
    entry = make("refused", "success", data="the order")
    entry["destination"]["config"] = {"url": "https://shop.example/hook-0451"}
    sink = http(new_sink(400), buffer=buffer)
    service = new_console([entry], sink, broker={"max_deliveries": 1})
    (letter,) = eventually(lambda: service.json("dlq", "list"))
    assert letter["sink"] == ("ops" if buffer == "disk" else None)
    page = visit(service, f"/dead-letter?id={letter['id']}")
    expect(page.locator("main")).to_contain_text("the order")
    assert "hook-0451" not in page.content()
