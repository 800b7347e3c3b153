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

    async def forecast(verb: str, asked: dict[str, Any]) -> Response:
        run, suppose, without, when = (asked.pop(key, None) for key in ("run", "suppose", "without", "when"))
        if when:
            if suppose or without or asked.keys() - {*_FOR_WHEN, "top"}:
                raise UserError(f"when takes only {', '.join(_FOR_WHEN)}.")
            verb, asked = "when", {key: asked.get(key) for key in _FOR_WHEN}
        elif "within" in asked:
            raise UserError("within is for when=true. Add that, or leave it out.")
        lane = "outlook" if when else "what-if" if suppose or without else "question"
        return await reply(
            lane, lambda: getattr(served.predictor(run, suppose, without), verb)(**asked).to_dict()
        )

    @router.get("/explain")
    async def explain(asked: Annotated[questions.Explain, Query()]) -> Response:
        """The likeliest answers with their paths, as `tkgrl explain --json` prints them."""
        return await forecast("explain", asked.given())

    @router.post("/explain")
    async def explain_with_lists(
        asked: Annotated[questions.Explain, Query()], body: questions.ExplainBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("explain", questions.ExplainBody(**asked.given() | body.given()).given())

    @router.get("/predict")
    async def predict(asked: Annotated[questions.Predict, Query()]) -> Response:
        """The likeliest answers, as `tkgrl predict --json` prints them."""
        return await forecast("predict", asked.given())

    @router.post("/predict")
    async def predict_with_lists(
        asked: Annotated[questions.Predict, Query()], body: questions.PredictBody
    ) -> Response:
        """The same, with lists of names or facts in a JSON body. That may hold the other parameters too."""
        return await forecast("predict", asked.given() | body.given())

    @router.get("/outlook")
    async def outlook(asked: Annotated[questions.OutlookRequest, Query()]) -> Response:
        """The likeliest events of a window, as `tkgrl outlook --json` prints them. The first is slow."""
        predictor = served.predictor(asked.run)
        return await reply("outlook", lambda: predictor.outlook(**asked.given("run")).to_dict())

    @router.get("/history")
    async def history(asked: Annotated[questions.HistoryRequest, Query()]) -> Response:
        """An entity's facts, latest first, and its commonest relations and partners."""
        predictor = served.predictor(asked.run)
        cautions = data_cautions(predictor.dataset)
        return await reply(
            "question", lambda: plain_data(history_of(predictor, **asked.given("run"))) | cautions
        )

    @router.get("/names")
    async def names(asked: Annotated[questions.NamesRequest, Query()]) -> Response:
        """Names that complete some text."""
        data = served.predictor(asked.run).dataset
        known = data.entities if asked.kind == "entity" else data.relations
        return await reply("question", lambda: known.completions(asked.text, _COMPLETIONS))

    @router.get("/runs")
    async def runs() -> Response:
        """The runs that are served."""
        return json_reply(
            [
                {
                    "run": name,
                    "agent": own.agent,
                    "dataset": own.dataset.name,
                    "until": own.dataset.timeline.label(own.dataset.forecast_step - 1),
                    "explains": isinstance(own._model_at(0), GivesPaths),
                    **data_cautions(own.dataset),
                }
                for name, own in served.runs.items()
            ]
        )

    return router
