"""The explorer's pages. They are the offline pages, with a form and with links that hold a whole view."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse

from tkgrl._utils.errors import UserError
from tkgrl.data.columns import (
    SUBJECT_RELATION,
)
from tkgrl.data.dataset import Dataset
from tkgrl.data.vocabulary import SIDES
from tkgrl.forecasts.evidence import Fact
from tkgrl.forecasts.evidence import Query as Asked
from tkgrl.forecasts.looking_back import PAGE, history_of, what_followed
from tkgrl.forecasts.predictor import Predictor
from tkgrl.forecasts.what_if import named_fact
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.reports.page import render
from tkgrl.server import questions
from tkgrl.server.guard import PAGE_POLICY
from tkgrl.server.served import Served

_CARRIED = ("run", "time")  # From any view to the next.

_SCRIPT = files("tkgrl.reports").joinpath("templates/explorer.js").read_text(encoding="utf-8")
_EXAMPLES = 5


@dataclass(frozen=True)
class PageLinks:
    """From the view at `route` with the parameters `asked`, which shows `data`. `runs` are all on offer."""

    route: str
    asked: dict[str, Any]
    data: Dataset
    runs: list[str]

    def here(self, **changes: Any) -> str:
        return _url(self.route, self.asked | changes)

    def to(self, route: str, **parameters: Any) -> str:
        return _url(route, {key: self.asked.get(key) for key in _CARRIED} | parameters)

    def entity(self, name: str, side: str | None) -> str | None:
        if (id_ := self._id(name, side)) is None:
            return None
        return self.to(
            "/history", entity=self.data.entities[id_], side=side if self.data.entities.sides else None
        )

    def fact(self, fact: Fact) -> str:
        subject, object_ = (self._plain(getattr(fact, side), side) for side in SIDES)
        side = "subject" if self.data.entities.sides else None
        return self.to("/history", entity=subject, side=side, other=object_)

    def strike(self, fact: Fact) -> str | None:
        """This forecast again, without `fact`."""
        if self.route != "/" or fact.time is None:
            return None
        data = self.data
        subject, object_ = (self._id(getattr(fact, side), side) for side in SIDES)
        try:
            code = f"{subject}-{data.relations.find(fact.relation)}-{object_}-{data.timeline.step(fact.time)}"
        except UserError:  # It is a fact of the run beside, and that has other data.
            return None
        return None if None in (subject, object_) else self.here(strike=[*self.asked.get("strike", []), code])

    def restore(self, number: int) -> str:
        return self.here(strike=[fact for place, fact in enumerate(self.asked["strike"]) if place != number])

    def _plain(self, name: str, side: str | None) -> str:
        """In two-sided evidence, a name that is on both sides has its side after it."""
        if self.data.entities.sides and self.data.entities.ids_of([name], [side or ""]) == [None]:
            return name.removesuffix(f" ({side})")
        return name

    def _id(self, name: str, side: str | None) -> int | None:
        entities = self.data.entities
        return entities.ids_of([self._plain(name, side)], [side or ""] if entities.sides else None)[0]


def struck_facts(codes: list[str], data: Dataset) -> list[Fact]:
    """Those that `PageLinks.strike` wrote."""
    ids = data.checked_facts([list(map(int, code.split("-"))) for code in codes], "strike")
    return [named_fact(data, fact) for fact in ids]


def _url(route: str, parameters: dict[str, Any]) -> str:
    query = urlencode(
        {key: value for key, value in parameters.items() if value is not None}, doseq=True, errors="replace"
    )
    return f"{route}?{query}" if query else route


def page_reply(
    served: Served, route: str, parameters: dict[str, Any], name: str, status: int = 200, **values: Any
) -> Response:
    """The template `name` under the explorer's form or, if it is to be saved, as the offline page."""
    predictor = served.runs.get(parameters.get("run", "")) or served.predictor(None)
    values |= {"origin": predictor.origin, "cautions": predictor.dataset.cautions}
    if parameters.pop("save", False) and status == 200:
        headers = {"Content-Disposition": f'attachment; filename="{route[1:] or "forecast"}.html"'}
        return HTMLResponse(render(name, **values), headers=headers)
    links = PageLinks(route, parameters, predictor.dataset, list(served.runs))
    return HTMLResponse(render(name, links=links, policy=PAGE_POLICY, **values), status)


def explorer_routes(served: Served) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    async def page(
        lane: str, route: str, request: Any, name: str, values: Callable[[], dict[str, Any]]
    ) -> Response:
        return await served.work(lane, lambda: page_reply(served, route, request.given(), name, **values()))

    @router.get("/")
    async def forecast(request: Annotated[questions.ForecastPage, Query()]) -> Response:
        first = served.predictor(request.run)
        if request.subject is None and request.object is None:
            return await page("question", "/", request, "start.html", lambda: {"examples": _examples(first)})

        def values() -> dict[str, Any]:
            struck = struck_facts(request.strike, first.dataset)
            question = request.given("run", "beside", "strike", "save")
            names = dict.fromkeys(map(served.name, [request.run, *filter(None, [request.beside])]))
            forecasts = {}
            for name in names:
                forecasts[name] = _forecast(served.predictor(name, without=list(map(vars, struck))), question)
                question["time"] = str(forecasts[name].query.time)  # The run beside may end at another time.
            followed = None if request.support else what_followed(first, next(iter(forecasts.values())).query)
            return {"forecasts": forecasts, "struck": struck, "followed": followed}

        return await page("what-if" if request.strike else "question", "/", request, "explored.html", values)

    @router.get("/history")
    async def history(request: Annotated[questions.HistoryPage, Query()]) -> Response:
        def values() -> dict[str, Any]:
            entity_history = history_of(served.predictor(request.run), **request.given("run", "save"))
            return {"history": entity_history, "wanted": request, "skipped": ((request.page or 1) - 1) * PAGE}

        return await page("question", "/history", request, "history.html", values)

    @router.get("/outlook")
    async def outlook(request: Annotated[questions.OutlookPage, Query()]) -> Response:
        predictor = served.predictor(request.run)
        if (
            request.within is None and request.top is None
        ):  # The form comes first, since the first answer is slow.
            return await page("question", "/outlook", request, "start.html", lambda: {"examples": None})

        def values() -> dict[str, Any]:
            brief = predictor.brief(**request.given("run", "save"))
            return {"outlook": brief.likeliest, "brief": brief, "totals": brief.totals}

        return await page("outlook", "/outlook", request, "brief.html", values)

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
        question = {key: value for key, value in question.items() if key != "object"} | {
            "answer": question["object"]
        }
        pair = False
    if predictor._explains_pairs if pair else isinstance(predictor._model_at(0), GivesPaths):
        return predictor.explain(**question)
    question = {key: value for key, value in question.items() if key not in ("paths", "facts")}
    return predictor.predict(top=question.pop("top", 5), **question)


def _examples(predictor: Predictor) -> list[Asked]:
    """Questions about the latest events, to start from."""
    data = predictor.dataset
    facts = predictor._known.history.until(data.forecast_step).facts()[-1000:, SUBJECT_RELATION].tolist()
    latest = [pair for pair, _ in Counter(map(tuple, facts)).most_common(_EXAMPLES)]
    return [Asked(data.entities[subject], data.relations[relation], None, "") for subject, relation in latest]
