"""Takes the README's picture of the console: python -m tests.screenshot"""

from tests.support.browser import chromium, demo_console, sign_in
from tests.support.service import LOGMQ

with demo_console(*LOGMQ) as (url, token), chromium() as browser:
    page = browser.new_page(viewport={"width": 1280, "height": 990})
    sign_in(page, url, token)
    page.locator("[data-pending]").first.wait_for(state="detached")
    page.screenshot(path="docs/console.png")
