"""The routes under /api. Those of a command return its JSON."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from tkgrl.evaluation.report import data_cautions
from tkgrl.forecasts.evidence import plain_data
from tkgrl.forecasts.looking_back import history_of
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.server import questions
from tkgrl.server.checks import check_columns, check_fields
from tkgrl.server.lanes import Lane
from tkgrl.server.refusals import Refusal, Refused, blaming
from tkgrl.server.served import Served

_COMPLETIONS = 12
_FOR_WHEN = ("subject", "relation", "object", "time", "within")
_FOR_TOTALS = ("within", "by", "sum", "time", "top", "since")


def json_reply(data: Any, status: int = 200) -> Response:
    return Response(json.dumps(data, allow_nan=False), status, media_type="application/json")


def _only(allowed: tuple[str, ...], asked: dict[str, Any], what: str) -> None:
    for field in (field for field in asked if field not in allowed):
        raise Refused(f"{field} is not for {what}, which takes only {', '.join(allowed)}.", field)


def api_routes(served: Served) -> APIRouter:
    router = APIRouter(prefix="/api", responses={"4XX": {"model": Refusal, "description": "A refusal"}})

    async def reply(lane: Lane, request: Request, answer: Callable[[], Any]) -> Response:
        return await served.lanes.start(lane, request, lambda: json_reply(answer())).result()

    async def forecast(verb: str, request: Request, asked: dict[str, Any]) -> Response:
        run = asked.pop("run", None)
        if asked.pop("when", False):
            verb, asked = (
                "when",
                dict.fromkeys(_FOR_WHEN) | {key: asked[key] for key in asked.keys() - {"top"}},
            )
            _only(_FOR_WHEN, asked, "a forecast of the date")
        elif "within" in asked:
            raise Refused("within is for when=true. Add that, or leave it out.", "within")

        def answer() -> dict[str, Any]:
            given = {key: value for key, value in asked.items() if value is not None}
            check_fields(served.predictor(run).dataset, given, questions.USUAL_PATHS * (verb == "explain"))
            suppose, without = asked.pop("suppose", None), asked.pop("without", None)
            with blaming("without" if without else "suppose"):
                predictor = served.predictor(run, suppose, without)
            return getattr(predictor, verb)(**asked).to_dict()

        is_what_if = asked.get("suppose") or asked.get("without")
        return await reply(
            "outlook" if verb == "when" else "what-if" if is_what_if else "question", request, answer
        )

    @router.get("/explain")
    async def explain(request: Request, asked: Annotated[questions.Explain, Query()]) -> Response:
        """The likeliest answers with their paths, as `tkgrl explain --json` prints them."""
        return await forecast("explain", request, asked.given())

    @router.post("/explain")
    async def explain_with_lists(
        request: Request, asked: Annotated[questions.Explain, Query()], body: questions.ExplainBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("explain", request, asked.given() | body.given())

    @router.get("/predict")
    async def predict(request: Request, asked: Annotated[questions.Predict, Query()]) -> Response:
        """The likeliest answers, as `tkgrl predict --json` prints them."""
        return await forecast("predict", request, asked.given())

    @router.post("/predict")
    async def predict_with_lists(
        request: Request, asked: Annotated[questions.Predict, Query()], body: questions.PredictBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("predict", request, asked.given() | body.given())

    @router.get("/outlook")
    async def outlook(request: Request, asked: Annotated[questions.OutlookQuestion, Query()]) -> Response:
        """The likeliest events of a window, or its totals, as `tkgrl outlook --json` prints them."""
        predictor, question = served.predictor(asked.run), asked.given("run")

        def answer() -> dict[str, Any]:
            check_fields(predictor.dataset, question)
            if asked.by is None and asked.sum is None:
                return predictor.outlook(**question).to_dict()
            _only(_FOR_TOTALS, question, "a total")
            check_columns(predictor, asked.by, asked.sum)
            return predictor.totals(**question).to_dict()

        return await reply("outlook", request, answer)

    @router.get("/history")
    async def history(request: Request, asked: Annotated[questions.HistoryRequest, Query()]) -> Response:
        """An entity's facts, latest first, and its commonest relations and partners."""
        predictor = served.predictor(asked.run)

        def answer() -> dict[str, Any]:
            check_fields(predictor.dataset, asked.given())
            return plain_data(history_of(predictor, **asked.given("run"))) | data_cautions(predictor.dataset)

        return await reply("question", request, answer)

    @router.get("/names")
    async def names(request: Request, asked: Annotated[questions.NamesRequest, Query()]) -> Response:
        """Names that complete some text."""
        data = served.predictor(asked.run).dataset
        known = data.entities if asked.kind == "entity" else data.relations
        return await reply("names", request, lambda: known.completions(asked.text, _COMPLETIONS))

    @router.get("/runs")
    async def runs() -> Response:
        """The runs that are served."""
        return json_reply(
            [
                {
                    "run": name,
                    "agent": predictor.agent,
                    "dataset": predictor.dataset.name,
                    "until": predictor.dataset.timeline.label(predictor.dataset.forecast_step - 1),
                    "explains": isinstance(predictor._model_at(0), GivesPaths),
                    **data_cautions(predictor.dataset),
                }
                for name, predictor in served.runs.items()
            ]
        )

    return router
