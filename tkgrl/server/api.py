"""The routes under /api. Those of a command return its JSON."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from tkgrl._utils.errors import UserError
from tkgrl.evaluation.report import data_cautions
from tkgrl.forecasts.evidence import plain_data
from tkgrl.forecasts.looking_back import history_of
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.server import questions
from tkgrl.server.served import Served

_COMPLETIONS = 12
_FOR_WHEN = ("subject", "relation", "object", "time", "within")


def json_reply(data: Any, status: int = 200) -> Response:
    return Response(json.dumps(data, allow_nan=False), status, media_type="application/json")


def api_routes(served: Served) -> APIRouter:
    router = APIRouter(prefix="/api")

    async def reply(lane: str, answer: Callable[[], Any]) -> Response:
        return await served.work(lane, lambda: json_reply(answer()))

    async def forecast(verb: str, parameters: dict[str, Any]) -> Response:
        run, suppose, without, when = (
            parameters.pop(key, None) for key in ("run", "suppose", "without", "when")
        )
        if when:
            if suppose or without or parameters.keys() - {*_FOR_WHEN, "top"}:
                raise UserError(f"when takes only {', '.join(_FOR_WHEN)}.")
            verb = "when"
            parameters = {key: parameters.get(key) for key in _FOR_WHEN}
        elif "within" in parameters:
            raise UserError("within is for when=true. Add that, or leave it out.")
        lane = "outlook" if when else "what-if" if suppose or without else "question"
        return await reply(
            lane, lambda: getattr(served.predictor(run, suppose, without), verb)(**parameters).to_dict()
        )

    @router.get("/explain")
    async def explain(request: Annotated[questions.Explain, Query()]) -> Response:
        """The likeliest answers with their paths, as `tkgrl explain --json` prints them."""
        return await forecast("explain", request.given())

    @router.post("/explain")
    async def explain_with_lists(
        request: Annotated[questions.Explain, Query()], body: questions.ExplainBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("explain", questions.ExplainBody(**request.given() | body.given()).given())

    @router.get("/predict")
    async def predict(request: Annotated[questions.Predict, Query()]) -> Response:
        """The likeliest answers, as `tkgrl predict --json` prints them."""
        return await forecast("predict", request.given())

    @router.post("/predict")
    async def predict_with_lists(
        request: Annotated[questions.Predict, Query()], body: questions.PredictBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("predict", request.given() | body.given())

    @router.get("/outlook")
    async def outlook(request: Annotated[questions.OutlookRequest, Query()]) -> Response:
        """The likeliest events of a window, as `tkgrl outlook --json` prints them. The first is slow."""
        predictor = served.predictor(request.run)
        return await reply("outlook", lambda: predictor.outlook(**request.given("run")).to_dict())

    @router.get("/history")
    async def history(request: Annotated[questions.HistoryRequest, Query()]) -> Response:
        """An entity's facts, latest first, and its commonest relations and partners."""
        predictor = served.predictor(request.run)
        cautions = data_cautions(predictor.dataset)
        return await reply(
            "question", lambda: plain_data(history_of(predictor, **request.given("run"))) | cautions
        )

    @router.get("/names")
    async def names(request: Annotated[questions.NamesRequest, Query()]) -> Response:
        """Names that complete some text."""
        data = served.predictor(request.run).dataset
        known = data.entities if request.kind == "entity" else data.relations
        return await reply("question", lambda: known.completions(request.text, _COMPLETIONS))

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
