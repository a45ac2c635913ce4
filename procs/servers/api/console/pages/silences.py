"""Lists, adds and ends silences."""

from aiohttp import web

from pipeline.broker.connection import Broker
from pipeline.broker.health import history
from pipeline.broker.health.silences import Silence, Silences
from pipeline.questions.moments import positive_duration
from pipeline.questions.parameters import DESTINATION, TENANT, Parameter, choice, text
from procs.servers.api.console.visit import BY, Visit
from procs.servers.api.forms import Form

_FOR = Parameter("for", positive_duration, "a length of time, such as 2h", "")
_EVERYONE = choice("everyone", ("yes",), "")
_ID = Parameter("id", text, "a silence's id", "")


async def show(visit: Visit) -> web.Response:
    return await _page(visit, visit.form(TENANT, DESTINATION))


async def add(visit: Visit) -> web.Response:
    form = visit.form(TENANT, DESTINATION, _EVERYONE, required=(_FOR,))
    tenant = form.given.get("tenant")
    destination = form.given.get("destination")
    if "everyone" in form.given:
        if tenant or destination:
            form.errors["everyone"] = "goes with neither a tenant nor a destination"
    elif not (tenant or destination):
        form.errors.setdefault("tenant", "is missing; name one, or silence everyone")
    else:
        tenant = tenant or ""
    for name in ("tenant", "destination"):
        if form.given.get(name) == "*":
            form.errors[name] = "is one id, not a pattern"
    if form.errors:
        return await _page(visit, form)

    def change(broker: Broker) -> Silence:
        return _noted(
            broker, Silences(broker).add(tenant, destination, form.given["for"]), "silenced"
        )

    added = await visit.load.from_redis(change, changes=True)
    if added.value is None:
        return visit.failed(form, added.problem)
    notice = f"Silenced for {form.typed['for']}."
    if tenant is not None and await _is_unknown(visit, tenant, destination):
        notice += " But logmq has seen no attempt with those ids. Is one of them mistyped?"
    return visit.done(form, notice, "silence", **_fields(added.value))


async def end(visit: Visit) -> web.Response:
    form = visit.form(required=(_ID,))
    if form.errors:
        return visit.message(form, 400, "Nothing was changed")

    def change(broker: Broker) -> Silence | None:
        silence = Silences(broker).end(form.given["id"])
        return silence and _noted(broker, silence, "unsilenced")

    ended = await visit.load.from_redis(change, changes=True)
    if ended.problem:
        return visit.failed(form, ended.problem)
    if ended.value is None:
        return visit.message(form, 404, "Nothing was changed", "That silence has ended already.")
    return visit.done(form, "The silence has ended.", "end_silence", **_fields(ended.value))


async def _page(visit: Visit, form: Form) -> web.Response:
    silences = await visit.load.silences()
    return visit.page("silences", form, silences=silences)


async def _is_unknown(visit: Visit, tenant: str, destination: str | None) -> bool:
    found = await visit.load.from_destinations(lambda each: each.knows(tenant, destination))
    return found.value is False


def _noted(broker: Broker, silence: Silence, what: str) -> Silence:
    if silence.tenant_id is not None:
        history.note_change(broker, silence.tenant_id, silence.destination_id or "", what, BY)
    return silence


def _fields(silence: Silence) -> dict[str, object]:
    ids = {"tenant_id": silence.tenant_id, "destination_id": silence.destination_id}
    return {"id": silence.id, "until": silence.until, **ids}
