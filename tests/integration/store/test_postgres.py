"""PostgreSQL as it is set up and changed in production."""

import socket
import threading

import psycopg
import pytest

from pipeline.entry.parsing import parse
from pipeline.errors import OutageError, SettingsError
from pipeline.store.interface import Query
from pipeline.store.postgres import connection
from pipeline.store.refusals import save_all_but_refused
from pipeline.store.types import store_at
from tests.support.entries import make, to_bytes
from tests.support.proxy import Relay
from tests.support.servers import PgBouncer, PostgresServer
from tests.support.waiting import eventually, spare_port


def entries(*numbers):
    return [parse(to_bytes(make(n, ms=n)), f"1-{n}") for n in numbers]


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def short_deadline(monkeypatch):
    monkeypatch.setattr(connection, "DEADLINE", 3)


def test_a_commit_stays_synchronous_when_the_server_changes_its_default(own):
    url = own(PostgresServer()).url()
    writer = own(store_at(url).open_writer())
    sql(
        url, "ALTER TABLE logmq_entries ADD sync text DEFAULT current_setting('synchronous_commit')"
    )
    for name in ("synchronous_commit", "fsync"):
        sql(url, f"ALTER SYSTEM SET {name} = off")
    sql(url, "SELECT pg_reload_conf()")
    eventually(lambda: writer.check() or writer.warnings)
    writer.save(entries(1))
    assert sql(url, "SELECT sync FROM logmq_entries") == [("on",)]
    assert "fsync is off" in writer.warnings[0]


def test_retention_on_a_partitioned_table_deletes_only_old_rows(own, url):
    writer = own(store_at(url).open_writer())
    writer.save(entries(*range(10)))
    sql(
        url,
        "ALTER TABLE logmq_entries RENAME TO plain;"
        "CREATE TABLE logmq_entries (LIKE plain) PARTITION BY RANGE (id);"
        "CREATE TABLE old PARTITION OF logmq_entries FOR VALUES FROM (0) TO (6);"
        "CREATE TABLE new PARTITION OF logmq_entries DEFAULT;"
        "INSERT INTO logmq_entries SELECT * FROM plain",
    )
    assert writer.delete_before(entries(3)[0].time_us, 100) == 3


def test_retention_needs_no_grant_to_update(own, postgres, url):
    own(store_at(url).open_writer()).save(entries(1))
    sql(url, f"CREATE ROLE app LOGIN PASSWORD '{postgres.PASSWORD}'")
    sql(url, "GRANT SELECT, DELETE ON ALL TABLES IN SCHEMA public TO app")
    assert own(store_at(url.replace("logmq:", "app:")).open_writer()).delete_before(2**62, 9) == 1


@pytest.mark.parametrize("goes_silent_after", [b"COMMIT", b"INSERT 0"])
def test_a_silent_connection_is_given_up_and_holds_no_row_for_ever(
    own, postgres, url, short_deadline, goes_silent_after
):
    def watch(reply):
        if goes_silent_after in reply:
            relay.mute()
        return reply

    direct = own(store_at(url).open_writer())
    relay = own(Relay(postgres.port, watch))
    writer = own(store_at(url.replace(str(postgres.port), str(relay.port))).open_writer())
    with pytest.raises(OutageError, match="no answer in 3 s"):
        writer.save(entries(1))
    direct.save(entries(1))
    assert sql(url, "SELECT count(*) FROM logmq_entries") == [(1,)]


def test_a_name_lookup_has_a_deadline(short_deadline, monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **options: never.wait() and [])
    with pytest.raises(OutageError, match="no answer"):
        store_at("postgresql://localhost/logmq").open_writer()
    never.set()


def test_a_lock_that_is_waited_for_is_no_fault_of_the_entry(own, url):
    writer = own(store_at(f"{url}?options=-c%20lock_timeout%3D100").open_writer())
    rival = own(store_at(url).open_writer())
    rival._db.run("BEGIN")
    rival._db.run("LOCK logmq_entries")
    with pytest.raises(OutageError, match="lock timeout"):
        save_all_but_refused(writer, entries(1))


def test_nodes_share_one_connection_of_a_transaction_pooler(own, postgres, url):
    pooled = url.replace(str(postgres.port), str(own(PgBouncer(postgres)).port))
    writers = [own(store_at(pooled).open_writer()) for _ in range(2)]
    for n in range(30):
        writers[n % 2].save(entries(n))
        writers[n % 2].check()
    assert writers[0].delete_before(entries(5)[0].time_us, 100) == 5
    assert len(list(own(store_at(pooled).open_reader()).search(Query()))) == 25


def test_of_several_hosts_the_primary_is_used(own, postgres, url):
    standby = own(PostgresServer())
    database = url.rpartition("/")[2]
    sql(standby.url(), f"CREATE DATABASE {database}")
    sql(standby.url(), f"ALTER DATABASE {database} SET default_transaction_read_only = on")
    hosts = ",".join(f"127.0.0.1:{port}" for port in (spare_port(), standby.port, postgres.port))
    several = url.replace(f"127.0.0.1:{postgres.port}", hosts)
    own(store_at(several).open_writer()).save(entries(1))
    assert own(store_at(several).open_reader()).count(Query()) == 1


def test_a_database_that_is_not_in_utf_8_is_refused(postgres):
    sql(postgres.url(), "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(SettingsError, match=r"LATIN1.*UTF8"):
        store_at(postgres.url("latin")).open_writer()
