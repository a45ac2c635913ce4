import contextlib

import pytest

from tests.support.browser import chromium, sign_in
from tests.support.waiting import spare_port


@pytest.fixture
def new_console(new_service, redis):
    """A node that disables a destination at its second failure, with these entries finished."""

    def new(entries=(), *sinks, api=(), **table):
        listen = f"127.0.0.1:{spare_port()}"
        table["api"] = {"listen": listen, "token": "admin", "read_token": "reader"} | dict(api)
        table.setdefault("alerts", {"consecutive_failures": 2, "auto_disable": True})
        service = new_service(*sinks, **table).start()
        service.url = f"http://{listen}"
        redis.publish(entries)
        redis.await_empty()
        return service

    return new


@pytest.fixture
def visit():
    """Signs in with a browser. The test fails if a page breaks its policy or calls another host."""
    faults = []
    services = []
    with contextlib.ExitStack() as stack:
        browsers = []

        def open_page(service, path="/", token="admin", **options):
            browsers[:] = browsers or [stack.enter_context(chromium())]
            services.append(service)
            page = browsers[0].new_page(base_url=service.url, **options)
            page.set_default_timeout(60_000)
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
            page.on("request", lambda r: r.url.startswith(service.url) or faults.append(r.url))
            sign_in(page, service.url + path, token)
            return page

        yield open_page
    assert faults == [] and not any(service.logged("crashed") for service in services)
