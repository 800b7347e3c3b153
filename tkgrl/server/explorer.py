"""The explorer's routes. Its screens are the offline pages, with a form and with links."""

from functools import partial
from importlib.resources import files
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from tkgrl.forecasts.looking_back import PAGE, history_of
from tkgrl.server import questions
from tkgrl.server.checks import check_fields
from tkgrl.server.pages import Content, Screen
from tkgrl.server.screens.docs import docs_screen
from tkgrl.server.screens.forecast import forecast_screen, typed_fact
from tkgrl.server.screens.learned import learned_screen
from tkgrl.server.screens.outlook import outlook_screen
from tkgrl.server.screens.start import start_screen
from tkgrl.server.served import Served

_SCRIPT = files("tkgrl.reports").joinpath("templates/explorer.js").read_text(encoding="utf-8")


def explorer_routes(served: Served) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def checked(request: Request, asked: questions.Page, usual_paths: int = 0) -> Screen:
        """A slip in a field is told of beside it, and at once, however long the answer would have to wait."""
        check = partial(check_fields, served.predictor(asked.run).dataset, asked.given(), usual_paths)
        await served.lanes.start("checks", request, check).result()
        return Screen(served, request)

    @router.get("/")
    async def forecast(request: Request, asked: Annotated[questions.ForecastPage, Query()]) -> Response:
        screen, predictor = await checked(request, asked, questions.USUAL_PATHS), served.predictor(asked.run)
        if asked.subject is None and asked.object is None and asked.relation is None:
            return await screen.reply("question", partial(start_screen, predictor), asked.save)
        if fact := typed_fact(predictor.dataset, asked):
            typed = {key: None for key in screen.links.asked if key.startswith("suppose_")}
            supposed = [*screen.links.asked.get("suppose", []), questions.link_text(fact)]
            return RedirectResponse(screen.links.here(**typed, suppose=supposed), 303)
        content = partial(forecast_screen, served, asked)
        return await screen.reply(
            "what-if" if asked.strike or asked.suppose else "question", content, asked.save
        )

    @router.get("/history")
    async def history(request: Request, asked: Annotated[questions.HistoryPage, Query()]) -> Response:
        screen, predictor = await checked(request, asked), served.predictor(asked.run)

        def content() -> Content:
            return "history.html", {
                "history": history_of(predictor, **asked.given(*questions.Page.model_fields)),
                "wanted": asked,
                "skipped": ((asked.page or 1) - 1) * PAGE,
                "cautions": predictor.dataset.cautions,
                "terms": screen.links.terms,
            }

        return await screen.reply("question", content, asked.save)

    @router.get("/outlook")
    async def outlook(request: Request, asked: Annotated[questions.OutlookPage, Query()]) -> Response:
        screen = await checked(request, asked)
        return await screen.reply(
            "outlook", partial(outlook_screen, served.predictor(asked.run), asked), asked.save
        )

    @router.get("/learned")
    async def learned(request: Request, asked: Annotated[questions.LearnedPage, Query()]) -> Response:
        screen = await checked(request, asked)
        return await screen.reply(
            "learned", partial(learned_screen, served.predictor(asked.run), asked), asked.save
        )

    @router.get("/docs")
    async def docs(request: Request, asked: Annotated[questions.Page, Query()]) -> Response:
        content = partial(
            docs_screen, request.app.openapi(), served.name(asked.run), served.predictor(asked.run)
        )
        return await Screen(served, request).reply("question", content)

    @router.get("/static/explorer.js")
    async def script() -> Response:
        return Response(_SCRIPT, media_type="text/javascript")

    return router
