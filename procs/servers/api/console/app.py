"""Routes the console's requests, and decides who may see a page or post a form."""

import mimetypes
from functools import partial
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from pipeline.common.addresses import host_and_port
from procs.runtime.child import Child
from procs.servers.api.console.loading import Loader
from procs.servers.api.console.pages import (
    alerts,
    attempts,
    dead_letters,
    destinations,
    overview,
    search,
    silences,
)
from procs.servers.api.console.rendering import url
from procs.servers.api.console.sessions import LIFETIME, Session, Sessions
from procs.servers.api.console.visit import Page, Visit, page, redirect
from procs.servers.api.forms import Form
from procs.servers.api.routes import STALL_TIMEOUT, Backend
from procs.servers.api.tokens import Tokens, TooManyGuessesError
from procs.servers.http import UnreadableBodyError, bearer_token, is_same_secret, read_body

PAGES: dict[str, Page] = {
    "/": overview.show,
    "/destinations": destinations.show_all,
    "/destinations/enable-all": destinations.preview_enable_all,
    "/destination": destinations.show_one,
    "/attempts": attempts.show_all,
    "/attempts.csv": attempts.export,
    "/attempt": attempts.show_one,
    "/attempt.json": attempts.download,
    "/alerts": alerts.show,
    "/silences": silences.show,
    "/dead-letters": dead_letters.show_all,
    "/dead-letter": dead_letters.show_one,
    "/dead-letters/replay": partial(dead_letters.ask, "replay"),
    "/dead-letters/purge": partial(dead_letters.ask, "purge"),
    "/search": search.show,
}
CHANGES: dict[str, Page] = {
    "/destination/enable": partial(destinations.set_enabled, True),
    "/destination/disable": partial(destinations.set_enabled, False),
    "/destinations/enable-all": destinations.enable_all,
    "/silences/add": silences.add,
    "/silences/end": silences.end,
    "/dead-letters/replay": partial(dead_letters.remove, "replay"),
    "/dead-letters/purge": partial(dead_letters.remove, "purge"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, a browser would hide the origin of the console's own forms too.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TOO_MANY = "Too many wrong tokens have come from your address. Wait a moment, and try again."
_NOT_OWN_FORM = (
    "That did not come from one of this session's forms. Reload the page, and try again."
)


class Console:
    def __init__(self, child: Child, backend: Backend, tokens: Tokens) -> None:
        settings = child.node.settings.api
        self.loader = Loader(child, backend)
        self._child = child
        self._tokens = tokens
        self._sessions = Sessions(child.node.state.path / "sessions.json", tokens.by_role)
        self._public_host = urlsplit(settings.public_url).netloc
        self._is_public_url_secure = settings.public_url.startswith("https:")
        # A browser sends a cookie to every port of its host, where other nodes may listen.
        self._cookie = f"logmq_{host_and_port(settings.listen, 'api.listen')[1]}"

    def routes(self) -> list[web.RouteDef]:
        gets: dict[str, Handler] = {"/login": self._show_login}
        gets |= {path: partial(self._show, show) for path, show in PAGES.items()}
        for file in files(__package__).joinpath("static").iterdir():
            gets[f"/static/{file.name}"] = partial(_static, file.name, file.read_bytes())
        gets["/{other:(?!v1(/|$)).*}"] = partial(self._show, _no_such_page)
        posts: dict[str, Handler] = {"/login": self._log_in}
        posts |= {path: partial(self._post, _nothing) for path in PAGES}
        posts |= {path: partial(self._post, change) for path, change in CHANGES.items()}
        posts["/logout"] = partial(self._post, self._log_out)
        return [
            *(web.get(path, partial(self._answer, handler)) for path, handler in gets.items()),
            *(web.post(path, partial(self._answer, handler)) for path, handler in posts.items()),
        ]

    async def _answer(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        try:
            response = await handler(request)
        except TooManyGuessesError:
            response = page("login", 429, error=_TOO_MANY, next="/")
        except UnreadableBodyError:
            response = page("message", 400, title="The form was too large, or did not arrive")
        except Exception:
            self._child.log.error("crashed", exc_info=True)
            response = page("message", 500, title="This page hit a bug", text="See logmq's log.")
        response.headers.update(_HEADERS)
        return response

    async def _show(self, show: Page, request: web.Request) -> web.Response:
        if not (session := await self._session_of(request)):
            is_home = request.raw_path == "/"
            return redirect(url("/login", next=None if is_home else request.raw_path))
        query = request.rel_url.raw_query_string
        return await show(Visit(request, session, self.loader, self._child.log, query))

    async def _post(self, change: Page, request: web.Request) -> web.Response:
        session = await self._session_of(request)
        body = await _read_body(request)
        if not session:
            ended = "Your session has ended, so nothing was changed. Sign in, and try again."
            return page("login", 403, error=ended, next=_field(body, "next"))
        has_key = is_same_secret(_field(body, "form_key"), session.form_key)
        if not (has_key and self._is_from_own_page(request)):
            return page("message", 403, title="Nothing was changed", text=_NOT_OWN_FORM)
        visit = Visit(request, session, self.loader, self._child.log, body)
        if not (visit.may_change or request.path == "/logout"):
            return page("message", 403, title="Nothing was changed", text="Your token only reads.")
        return await change(visit)

    async def _show_login(self, request: web.Request) -> web.Response:
        return page("login", error="", next=request.query.get("next", "/"))

    async def _log_in(self, request: web.Request) -> web.Response:
        body = await _read_body(request)
        if not self._is_from_own_page(request):
            return page("login", 403, error="That form came from another site.", next="/")
        role = await self._tokens.role_of(_field(body, "token").strip(), request.remote)
        if role is None:
            self._child.repeats.warning("login_refused", address=request.remote)
            return page("login", 401, error="That token is wrong.", next=_field(body, "next"))
        self._child.log.info("login", access=role, address=request.remote)
        self._sessions.close(request.cookies.get(self._cookie, ""))
        response = redirect(_field(body, "next"))
        is_public = self._is_public_url_secure and _origin_of(request) == self._public_host
        response.set_cookie(
            self._cookie,
            self._sessions.open(role),
            max_age=LIFETIME,
            httponly=True,
            # With Strict, a link in a chat message or a ticket would lead to the sign-in page.
            samesite="Lax",
            secure=request.secure or is_public,
        )
        return response

    async def _log_out(self, visit: Visit) -> web.Response:
        self._sessions.close(visit.request.cookies.get(self._cookie, ""))
        response = redirect("/login")
        response.del_cookie(self._cookie)
        return response

    async def _session_of(self, request: web.Request) -> Session | None:
        if session := self._sessions.find(request.cookies.get(self._cookie, "")):
            return session
        role = await self._tokens.role_of(bearer_token(request), request.remote)
        return self._sessions.by_token[role] if role else None

    def _is_from_own_page(self, request: web.Request) -> bool:
        # A browser sends the first header only over TLS and to loopback.
        if site := request.headers.get("Sec-Fetch-Site"):
            return site == "same-origin"
        has_origin = "Origin" in request.headers
        return not has_origin or _origin_of(request) in {request.host, self._public_host} - {""}


async def _read_body(request: web.Request) -> str:
    return (await read_body(request, STALL_TIMEOUT)).decode(errors="surrogateescape")


def _field(body: str, name: str) -> str:
    return parse_qs(body, errors="surrogateescape").get(name, [""])[0]


def _origin_of(request: web.Request) -> str:
    return request.headers.get("Origin", "").partition("://")[2]


async def _nothing(visit: Visit) -> web.Response:
    return page("message", 403, title="Nothing was changed", text="This page takes no form.")


async def _no_such_page(visit: Visit) -> web.Response:
    return visit.message(Form("", ()), 404, "There is no such page")


async def _static(name: str, body: bytes, _request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=mimetypes.guess_type(name)[0], charset="utf-8")
