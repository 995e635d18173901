"""The pages, and the JSON API under them."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp

from boltsight.console import alarm_routes, reference_routes, vehicle_routes
from boltsight.console.guard import Guard
from boltsight.console.requests import Answer
from boltsight.console.site import Depot
from boltsight.errors import InputError
from boltsight.history.alarms import Changed, Unknown


def make_app(depot: Depot) -> ASGIApp:
    # FastAPI's own pages about the API load their scripts from elsewhere.
    app = FastAPI(
        title="boltsight",
        version=version("boltsight"),
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.depot = depot
    for routes in (alarm_routes, vehicle_routes, reference_routes):
        app.include_router(routes.router, prefix="/api")
    for kind in (InputError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return Guard(app, depot.config.console)


def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return Answer({"detail": "; ".join(faults)}, 422)
    if isinstance(error, OSError):
        return Answer({"detail": f"{error.filename}: {error.strerror}"}, 503)
    return Answer(
        {"detail": str(error)}, 404 if isinstance(error, Unknown) else 409 if isinstance(error, Changed) else 400
    )
