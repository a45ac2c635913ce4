"""Commands find their node from any shell and folder, whatever has become of its settings."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.entries import make, ndjson
from tests.support.outpost import DestinationKeys, make_tables, published
from tests.support.service import LOGMQ, Service, http
from tests.support.waiting import eventually, spare_port

DISABLING = {"consecutive_failures": 1, "auto_disable": True}


def joined(service):
    """Returns the node's name once it has a lease, which it may take just after it is ready."""
    name = service.report().node
    eventually(lambda: name in [node["name"] for node in service.json("status")[0]["nodes"]])
    return name


def paste(line, code=0, **env):
    """Runs it in a shell that has nothing of the service's."""
    env["PATH"] = f"{Path(LOGMQ[0]).parent}:{Path(shutil.which('redis-server')).parent}"
    words = ["/bin/sh", "-c", line.removeprefix("sudo ")]
    done = subprocess.run(words, env=env, cwd="/", capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def commands_in_alert(chat):
    (post,) = eventually(lambda: [post for post in chat.taken if b"was disabled" in post.body])
    return re.findall(r"`((?:sudo )?logmq .*)`", json.loads(post.body)["text"])


def holds(folder, secret):
    return any(secret.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_running_node_answers_whatever_is_done_to_its_file(new_sink, new_service):
    service = new_service(http(new_sink(), url_file="hook") | {"url": ""}, redis={})
    (hook := service.folder / "hook").write_text("http://127.0.0.1:9/path-0451")
    good = service.start().config.read_text()
    for text, fault in (
        (good.replace("retry_backoff_max", "retry_bakoff"), "broker.retry_bakoff"),
        ("[[[ all gone", "not valid TOML"),
    ):
        service.config.write_text(text)
        (status,) = service.json("status")
        assert status["running"] and status["pending"] == 0 and fault in status["warnings"][0]
    assert "not valid TOML" in " ".join(service.command("top").split())
    assert service.command("publish", "-", stdin=ndjson([make(1)])) == "published 1 entry\n"

    service.config.write_text(good)
    hook.unlink()
    assert "url_file: cannot read" in service.command("status")
    assert not holds(service.folder / "state", "path-0451")

    service.stop()
    service.config.write_text(good + "=")
    (status,) = service.json("status")
    assert status["running"] is False and "not valid TOML" in status["warnings"][0]
    assert "not valid TOML" in service.command("publish", "-", code=78)


def test_an_alerts_commands_work_without_the_services_environment(own, tmp_path, redis, new_sink):
    chat = new_sink()
    credentials = tmp_path / "credentials"
    redis.client.execute_command("ACL SETUSER u on >pass-0451 ~* +@all")
    credentials.mkdir()
    (credentials / "secrets_redis").write_text(redis.url.replace("//", "//u:pass-0451@"))
    settings = {"redis": {"url_file": "secrets/redis"}, "sinks": [http(chat, format="slack")]}
    service = own(Service(tmp_path / "it's here", alerts=DISABLING, **settings))
    service.env |= {"CREDENTIALS_DIRECTORY": str(credentials), "LOGMQ_BROKER__GROUP": "other"}
    service.start().command("publish", "-", stdin=ndjson([make("att_9", tenant="$(big) shop")]))
    see_why, enable = commands_in_alert(chat)
    assert "att_9" in paste(see_why, LOGMQ_CONFIG="/nowhere.toml")
    assert paste(enable) == "enabled des of tenant $(big) shop\n"
    assert not holds(service.folder / "state", "pass-0451")

    service.stop()
    assert "lacks its LOGMQ_BROKER__GROUP" in paste(enable, code=78)
    (service.folder / "secrets").mkdir()
    (credentials / "secrets_redis").rename(service.folder / "secrets/redis")
    assert paste(enable).startswith("enabled")


def test_the_shells_own_store_and_another_file_are_not_overruled(new_service, tmp_path):
    service = new_service().start()
    other = f"sqlite:///{tmp_path}/other.sqlite"
    config = {"LOGMQ_CONFIG": str(service.config)}
    assert "other.sqlite" in paste("logmq logs", code=1, LOGMQ_STORE__URL=other, **config)
    (file := service.folder / "other.toml").write_text(
        f'state_dir = "state"\nstore.url = "{other}"'
    )
    assert "other.sqlite" in paste(f"logmq logs --config {file}", code=1)
    service.set(store={"url": other})
    assert paste("logmq logs --count", **config) == "0\n"
    assert f"`logmq dlq list --config={service.config}`" in paste(
        f"logmq dlq show 1-1 --config {service.config}", code=1
    )


@pytest.fixture
def outposts_variables(postgres, redis, rabbit):
    queue = rabbit.new_queue()
    queue.publish([published("att_9")])
    return {
        "POSTGRES_URL": make_tables(postgres),
        "REDIS_PORT": str(redis.port),
        "RABBITMQ_SERVER_URL": queue.server.url,
        "RABBITMQ_LOG_QUEUE": queue.name,
    }


def test_under_outpost_it_is_found_from_another_folder(
    own, tmp_path, monkeypatch, outposts_variables, redis, new_sink
):
    chat = new_sink()
    keys = DestinationKeys(redis.client).create()
    health = {"health": f"127.0.0.1:{spare_port()}"}
    service = own(Service(tmp_path, outpost=health))
    del service.table["state_dir"]
    service.set(alerts=DISABLING, sinks=[http(chat, format="slack")])
    (file := tmp_path / "outpost.env").write_text(
        "".join(f"{name}={value}\n" for name, value in outposts_variables.items())
    )
    service.env |= outposts_variables | {"LOGMQ_ENVIRONMENT_FILE": str(file)}
    monkeypatch.chdir(tmp_path)
    see_why, enable = commands_in_alert(service.start(flags=["--outpost"]) and chat)

    status = json.loads(paste("logmq status --outpost --json", **outposts_variables))
    assert (status["running"], status["state_dir"]) == (True, str(tmp_path / ".logmq"))
    status = json.loads(paste(f"logmq status --json --state-dir {tmp_path}/.logmq"))
    assert status["source"] and not status["outages"] and "settings" not in str(status["warnings"])
    assert keys.is_disabled and paste(enable).startswith("enabled") and not keys.is_disabled
    assert not holds(tmp_path / ".logmq", "pass-0451")
    checked = paste(f"logmq check --state-dir {tmp_path}/.logmq")
    assert "RABBITMQ_LOG_QUEUE" in checked and "pass-0451" not in checked
    service.stop()
    assert "att_9" in paste(see_why)
    (other := tmp_path / "other.env").write_text(f"{file.read_text()}DEPLOYMENT_ID=green\n")
    said = paste(f"cd {tmp_path}; CONFIG={other} logmq status --outpost")
    assert "stream logmq-green" in said


def test_status_tells_of_a_live_node_that_is_not_in_its_folder(redis, new_service):
    stopped = new_service()
    running = new_service()
    stranger = new_service()
    stopped.command("run", "--drain")
    running.start()
    (status,) = stopped.json("status")
    assert status["running"] is False and f"={running.folder}/state" in status["bottleneck"]
    assert stranger.json("status")[0]["pid"] == running.process.pid

    name = joined(running)
    running.close()  # Its lease lasts, as that of a node on another host would.
    said = stranger.command("status")
    assert "not running" not in said and f"{stranger.folder}/state" in said and name in said
    assert "not running" in running.command("status")


def test_status_does_not_call_a_killed_node_alive(new_service):
    killed = new_service().start()
    name = joined(killed)
    killed.close()
    said = killed.command("status")
    assert "not running" in said and "alive" not in said
    assert f"{name}: stopped, but its lease lasts until " in said

    other = joined(new_service().start())
    said = killed.command("status")
    assert f"{name}: stopped" in said and f"{other}: alive" in said


def test_a_command_that_finds_no_folder_says_where_it_looked_and_how_to_name_it(
    own, tmp_path, monkeypatch
):
    service = own(Service(tmp_path / "node"))
    del service.table["state_dir"]
    service.set()
    monkeypatch.chdir(service.folder)
    service.start()
    monkeypatch.chdir(tmp_path)
    assert service.command("-c", service.config, "logs", "--count") == "0\n"

    service.stop()
    for command, code in (("logs", 1), ("status", 69)):
        said = service.command("-c", service.config, command, code=code)
        assert f"{tmp_path}/.logmq" in said and "--state-dir" in said and "state_dir" in said
        assert "creates it" not in said and "with --config" not in said
    assert service.command("logs", "--count", "--state-dir", service.folder / ".logmq") == "0\n"
