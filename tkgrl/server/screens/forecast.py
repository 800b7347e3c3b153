"""The screen of one question: its forecast by one run or two, after any what-if, and what then happened."""

from typing import Any, NamedTuple

from tkgrl.data.dataset import Dataset
from tkgrl.forecasts.evidence import Answer
from tkgrl.forecasts.forecast import Forecast
from tkgrl.forecasts.looking_back import what_followed
from tkgrl.forecasts.predictor import Predictor
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.server import questions
from tkgrl.server.checks import check_fact, check_fields
from tkgrl.server.pages import Content
from tkgrl.server.refusals import Refused, blaming
from tkgrl.server.served import Served

_ANSWERS = 5


class Compared(NamedTuple):
    """One name as an answer of each run, with its rank. None where a run's data lacks the name."""

    name: str
    answers: list[Answer | None]


def forecast_screen(served: Served, asked: questions.ForecastPage) -> Content:
    first, given = served.predictor(asked.run), asked.given()
    question = _question(first.dataset, given)
    suppose, strike = (
        [{"relation": first.dataset.only_relation} | fact for fact in given.get(key, [])]
        for key in ("suppose", "strike")
    )
    with blaming("strike" if strike else "suppose"):
        predictors = {served.name(asked.run): served.predictor(asked.run, suppose, strike)}
    forecasts = {name: _forecast(predictor, question) for name, predictor in predictors.items()}
    query = forecasts[served.name(asked.run)].query
    question["time"] = str(query.time)  # The run beside may end at another time.
    if asked.beside and (name := served.name(asked.beside, "beside")) not in forecasts:
        with blaming("beside"):
            check_fields(served.runs[name].dataset, question)
            predictors[name] = served.predictor(name, suppose, strike)
            forecasts[name] = _forecast(predictors[name], question)
    return "explored.html", {
        "forecasts": forecasts,
        "compared": _compared(predictors, forecasts, question) if len(forecasts) > 1 else None,
        "changes": {"suppose": suppose, "strike": strike},
        "followed": None if asked.support else what_followed(first, query),
    }


def typed_fact(data: Dataset, asked: questions.ForecastPage) -> dict[str, Any] | None:
    """The one that the form adds to those supposed, as the data spells it. By default it is the latest."""
    typed = {
        key.removeprefix("suppose_"): own for key, own in asked.given().items() if key.startswith("suppose_")
    }
    if not typed:
        return None
    step = data.forecast_step if asked.time is None else data.timeline.step(asked.time)
    fact: dict[str, Any] = {
        "relation": data.only_relation,
        "time": data.timeline.label(max(step - 1, 0)),
        **typed,
    }
    check_fact(data, fact, "suppose_")
    return {
        **{side: data.entities[data.entities.find(fact[side], side)] for side in ("subject", "object")},
        "relation": data.relations[data.relations.find(fact["relation"])],
        "time": data.timeline.label(data.timeline.step(fact["time"])),
    }


def _question(data: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `explain`. With all three parts of an event, the object is the answer to look at."""
    question = {key: given[key] for key in given.keys() & questions.Explain.model_fields.keys() - {"run"}}
    ends = {"subject", "object"} & question.keys()
    if data.only_relation is not None and "support" not in question:
        question.setdefault("relation", data.only_relation)
    if not ends:
        raise Refused("Give the subject or the object too. The other is forecast.", "subject")
    if len(ends) == 1 and not {"relation", "support"} & question.keys():
        raise Refused("Give the relation too, or else both the subject and the object.", "relation")
    if len(ends) == 2 and "relation" in question:
        question["answer"] = [question.pop("object"), *question.get("answer", [])]
    if "answer" in question and question.get("new_only"):
        raise Refused("This leaves answers out, so it does not go with one that you name.", "new_only")
    return question


def _forecast(predictor: Predictor, question: dict[str, Any]) -> Forecast:
    """With paths, if the model has them for such a question."""
    is_for_relation = "subject" in question and "object" in question
    if predictor._explains_pairs if is_for_relation else isinstance(predictor._model_at(0), GivesPaths):
        return predictor.explain(**question)
    return predictor.predict(top=question.get("top", _ANSWERS), **_but(question, "top", "paths", "facts"))


def _compared(
    predictors: dict[str, Predictor], forecasts: dict[str, Forecast], question: dict[str, Any]
) -> list[Compared]:
    """Every answer that either run lists, the first run's first."""
    names = list(dict.fromkeys(answer.name for forecast in forecasts.values() for answer in forecast.answers))
    by_run = []
    for run, predictor in predictors.items():
        data, query = predictor.dataset, forecasts[run].query
        side = "subject" if query.subject is None else "object"
        vocabulary = data.relations if query.relation is None else data.entities
        ids = vocabulary.ids_of(names, [side] * len(names) if vocabulary.sides else None)
        known = [name for name, id_ in zip(names, ids, strict=True) if id_ is not None]
        answers = predictor.predict(
            **_but(question, "paths", "facts", "answer", "new_only"), answer=known
        ).answers
        by_run.append({answer.name: answer for answer in answers})
    return [Compared(name, [answers.get(name) for answers in by_run]) for name in names]


def _but(question: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in question.items() if key not in keys}
