"""The explorer's pages. They are the offline pages, with links and a form."""

from collections import Counter
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from tkgrl.answering.looking_back import PAGE, history_of, what_followed
from tkgrl.answering.predictor import Predictor
from tkgrl.core.errors import UserError
from tkgrl.data.columns import (
    SUBJECT_RELATION,
)
from tkgrl.evidence.records import Query as Asked
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.outputs.page import render
from tkgrl.server import questions
from tkgrl.server.guard import PAGE_POLICY
from tkgrl.server.links import PageLinks, struck_facts
from tkgrl.server.served import Served

_SCRIPT = files("tkgrl.outputs").joinpath("templates/explorer.js").read_text(encoding="utf-8")
_EXAMPLES = 5


def page_reply(
    served: Served, route: str, asked: dict[str, Any], name: str, status: int = 200, **values: Any
) -> Response:
    """The template `name` under the explorer's form or, if it is to be saved, as the offline page."""
    predictor = served.runs.get(asked.get("run", "")) or served.predictor(None)
    values |= {"origin": predictor.origin, "cautions": predictor.dataset.cautions}
    if asked.pop("save", False) and status == 200:
        headers = {"Content-Disposition": f'attachment; filename="{route[1:] or "forecast"}.html"'}
        return HTMLResponse(render(name, **values), headers=headers)
    links = PageLinks(route, asked, predictor.dataset, list(served.runs))
    return HTMLResponse(render(name, links=links, policy=PAGE_POLICY, **values), status)


def explorer_routes(served: Served) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def page(
        lane: str, route: str, asked: Any, name: str, values: Callable[[], dict[str, Any]]
    ) -> Response:
        return await served.work(lane, lambda: page_reply(served, route, asked.given(), name, **values()))

    @router.get("/")
    async def forecast(asked: Annotated[questions.ForecastPage, Query()]) -> Response:
        first = served.predictor(asked.run)
        if asked.subject is None and asked.object is None:
            return await page("question", "/", asked, "start.html", lambda: {"examples": _examples(first)})

        def values() -> dict[str, Any]:
            struck, question = (
                struck_facts(asked.strike, first.dataset),
                asked.given("run", "beside", "strike", "save"),
            )
            names = dict.fromkeys(map(served.name, [asked.run, *filter(None, [asked.beside])]))
            forecasts = {}
            for name in names:
                forecasts[name] = _forecast(served.predictor(name, without=list(map(vars, struck))), question)
                question["time"] = str(forecasts[name].query.time)  # The run beside may end at another time.
            followed = None if asked.support else what_followed(first, next(iter(forecasts.values())).query)
            return {"forecasts": forecasts, "struck": struck, "followed": followed}

        return await page("what-if" if asked.strike else "question", "/", asked, "explored.html", values)

    @router.get("/history")
    async def history(asked: Annotated[questions.HistoryPage, Query()]) -> Response:
        def values() -> dict[str, Any]:
            found = history_of(served.predictor(asked.run), **asked.given("run", "save"))
            return {"history": found, "wanted": asked, "skipped": ((asked.page or 1) - 1) * PAGE}

        return await page("question", "/history", asked, "history.html", values)

    @router.get("/outlook")
    async def outlook(asked: Annotated[questions.OutlookPage, Query()]) -> Response:
        predictor = served.predictor(asked.run)
        if (
            asked.within is None and asked.top is None
        ):  # The form comes first, since the first answer is slow.
            return await page("question", "/outlook", asked, "start.html", lambda: {"examples": None})

        def values() -> dict[str, Any]:
            brief = predictor.brief(**asked.given("run", "save"))
            return {"outlook": brief.likeliest, "brief": brief, "result": brief.backtest}

        return await page("outlook", "/outlook", asked, "brief.html", values)

    @router.get("/static/explorer.js")
    async def script() -> Response:
        return Response(_SCRIPT, media_type="text/javascript")

    return router


def _forecast(predictor: Predictor, question: dict[str, Any]) -> Any:
    """With paths, if the model has them for such a question."""
    pair = "subject" in question and "object" in question
    if pair and "relation" in question:
        if "answer" in question:
            raise UserError("Leave out the object, or the answer that is asked about.")
        question = {key: own for key, own in question.items() if key != "object"} | {
            "answer": question["object"]
        }
        pair = False
    if predictor._explains_pairs if pair else isinstance(predictor._model_at(0), GivesPaths):
        return predictor.explain(**question)
    question = {key: own for key, own in question.items() if key not in ("paths", "facts")}
    return predictor.predict(top=question.pop("top", 5), **question)


def _examples(predictor: Predictor) -> list[Asked]:
    """Questions about the latest events, to start from."""
    data = predictor.dataset
    facts = predictor._known.history.until(data.forecast_step).facts()[-1000:, SUBJECT_RELATION].tolist()
    latest = [own for own, _ in Counter(map(tuple, facts)).most_common(_EXAMPLES)]
    return [Asked(data.entities[subject], data.relations[relation], None, "") for subject, relation in latest]
