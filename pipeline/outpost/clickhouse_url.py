"""Builds `store.url` from Outpost's variables for ClickHouse."""

from urllib.parse import quote

from pipeline.common.addresses import is_host_and_port
from pipeline.outpost.variables import Variables

CLICKHOUSE_VARIABLES = [
    f"CLICKHOUSE_{part}" for part in ("ADDR", "USERNAME", "PASSWORD", "DATABASE", "TLS_ENABLED")
]


def clickhouse_url(variables: Variables) -> str:
    address = variables.text("CLICKHOUSE_ADDR")
    # To Go, an address without a host is on this machine.
    address = f"localhost{address}" if address.startswith(":") else address
    if not is_host_and_port(address):
        raise variables.error("CLICKHOUSE_ADDR", "expected one host:port, such as localhost:9000")
    scheme = "clickhouses" if variables.flag("CLICKHOUSE_TLS_ENABLED") else "clickhouse"
    user = quote(variables.text("CLICKHOUSE_USERNAME", "default"), safe="")
    password = quote(variables.text("CLICKHOUSE_PASSWORD"), safe="")
    database = quote(variables.text("CLICKHOUSE_DATABASE", "outpost"), safe="")
    return f"{scheme}://{user}:{password}@{address}/{database}"
