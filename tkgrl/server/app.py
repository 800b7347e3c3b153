"""The application: its routes, and how it refuses."""

from collections.abc import Collection

from fastapi import FastAPI, Request, Response

import tkgrl
from tkgrl.server.api import api_routes, json_reply
from tkgrl.server.explorer import explorer_routes
from tkgrl.server.guard import Guard
from tkgrl.server.pages import SCREENS, Screen
from tkgrl.server.refusals import REFUSALS, as_refused
from tkgrl.server.served import Served


def create_app(served: Served, hosts: Collection[str] = (), token: str | None = None) -> FastAPI:
    """It answers under loopback's names and `hosts`, and only with the `token` if there is one."""
    # FastAPI's own documentation loads scripts from the network, and its redirects lose a path prefix.
    app = FastAPI(
        title="tkgrl", version=tkgrl.__version__, docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.include_router(api_routes(served))
    app.include_router(explorer_routes(served))
    app.add_middleware(Guard, hosts=hosts, token=token, lanes=served.lanes)

    async def refuse(request: Request, error: Exception) -> Response:
        refused = as_refused(error)
        if request.url.path in SCREENS:
            return Screen(served, request).refusal(refused)
        return json_reply(refused.body.model_dump(), refused.status)

    for kind in REFUSALS:
        app.add_exception_handler(kind, refuse)
    return app
