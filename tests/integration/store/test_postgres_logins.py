"""The URLs, variables and files that other clients of PostgreSQL take, Outpost's among them."""

import contextlib
import os
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from pipeline.errors import NeedsPersonError
from pipeline.outpost.postgres_url import for_libpq
from pipeline.store.postgres.connection import Connection
from tests.support.certificates import Certificates
from tests.support.outpost import run_sql
from tests.support.servers import PostgresServer
from tests.support.waiting import eventually

ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def server():
    """Its certificate is for 127.0.0.1, and the user `holder` logs in by one of its own."""
    with contextlib.closing(PostgresServer()) as server:
        ours = Certificates(server.folder / "ca")
        server.certificates = ours
        pem = ours.issue()
        (ours.folder / "leaf.pem").chmod(0o600)
        os.chown(pem, server.folder.stat().st_uid, -1)
        hba = server.folder / "data/pg_hba.conf"
        hba.write_text(f"hostssl all holder all trust clientcert=verify-ca\n{hba.read_text()}")
        run_sql(server.url(), "CREATE ROLE holder LOGIN; CREATE ROLE odd LOGIN PASSWORD 'a@b c'")
        files = {"ssl_cert_file": pem, "ssl_key_file": pem, "ssl_ca_file": ours.root}
        for name, value in (files | {"ssl": "on"}).items():
            run_sql(server.url(), f"ALTER SYSTEM SET {name} = '{value}'")
        run_sql(server.url(), "SELECT pg_reload_conf()")
        eventually(lambda: value_at(server.url(), ENCRYPTED))
        yield server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def value_at(url, select):
    with contextlib.closing(Connection(url)) as db:
        return db.value(select)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
@pytest.mark.parametrize(
    "query", ["sslmode=verify-full", "sslmode=verify-ca", "sslrootcert=system", "service=s", ""]
)
def test_the_systems_roots_verify_it(server, query, variable, tmp_path, monkeypatch):
    (tmp_path / ".pg_service.conf").write_text("[s]\nsslmode=verify-full\n")
    monkeypatch.setenv("PGSSLMODE", "" if query else "verify-full")
    url = f"{server.url()}?{query}"
    ours = server.certificates
    with pytest.raises(NeedsPersonError, match=r"verify failed.*sslrootcert"):
        Connection(url)
    monkeypatch.setenv(variable, ours.root if variable == "SSL_CERT_FILE" else str(ours.folder))
    assert value_at(url, ENCRYPTED)
    if "verify-ca" not in query:
        with pytest.raises(NeedsPersonError, match="does not match host name"):
            Connection(url.replace("127.0.0.1", "localhost"))


def test_a_root_that_is_named_or_at_home_replaces_the_systems(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", server.certificates.root)
    other = Certificates(tmp_path / ".postgresql")
    url = f"{server.url()}?sslmode=verify-full"
    with pytest.raises(NeedsPersonError, match="verify failed"):
        Connection(f"{url}&sslrootcert={other.root}")
    (other.folder / "root.pem").rename(other.folder / "root.crt")
    with pytest.raises(NeedsPersonError, match="verify failed"):
        Connection(url)


def test_a_key_or_a_password_may_be_in_a_file_that_others_can_read(server, tmp_path):
    pem = server.certificates.issue("holder", "holder.pem")
    (tmp_path / ".pgpass").write_text("*:*:*:odd:a@b c\n")
    for file in (server.certificates.folder / "holder.pem", tmp_path / ".pgpass"):
        file.chmod(0o644)
    for user, query in (("holder", f"sslcert={pem}&sslkey={pem}"), ("odd", "")):
        url = f"postgresql://{user}@127.0.0.1:{server.port}/postgres?{query}"
        assert value_at(url, "SELECT current_user") == user


@pytest.mark.parametrize(
    "text",
    [
        "postgres://odd:a@b%20c@127.0.0.1:{port}/postgres?search_path=a,+b&search_path=c#note",
        "postgres://?host=127.0.0.1&port={port}&database=postgres&user=odd&password=a@b+c"
        "&options=-c+search_path=a,\\+b+-c+work_mem=5MB&pool_max_conns=4",
        " host = 127.0.0.1 port={port} database=postgres user=odd password='a@b c'"
        " search_path='a, b'",
        "postgres:///postgres?service=s&servicefile={file}",
    ],
)
def test_outposts_url_means_what_it_does_to_pgx(server, text, tmp_path, monkeypatch):
    (file := tmp_path / "services").write_text(
        f"[s]\nhost=127.0.0.1\nport={server.port}\nuser=odd\npassword=a@b c\nsearch_path=a, b\n"
    )
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=5MB")
    monkeypatch.setenv("PGTARGETSESSIONATTRS", "")
    monkeypatch.setenv("PGAPPNAME", "mine")
    url = for_libpq(text.format(port=server.port, file=quote(str(file))), os.environ)
    settings = "current_setting(unnest('{search_path,work_mem,application_name}'::text[]))"
    assert value_at(url, f"SELECT ARRAY (SELECT {settings})") == ["a, b", "5MB", "mine"]


@pytest.mark.parametrize(
    ("text", "hosts", "ports"),
    [
        ("postgres://a,[::1]:6000/o", "a,::1", "6000,6000"),
        ("host=/run/pg,b,c port=1,2", "/run/pg,b,c", "1,2,1"),
    ],
)
def test_a_host_with_no_port_takes_the_first(text, hosts, ports):
    options = conninfo_to_dict(for_libpq(text, {}))
    assert (options["host"], options["port"]) == (hosts, ports)
