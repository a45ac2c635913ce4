"""Describes the API in OpenAPI 3.1, from the routes' own parameters and row types."""

from typing import Any

import msgspec

from pipeline import __version__
from pipeline.broker.health.destinations import Destination
from pipeline.broker.health.history import HistoryRow, RaisedAlert
from pipeline.broker.health.silences import Silence
from pipeline.questions.answers import STAT_COUNTS, STAT_KEYS
from procs.servers.api.routes import LISTINGS, QUERY_SECONDS, Listing, Switch

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_WHOLE_NUMBER = {"type": "integer", "minimum": 0}
_ERRORS = {
    400: "An unknown, repeated or bad parameter, which `error` names.",
    401: "The token is missing or wrong.",
    403: "The token is api.read_token, which can change nothing.",
    404: "There is no such destination.",
    429: "Too many wrong tokens have come from this address.",
    503: "Redis or the store is unavailable, the API is busy, or the query takes over "
    f"{QUERY_SECONDS:g} s.",
}


def _object(required: Schema, optional: Schema | None = None) -> Schema:
    return {"type": "object", "properties": required | (optional or {}), "required": [*required]}


def _of_struct(kind: type) -> Schema:
    schema: Schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return schema


_AS_PUBLISHED = {"type": "object", "description": "As it was published."}
_ROWS = {
    "attempts": {
        "anyOf": [
            _object(
                {
                    "event": _AS_PUBLISHED,
                    "attempt": _AS_PUBLISHED,
                    "time": _TEXT | {"format": "date-time"},
                }
            ),
            _object({"count": _WHOLE_NUMBER}),
        ]
    },
    "alerts": _of_struct(RaisedAlert),
    "history": _of_struct(HistoryRow),
    "silences": _of_struct(Silence),
    "destinations": _of_struct(Destination),
    "stats": _object(
        dict(
            zip(
                STAT_COUNTS,
                (_WHOLE_NUMBER, _WHOLE_NUMBER, {"type": "number", "minimum": 0, "maximum": 100}),
                strict=True,
            )
        ),
        {name: _TEXT for names in STAT_KEYS.values() for name in names},
    ),
}


def describe() -> Schema:
    paths = {f"/v1/{listing.name}": {"get": _listing(listing)} for listing in LISTINGS}
    paths["/v1/destinations/enable"] = {
        "post": _set_enabled("enable", "Enable a destination, and clear its failures up to now.")
    }
    paths["/v1/destinations/disable"] = {
        "post": _set_enabled("disable", "Disable a destination. No event is sent.")
    }
    status = {"200": _response("The fields of `logmq status --json`.", {"type": "object"})}
    paths["/v1/status"] = {
        "get": {"operationId": "status", "responses": status | _errors(400, 401, 429, 503)}
    }
    itself = {"200": _response("This description.", {"type": "object"})}
    paths["/v1/openapi.json"] = {
        "get": {"operationId": "describe", "responses": itself | _errors(400, 401, 429)}
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "logmq", "version": __version__},
        "security": [{"token": []}],
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "paths": paths,
    }


def _listing(listing: Listing) -> Schema:
    page = _object(
        {
            "data": {"type": "array", "items": _ROWS[listing.name]},
            "next": {"type": ["string", "null"]},
        }
    )
    return {
        "operationId": f"list_{listing.name}",
        "summary": listing.summary,
        "parameters": [
            {
                "name": p.name,
                "in": "query",
                "description": p.help,
                "required": p in listing.required,
                "schema": p.schema,
            }
            for p in listing.parameters
        ],
        "responses": {"200": _response("A page.", page)} | _errors(400, 401, 429, 503),
    }


def _set_enabled(verb: str, summary: str) -> Schema:
    return {
        "operationId": f"{verb}_destination",
        "summary": summary,
        "requestBody": {"required": True} | _content(_of_struct(Switch)),
        "responses": {"204": {"description": "Done."}} | _errors(400, 401, 403, 404, 429, 503),
    }


def _errors(*statuses: int) -> Schema:
    return {str(s): _response(_ERRORS[s], _object({"error": _TEXT})) for s in statuses}


def _response(description: str, schema: Schema) -> Schema:
    return {"description": description} | _content(schema)


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
