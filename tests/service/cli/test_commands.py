import os
import pty
import subprocess

import click
import pytest

from pipeline.entry.times import message_ms, parse_ns
from procs.cli.main import logmq
from tests.support.entries import CREDENTIAL, YESTERDAY, make, ndjson, successes
from tests.support.service import LOGMQ, Service, http
from tests.support.waiting import eventually


def every_command(group=logmq, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        yield (*words, name), (command := group.get_command(context, name))
        if isinstance(command, click.Group):
            yield from every_command(command, (*words, name))


def test_every_command_has_help_with_an_example():
    commands = dict(every_command())
    assert len(commands) > 20
    for words, command in commands.items():
        assert command.help and f"logmq {' '.join(words)}" in command.epilog


def test_completion_offers_commands(tmp_path):
    service = Service(tmp_path)
    assert "_LOGMQ_COMPLETE" in service.command("completion", "bash")
    service.env |= {
        "_LOGMQ_COMPLETE": "bash_complete",
        "COMP_WORDS": "logmq dlq re",
        "COMP_CWORD": "2",
    }
    assert service.command() == "plain,replay\n"


def test_the_demo_tells_its_story(tmp_path):
    said = Service(tmp_path).command("demo", "--entries", 300)
    for words in ("entries a second", "at 50 %", "destination.disabled", "destination.recovered"):
        assert words in said
    assert "311 attempts saved, 317 events delivered, 0 pending, 0 dead letters" in said


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("status", 69),
        ("logs", 1),
        ("dlq list", 69),
        ("publish -", 69),
        ("buffer", 69),
        ("trace a", 1),
    ],
)
def test_a_command_that_finds_no_state_says_where_it_looked_and_makes_none(tmp_path, words, code):
    said = Service(tmp_path).command(*words.split(), code=code)
    assert str(tmp_path / "state") in said and said.count("\n") == 1
    assert not (tmp_path / "state").exists()


def test_a_stopped_service_shows_what_it_can(new_service, tmp_path):
    private = new_service(redis={})
    outside = new_service()
    (tmp_path / "in").write_bytes(ndjson(successes(3)))
    for service in (private, outside):
        service.command("run", "--input", tmp_path / "in", "--drain")
    assert private.command("logs", "--count") == "3\n"
    for service in (private, outside):
        service.command("publish", tmp_path / "in")
        (status,) = service.json("status")
        shown = [status[key] for key in ("running", "saved", "backlog", "nodes")]
        assert shown == [False, 3, 3, []]


def test_one_bad_line_publishes_nothing(redis, new_service):
    said = new_service().command("publish", "-", stdin=ndjson([*successes(2500), b"{}"]), code=1)
    assert "line 2501" in said and redis.length() == 0


def test_logs_filters_escapes_and_ends_quietly_in_a_pipe(redis, new_service):
    service = new_service().start()
    odd = make("\u202eodd", tenant="[b]t", to="d", event="ev", time=None)
    redis.publish([*successes(3000), odd])
    redis.await_empty()

    def count(*words):
        return int(service.command("logs", "--count", *words))

    assert count("--since", "15m") == count("--status", "FAILED") == count("--event", "ev") == 1
    assert count("--until", YESTERDAY.isoformat().replace("+00:00", ".010")) == 10
    assert count("--tenant", "acme", "--destination", "des-36") == 81
    assert [row["attempt"]["id"] for row in service.json("logs", "--limit", 2)] == [
        "\u202eodd",
        "2999",
    ]
    assert "\\u202eodd" in service.command("logs", "--tenant", "[b]t")
    assert "15m" in service.command("logs", "--since", "last week", code=2)
    for flags in ("", "--json"):
        pipe = f"{LOGMQ[0]} logs {flags} | head -n 1"
        done = subprocess.run(pipe, shell=True, env=service.env, capture_output=True)
        assert done.stdout.count(b"\n") == 1 and done.stderr == b""


def test_trace_follows_an_entry_to_its_dead_letter(redis, new_sink, new_service):
    sinks = http(new_sink(), "fine"), http(new_sink(502), "broken")
    service = new_service(*sinks, broker={"max_deliveries": 2}, alerts={"consecutive_failures": 1})
    service.start()
    redis.publish([make("a")])
    redis.await_empty()
    (story,) = service.json("trace", "a")
    assert (story["saved"], story["state"], len(story["dead_letters"])) == (True, "dead", 1)
    assert story["alerts"] == ["alert.destination.consecutive_failure"]
    text = service.command("trace", "a")
    assert "broken: given up; 2 failed tries; last reply: HTTP 502" in text and "fine: done" in text
    assert "neither saved nor" in service.command("trace", "b", code=1)


