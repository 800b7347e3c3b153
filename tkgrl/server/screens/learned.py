"""The screen of what a run has learned: its accuracy, its learning curve, its rules, and why it misses."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils.errors import UserError
from tkgrl.data.columns import RELATION
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.splits import asked_facts
from tkgrl.forecasts.explaining import check_gives
from tkgrl.forecasts.looking_back import commonest
from tkgrl.forecasts.naming import terms_of
from tkgrl.forecasts.patterns import patterns
from tkgrl.forecasts.predictor import Predictor
from tkgrl.forecasts.untrained import Untrained
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.run import Run
from tkgrl.server import questions
from tkgrl.server.pages import Content

_RELATIONS = 4  # Whose rules are shown, unless one is chosen.
_SAMPLE = 20  # As in `Run.patterns`.
_QUICKLY_RANKED = 10_000  # Test facts. For more, the misses are worked out only on request.


class Section(NamedTuple):
    """Its `figures`, or else the `reason` that there are none."""

    figures: Any
    reason: str = ""


def learned_screen(predictor: Predictor, asked: questions.LearnedPage) -> Content:
    assert isinstance(predictor, Run | Untrained)
    saved, data = predictor.without_events, predictor.without_events.dataset

    def section(name: str, work: Callable[[Any], Any]) -> Section:
        try:
            return Section(saved._known.once(name, partial(work, saved)))
        except UserError as error:
            return Section(None, str(error))

    if asked.relation is None:
        busiest = commonest(asked_facts(data, "test")[:, RELATION])[:_RELATIONS]
        relations = [data.relations[id_] for id_, _ in busiest]
    else:
        relations = [predictor.dataset.relations[predictor.dataset.relations.find(asked.relation)]]
    return "learned.html", {
        "agent": saved.agent,
        "name": data.label,
        "terms": terms_of(data),
        "cautions": [*saved._standing, *data.cautions],
        "duration": data.timeline.duration,
        "sample": _SAMPLE,
        "accuracy": section("accuracy", _accuracy),
        "curve": section("curve", _curve),
        "rules": {name: section(f"rules of {name}", partial(_rules, name)) for name in relations},
        "misses": section("misses", _misses) if asked.misses or len(data.test) <= _QUICKLY_RANKED else None,
    }


def _accuracy(saved: Run | Untrained) -> dict[str, Any]:
    metrics = saved.metrics if isinstance(saved, Run) else saved.backtest
    if metrics is None or "test" not in metrics:
        raise UserError("It has not been measured on any test events.")
    return metrics


def _curve(saved: Run | Untrained) -> list[dict[str, Any]]:
    if not isinstance(saved, Run):
        raise UserError("It has not been trained on this table. tkgrl train does that.")
    if len({point["updates"] for point in saved.curve}) < 2:
        raise UserError("It was not validated at two points of training.")
    return saved.curve


def _rules(relation: str, saved: Run | Untrained) -> list[dict[str, Any]]:
    """As `Run.patterns` gives them for that relation. A table's are from the events of its backtest."""
    if isinstance(saved, Run):
        saved.check_task(DEFAULT_TASK)
    tested = saved if isinstance(saved, Run) else saved._as_of(saved._default_step).without_events
    check_gives(model := tested._model_at(0), GivesPaths, "So it has no rules to show.")
    facts = _test_facts(tested.dataset, relation)
    if not len(facts):
        raise UserError("The test period has no such event to try rules on.")
    return patterns(model, tested._known.history, with_inverses(facts, tested.dataset.num_relations), _SAMPLE)


def _test_facts(data: Dataset, relation: str) -> np.ndarray:
    facts = asked_facts(data, "test")
    return facts[facts[:, RELATION] == data.relations.ids_of([relation])[0]]


def _misses(saved: Run | Untrained) -> dict[str, Any]:
    return saved.evaluate(misses=True)
