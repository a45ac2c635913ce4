"""The real ClickHouse engine as a server on loopback. It dies with the process that made it."""

import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import clickhouse_driver

from tests.support.servers import spawn
from tests.support.waiting import accepts, eventually, spare_port

# chdb's wheel is clickhouse-local, which listens only while a query runs. So this one never ends.
_PROGRAM = """
import sys
from chdb import _chdb
forever = "SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null"
print(_chdb.query(f"SYSTEM START LISTEN TCP; {forever}", path=sys.argv[1]).error_message())
"""
_CONFIG = """<clickhouse>
    <listen_host>127.0.0.1</listen_host><tcp_port>{port}</tcp_port>
    <timezone>Asia/Kathmandu</timezone><users_config>users.xml</users_config>
</clickhouse>"""
_USERS = """<clickhouse>
    <profiles>
        <default/>
        <hasty><async_insert>1</async_insert><wait_for_async_insert>0</wait_for_async_insert></hasty>
    </profiles>
    <users>
        <default><password/></default>
        <logmq><password>{password}</password><profile>hasty</profile></logmq>
        <looker>
            <password>{password}</password><grants><query>GRANT SELECT ON *.*</query></grants>
        </looker>
        <saver>
            <password>{password}</password>
            <grants><query>GRANT SELECT, INSERT ON db*.*</query></grants>
        </saver>
    </users>
</clickhouse>"""
_SHARED = """
    event_id String, tenant_id String, topic String, eligible_for_retry Bool,
    event_time DateTime64(3), metadata String, data String
"""
# The columns and keys of Outpost's migration 3. tests/outpost/ compares rows with a real one's.
_OUTPOSTS_TABLES = f"""
    CREATE TABLE {{0}}schema_migrations (version Int64, dirty UInt8, sequence UInt64)
    ORDER BY sequence;
    INSERT INTO {{0}}schema_migrations SELECT 3, 1 - number, number FROM numbers(2);
    CREATE TABLE {{0}}events ({_SHARED}, matched_destination_ids Array(String))
    ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(event_time) ORDER BY (event_time, event_id);
    CREATE TABLE {{0}}attempts (
        {_SHARED}, destination_id String, attempt_id String, status String,
        attempt_time DateTime64(3), code String, response_data String, manual Bool,
        attempt_number UInt32, destination_type String
    )
    ENGINE = ReplacingMergeTree PARTITION BY toYYYYMM(attempt_time)
    ORDER BY (attempt_time, attempt_id)
"""


class ClickHouseServer:
    """Its time zone is not UTC, and the profile of the user `logmq` waits for no insert."""

    PASSWORD = "ch-pass-0451"

    def __init__(self, *, has_relative_path=False):
        self._numbers = itertools.count(1)
        self.port = spare_port()
        self.folder = Path(tempfile.mkdtemp(prefix="logmq-clickhouse-"))
        self._data = "data" if has_relative_path else self.folder / "data"
        (self.folder / "config.xml").write_text(_CONFIG.format(port=self.port))
        (self.folder / "users.xml").write_text(_USERS.format(password=self.PASSWORD))
        self.start()

    def url(self, database, user="logmq"):
        return f"clickhouse://{user}:{self.PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        self.process = spawn([sys.executable, "-c", _PROGRAM, self._data], cwd=self.folder)
        eventually(lambda: self.process.poll() is not None or accepts(self.port), 120)
        self.run("SELECT 1")

    def crash(self):
        self.process.kill()
        self.process.wait()

    def signal_all(self, number):
        self.process.send_signal(number)

    def new_database(self):
        name = f"db{next(self._numbers)}"
        self.run(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_outpost_database(self, prefix=""):
        self.run(_OUTPOSTS_TABLES.format(prefix), url := self.new_database())
        return url

    def run(self, statements, url="/default"):
        """Runs the statements in the URL's database, and returns the rows of the last."""
        database = url.rpartition("/")[2]
        with clickhouse_driver.Client("127.0.0.1", self.port, database) as client:
            return [client.execute(each) for each in statements.split(";")][-1]

    def close(self):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)
