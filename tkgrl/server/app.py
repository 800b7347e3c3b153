"""The application: its routes, its documentation, and how it refuses."""

from collections.abc import Collection, Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

import tkgrl
from tkgrl._utils.errors import UserError
from tkgrl.forecasts.predictor import Predictor
from tkgrl.server.api import api_routes, json_reply
from tkgrl.server.explorer import explorer_routes, page_reply
from tkgrl.server.guard import Guard
from tkgrl.server.served import Served

_FAULTS_SHOWN = 3


def create_app(
    runs: Mapping[str, Predictor], hosts: Collection[str] = (), open_to_others: bool = False
) -> FastAPI:
    """Serves `runs` by name, under loopback's names and `hosts`."""
    # FastAPI's own pages of documentation load scripts from the network.
    app = FastAPI(title="tkgrl", version=tkgrl.__version__, docs_url=None, redoc_url=None)
    served = Served(runs)
    app.include_router(api_routes(served))
    app.include_router(explorer_routes(served))
    app.add_middleware(Guard, hosts=hosts, open_to_others=open_to_others)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return page_reply(served, "/docs", {}, "docs.html", schema=app.openapi())

    async def refuse(request: Request, error: Exception) -> Response:
        status, message = _refusal(error)
        if (route := request.url.path) not in ("/", "/history", "/outlook"):
            return json_reply({"error": message}, status)
        return page_reply(served, route, dict(request.query_params), "refused.html", status, message=message)

    for kind in (UserError, HTTPException, RequestValidationError, ValidationError):
        app.add_exception_handler(kind, refuse)
    return app


def _refusal(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError | ValidationError):
        faults = (
            ": ".join(
                [*(str(part)[:80] for part in fault["loc"][1:3]), fault["msg"].removeprefix("Value error, ")]
            )
            for fault in error.errors()[:_FAULTS_SHOWN]
        )
        return 422, "; ".join(faults) + "."
    return 400, str(error)
