"""Chromium, driven by Playwright, and the demo's console for it to look at."""

import contextlib
import re
import subprocess

from tests.support.programs import need
from tests.support.servers import spawn

# Chromium would otherwise look up its maker's hosts.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def chromium():
    """While this is open, the thread can run no other event loop. So make any sink first."""
    from playwright.sync_api import expect, sync_playwright

    program = need("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


def sign_in(page, url, token):
    page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(url)


@contextlib.contextmanager
def demo_console(logmq, **options):
    """Yields the address and the token that the demo prints."""
    demo = spawn([logmq, "demo", "--console"], stdout=subprocess.PIPE, text=True, **options)
    try:
        said = ""
        while "Ctrl-C" not in said:
            line = demo.stdout.readline()
            assert line, said
            said += line
        yield re.search(r"Open +(\S+)\s+Token +(\S+)", said).groups()
    finally:
        demo.terminate()
        code = demo.wait(60)
    assert code == 0
