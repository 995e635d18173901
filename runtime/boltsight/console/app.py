"""The pages, and the JSON API under them."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from boltsight.console import (
    alarm_routes,
    naming_routes,
    reference_routes,
    report_routes,
    session_routes,
    vehicle_routes,
)
from boltsight.console.guard import Guard
from boltsight.console.requests import Answer
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.history.alarms import Changed, Unknown

_STATIC = Path(__file__).with_name("static")
_REFUSALS = {
    400: "It cannot be done, or the history cannot be read.",
    401: "The console has users, and the login is lacking or wrong.",
    403: "A page of another origin has sent it.",
    404: "There is no such thing.",
    409: "Its subject is no longer as it was shown.",
    413: "The body is too large.",
    415: "The body is not JSON.",
    421: "The Host is not one of the console's names.",
    422: "A value is of the wrong type, or out of range.",
    503: "A file cannot be read or written.",
}
_ONLY_OF_A_POST = ("403", "409", "413", "415")
_REFUSAL = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
_REFUSAL_SCHEMA = {
    "type": "object",
    "properties": {"detail": {"type": "string", "description": "The cause, in words."}},
    "required": ["detail"],
}


def make_app(depot: Depot) -> ASGIApp:
    # FastAPI's own pages about the API load their scripts from elsewhere.
    app = FastAPI(
        title="boltsight",
        version=version("boltsight"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        responses={status: {"description": text, "content": _REFUSAL} for status, text in _REFUSALS.items()},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    app.state.depot = depot
    for routes in (alarm_routes, vehicle_routes, naming_routes, reference_routes, report_routes, session_routes):
        app.include_router(routes.router, prefix="/api")
    for kind in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    describe = app.openapi
    app.openapi = lambda: _completed(describe(), has_login=bool(depot.config.console.users))  # type: ignore[method-assign]
    # The pages' own files hold no data, and the form for signing in is among them.
    public = {"/", "/api/session", "/api/session/end", *(f"/{path.name}" for path in _STATIC.iterdir())}
    return Guard(app, depot.config.console, depot.folder, public)


def _completed(description: dict[str, Any], *, has_login: bool) -> dict[str, Any]:
    """With what the guard does, which the routes know nothing of."""
    description["components"]["schemas"]["Refusal"] = _REFUSAL_SCHEMA
    description["components"]["securitySchemes"] = {"login": {"type": "http", "scheme": "basic"}}
    description["security"] = [{"login": []}] if has_login else [{"login": []}, {}]
    for operations in description["paths"].values():
        for status in _ONLY_OF_A_POST if "get" in operations else ():
            operations["get"]["responses"].pop(status, None)
    # Some generators cannot read a choice of a number or a constant, as a turn's limit is.
    for schema in description["components"]["schemas"].values():
        for choice in (each for field in schema.get("properties", {}).values() for each in field.get("anyOf", ())):
            if "const" in choice:
                choice["enum"] = [choice.pop("const")]
    return description


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return Answer({"detail": "; ".join(faults)}, 422)
    if isinstance(error, OSError):
        return Answer({"detail": f"{error.filename}: {error.strerror}"}, 503)
    return Answer(
        {"detail": str(error)}, 404 if isinstance(error, Unknown) else 409 if isinstance(error, Changed) else 400
    )