def test_a_mistyped_name_is_told_apart_from_no_match(redis, new_sink, new_service):
    service = new_service(http(new_sink(502), "removed"), broker={"max_deliveries": 1})
    redis.publish([make("a")])
    service.command("run", "--drain")
    service.set(sinks=[http(new_sink(), "ops")])
    for verb in ("list", "purge"):
        said = service.command("dlq", verb, "--sink", "opps", code=1)
        assert "no sink opps" in said and "ops, removed" in said
    assert len(service.json("dlq", "list", "--sink", "removed")) == 1
    for words, note in (
        ("dlq replay --sink ops --tenant acne", b"matches --sink 'ops' --tenant 'acne'"),
        ("resend --sink ops --tenant acne", b"no saved entry matches"),
    ):
        done = subprocess.run([*LOGMQ, *words.split()], env=service.env, capture_output=True)
        assert done.returncode == 0 and b" 0 " in done.stdout and note in done.stderr


def test_an_entry_with_a_bad_field_can_be_traced_and_shown(redis, new_service):
    service = new_service().start()
    redis.publish([make("a", "unsure")])
    assert eventually(lambda: service.logged("dead_lettered"))[0]["attempt_id"] == "a"
    (story,) = service.json("trace", "a")
    assert (story["saved"], story["state"], story["tenant_id"]) == (False, "dead", "acme")
    (shown,) = service.json("dlq", "show", "--all")
    assert shown["body"]["attempt"]["status"] == "unsure" and CREDENTIAL not in str(shown)


def test_top_fits_eighty_columns(redis, new_sink, new_service):
    service = new_service(http(new_sink(), "a-sink-with-a-very-long-name" * 2)).start()
    redis.publish([make(1, tenant="[red]" + "t" * 200, to="d" * 200)])
    redis.await_empty()
    service.env["COLUMNS"] = "80"
    frame = service.command("top")
    assert max(map(len, frame.splitlines())) <= 80
    assert all(words in frame for words in ("acked", "a-sink", "[red]t", "FAILURES", "DROPPED"))


def test_a_terminal_gets_text_and_progress(new_service, tmp_path):
    (tmp_path / "in").write_bytes(ndjson(successes(10)))
    screen, terminal = pty.openpty()
    command = [*LOGMQ, "run", "--input", tmp_path / "in", "--drain"]
    with subprocess.Popen(command, env=new_service().env, stdout=terminal, stderr=terminal) as run:
        seen = bytearray()
        eventually(lambda: seen.extend(os.read(screen, 65536)) or b"stopped" in seen)
    os.close(screen), os.close(terminal)
    assert run.returncode == 0 and b"publishing" in seen and b" done, " in seen
    assert b'"event"' not in seen


def test_check_prints_settings_that_load_again(tmp_path):
    first = Service(tmp_path / "a", sinks=[{"name": "s", "url": "http://x/", "client": "requests"}])
    printed = first.command("check")
    assert "many times slower" in printed
    second = Service(tmp_path / "b")
    second.config.write_text(printed)
    assert second.json("check")[0]["settings"] == first.json("check")[0]["settings"]
    assert "once the store is free" in printed
    assert "once the store is free" not in second.command("check")


def test_check_advises_on_no_rate_that_the_most_partitions_could_not_take(tmp_path):
    service = Service(tmp_path)
    assert service.json("check", "--rate", "20480000")[0]["limits"][-1]["lift_to"] == 1024
    assert "1<=x<=20480000" in service.command("check", "--rate", "20480001", code=2)


def test_logs_gives_a_time_even_if_the_entry_had_none(redis, new_service):
    service = new_service()
    _, taken = redis.publish([make(1, time="2026-03-01T10:00:00.1234567+01"), make(2, time=None)])
    service.command("run", "--drain")
    undated, dated = (row["time"] for row in service.json("logs"))
    assert dated == "2026-03-01T09:00:00.123456Z"
    assert parse_ns(undated) // 10**6 == message_ms(taken.decode())


def test_disabling_an_unknown_destination_warns(redis, new_service):
    service = new_service()
    redis.publish([make(1)])
    service.command("run", "--drain")
    for name, warns in (("des", False), ("typo", True)):
        words = [*LOGMQ, "destinations", "disable", "acme", name]
        done = subprocess.run(words, env=service.env, capture_output=True, check=True)
        assert (b"has no destination" in done.stderr) is warns
