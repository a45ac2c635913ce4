"""One request to the console, as a page sees it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from pipeline.questions.charts import DEFAULT_RANGE, RANGES, Range
from pipeline.questions.parameters import Parameter, choice, text
from procs.runtime.logs import Logger
from procs.servers.api.console.loading import Loader
from procs.servers.api.console.rendering import render
from procs.servers.api.console.sessions import Session
from procs.servers.api.forms import Form

PAGE_ROWS = 50
BY = "console"
# Only a path is followed after a form, so that no link can lead through the console to another
# site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
_OUTDATED_BY_A_CHANGE = ("status", "destinations", "disabled")
_IN_EVERY_POST = (Parameter("form_key", text, "", ""), Parameter("next", text, "", ""))


def whole_number(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", value):
        raise ValueError("expected a whole number")
    return int(value)


RANGE = choice("range", tuple(RANGES), "")


def range_of(form: Form) -> Range:
    return RANGES[form.given.get("range", DEFAULT_RANGE.name)]


def page(template: str, status: int = 200, **values: Any) -> web.Response:
    body = render(template, {"visit": None} | values)
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def redirect(path: str) -> web.Response:
    location = path if _OWN_PATH.fullmatch(path) else "/"
    return web.Response(status=303, headers={"Location": location})


@dataclass
class Visit:
    request: web.Request
    session: Session
    load: Loader
    log: Logger
    # This is the query of a GET, or the body of a POST.
    encoded: str

    @property
    def may_change(self) -> bool:
        return self.session.role == "admin"

    def form(
        self,
        *optional: Parameter,
        required: Sequence[Parameter] = (),
        blank: Sequence[Parameter] = (),
    ) -> Form:
        """An optional field counts as absent if it is blank, unless it is among `blank`."""
        extra = _IN_EVERY_POST if self.request.method == "POST" else ()
        known = [*optional, *required, *blank, *extra]
        form = Form(self.encoded, known, [each.name for each in optional])
        form.require(required)
        return form

    def page(self, template: str, form: Form, status: int = 200, **values: Any) -> web.Response:
        notice = self.session.notice
        self.session.notice = ""
        status = 400 if form.errors else status
        return page(template, status, visit=self, form=form, notice=notice, **values)

    def message(self, form: Form, status: int, title: str, text: str = "") -> web.Response:
        return self.page("message", form, status, title=title, text=text)

    def done(self, form: Form, notice: str, action: str, **fields: object) -> web.Response:
        """Logs a change, and goes back to the page that the form names."""
        self.log.info("console_change", action=action, address=self.request.remote, **fields)
        self.load.shared.drop(*_OUTDATED_BY_A_CHANGE)
        self.session.notice = notice
        return redirect(form.given.get("next", "/"))

    def failed(self, form: Form, problem: str) -> web.Response:
        self.load.shared.drop(*_OUTDATED_BY_A_CHANGE)
        title = "The change was not confirmed"
        return self.message(form, 503, title, f"{problem} Check what was done, and try again.")


Page = Callable[[Visit], Awaitable[web.Response]]
