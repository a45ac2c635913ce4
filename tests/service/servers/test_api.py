import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import positive_data_acceptance

from tests.support.certificates import Certificates
from tests.support.entries import make
from tests.support.outpost import run_sql
from tests.support.waiting import eventually, spare_port

TOKEN = {"Authorization": "Bearer a-token"}


@pytest.fixture
def new_api(new_service, redis):
    def new(entries=(), **table):
        api = {"listen": f"127.0.0.1:{spare_port()}", "token": "a-token"}
        alerts = {"consecutive_failures": 2, "auto_disable": True}
        service = new_service(api=api | table.pop("api", {}), alerts=alerts, **table).start()
        service.url = f"http://{api['listen']}/v1"
        redis.publish(entries)
        redis.await_empty()
        return service

    return new


def get(service, path, headers=TOKEN, **options):
    return requests.get(f"{service.url}/{path}", headers=headers, timeout=60, **options)


def pages(service, path, cursor=None):
    rows = []
    while True:
        page = get(service, path, params=cursor).json()
        rows += page["data"]
        if not page["next"]:
            return rows
        cursor = {"cursor": page["next"]}


def traffic():
    return [
        make(n, to=f"d{n % 9}", tenant=["", "a+b %"][n % 2], ms=n // 20, code=f"50{n % 4}")
        for n in range(60)
    ]


def test_the_pages_of_each_route_are_its_commands_rows(new_api):
    service = new_api(traffic())
    service.command("silence", "add", "--all", "--for", "2h")
    service.command("silence", "add", "--tenant", "x", "--for", "1h")
    for path, words in {
        "attempts?limit=7": ["logs"],
        "attempts?limit=7&tenant=&code=5xx&since=2d": ["logs", "--tenant", ""],
        "attempts?count=true&code=503": ["logs", "--count", "--code", "503"],
        "alerts?limit=4&tenant=a%2Bb+%25": ["alerts", "--tenant", "a+b %"],
        "alerts?limit=2&topic=disabled&until=2999-01-01": ["alerts", "--topic", "disabled"],
        "history?limit=1&tenant=&destination=d0": ["destinations", "history", "", "d0"],
        "silences?limit=1": ["silence", "list"],
        "attempts?limit=7&contains=null": ["logs"],
        "destinations?limit=9": ["destinations", "list"],
        "stats?limit=3&by=destination": ["stats", "--by", "destination"],
    }.items():
        assert pages(service, path) == service.json(*words) != []
    assert get(service, "attempts?limit=60").json()["next"] is None
    status = get(service, "status").json()
    assert status.keys() == service.json("status")[0].keys() and status["disabled"] == 18
    assert get(service, "history?tenant=a").json()["error"].startswith("destination: is missing")


@pytest.mark.parametrize("path", ["destinations?limit=200", "stats?by=destination&limit=200"])
def test_a_ranking_is_worked_out_once_for_all_its_pages(new_api, redis, path):
    service = new_api(make(n, "success", to=f"d{n:03}", tenant=f"t{n % 2}") for n in range(700))
    before = pages(service, path)
    first = get(service, path).json()
    redis.publish([make("last", to="d699", tenant="t1")])
    redis.await_empty()
    after = pages(service, path)
    cursor = {"cursor": first["next"]}
    assert len(before) == 700 and after[0]["destination_id"] == "d699"
    assert first["data"] + pages(service, path, cursor) == before

    # A cursor opens no rows that its filters would not, and outlasts its snapshot.
    others = pages(service, f"{path}&tenant=t1", cursor)
    assert others == [row for row in after if row["tenant_id"] == "t1"][200:]
    service.reload(alerts={"consecutive_failures": 3})
    assert pages(service, path, cursor) == after[200:]


def test_the_alert_rules_are_not_prepared_for_each_request(new_service, redis, tmp_path):
    api = {"listen": f"127.0.0.1:{spare_port()}", "token": "a-token"}
    patch = f"""
from pipeline.broker.health.destinations import Destinations
make = Destinations.__init__
Destinations.__init__ = lambda *args: print(file=open("{tmp_path}/made", "a")) or make(*args)
"""
    service = new_service(api=api).start(patch=patch)
    service.url = f"http://{api['listen']}/v1"
    assert all(get(service, "destinations").ok for _ in range(10))
    redis.kill()
    redis.start()
    eventually(lambda: get(service, "destinations").ok)
    assert len((tmp_path / "made").read_text()) <= 2


def test_large_rows_end_a_page_early(new_api):
    service = new_api(make(n, data="x" * 3_000_000) for n in range(5))
    assert len(get(service, "attempts").json()["data"]) == 3
    assert len(pages(service, "attempts")) == 5


def test_a_bad_request_is_refused_by_name(new_api):
    service = new_api(traffic())
    of_alerts, own = (
        get(service, f"{path}?limit=1").json()["next"] for path in ("alerts", "attempts")
    )
    for query in (
        "tenant_id=a", "tenant=a&tenant=b", "tenant=%FF", "tenant=%00", "limit=0", "limit=1001",
        "limit=", "since=soon", "until=2026-03-01+02:00", "code=5x", "status=", "cursor=",
        f"cursor={of_alerts}", f"cursor={own[:-2]}",
    ):  # fmt: skip
        answer = get(service, f"attempts?{query}")
        assert answer.status_code == 400 and answer.json()["error"].startswith(
            query.split("=")[0] + ":"
        )
    assert get(service, "stats").json()["error"].startswith("by:")
    for headers in ({}, {"Authorization": "Bearer a-toke"}, {"Authorization": "Basic a-token"}):
        assert {get(service, path, headers).status_code for path in ("alerts", "openapi.json")} == {
            401
        }


def test_what_the_server_itself_refuses_is_json_too(new_api):
    service = new_api(intake={"http": f"127.0.0.1:{spare_port()}"})
    for address, path in (
        (service.table["api"]["listen"], "/v1/destinations/enable"),
        (service.table["intake"]["http"], "/entries"),
    ):
        for status, head in (
            (404, "GET /v1/nothing HTTP/1.1"),
            (405, f"GET {path} HTTP/1.1"),
            (417, f"POST {path} HTTP/1.1\r\nExpect: more"),
            (400, f"POST {path} HTTP/1.1\r\nAuthorization: Bearer a-token{'x' * 9000}"),
            (400, f"POST {path} HTTP/1.1\r\nContent-Length: many"),
            (400, "not HTTP"),
        ):
            with socket.create_connection(address.split(":"), 60) as client:
                client.sendall(f"{head}\r\nHost: a\r\n\r\n".encode())
                (answer := http.client.HTTPResponse(client)).begin()
                error = json.load(answer)["error"]
            assert answer.status == status and error and "a-token" not in error
            assert answer.headers.get_content_type() == "application/json"
            assert answer.headers["Allow"] == ("POST" if status == 405 else None)


def test_a_destination_is_enabled_and_disabled(new_api):
    service = new_api([make(1), make(2)])

    def post(verb, **body):
        url = f"{service.url}/destinations/{verb}"
        return requests.post(url, json={"tenant_id": "acme"} | body, headers=TOKEN, timeout=60)

    for verb in ("enable", "disable"):
        assert post(verb, destination_id="des").status_code == 204
        (row,) = get(service, "destinations").json()["data"]
        assert (row["failures"], bool(row["disabled_at"])) == (0, verb == "disable")
    assert post("enable", destination_id="typo").status_code == 404
    for body in ({}, {"destination_id": ""}, {"destination_id": 1}):
        assert "destination_id" in post("enable", **body).json()["error"]


def test_a_slow_count_is_given_up_and_holds_up_no_page(new_api, postgres, redis):
    service = new_api(traffic(), store={"url": (url := postgres.new_database())})
    run_sql(url, """
        CREATE FUNCTION public.convert_from(bytea, text) RETURNS text LANGUAGE sql
        AS 'SELECT null::text FROM pg_sleep(600)'
    """)  # fmt: skip
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(get, service, "stats?by=code")
        eventually(
            lambda: run_sql(url, "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        )
        assert len(get(service, "attempts").json()["data"]) == 60
        assert slow.result().status_code == 503 and "narrow it" in slow.result().json()["error"]
    redis.kill()
    assert get(service, "alerts").status_code == 503 and get(service, "attempts").status_code == 200


def test_a_reload_changes_its_token_and_certificate(new_api, tmp_path):
    service = new_api()
    authority = Certificates(tmp_path)
    tls = dict.fromkeys(("tls_cert", "tls_key"), authority.issue())
    service.reload(api=service.table["api"] | {"token": "another"} | tls)
    service.url = service.url.replace("http:", "https:")
    assert get(service, "alerts", verify=authority.root).status_code == 401
    assert get(service, "alerts", {"Authorization": "Bearer another"}, verify=authority.root).ok
    service.reload(api={})
    assert get(service, "alerts", {"Authorization": "Bearer another"}, verify=authority.root).ok


def test_its_description_is_true(new_api):
    service = new_api(traffic())
    schema = schemathesis.openapi.from_dict(get(service, "openapi.json").json())
    schema.validate()
    operations = [result.ok() for result in schema.get_all_operations()]
    strategies = [
        op.as_strategy(mode)
        for op in operations
        for mode in schemathesis.GenerationMode
        if op.method == "post" or op.query
    ]
    # What these take is told in words, so a value of the right type may still be refused.
    in_words = ("cursor:", "since:", "until:", "code:", "topic:", "tenant_id:", "destination_id:")
    answered = set()

    @settings(max_examples=600, suppress_health_check=list(HealthCheck))
    @given(st.one_of(strategies))
    def check(case):
        # An empty list leaves no trace in a URL, so the request would not be the invalid one meant.
        assume([] not in (case.query or {}).values())
        response = case.call(service.url.removesuffix("/v1"), headers=TOKEN)
        is_excused = response.status_code == 400 and json.loads(response.content)[
            "error"
        ].startswith(in_words)
        case.validate_response(
            response, excluded_checks=[positive_data_acceptance] * is_excused, headers=TOKEN
        )
        answered.add((case.path, response.status_code))

    check()
    assert len({path for path, status in answered if status < 300}) >= 5 and not service.logged(
        "crashed"
    )
