"""The first screen: what the data holds, how it was read, and some questions to start from."""

from collections import Counter
from typing import Any

import numpy as np

from tkgrl.data.columns import ENDS, RELATION, STEP, SUBJECT_RELATION
from tkgrl.data.summary import summarise
from tkgrl.forecasts.evidence import Query
from tkgrl.forecasts.looking_back import activity, commonest
from tkgrl.forecasts.naming import terms_of
from tkgrl.forecasts.predictor import Predictor
from tkgrl.server.pages import Content

_QUESTIONS, _LATEST_FACTS = 5, 1000
_SKIPPED = {
    "empty_actor": "with an empty subject or object",
    "repeated_header": "that repeat the header",
    "overlap": "that give way to a newer file",
}


def start_screen(predictor: Predictor) -> Content:
    return "start.html", predictor._known.once("start screen", lambda: _overview(predictor))


def first_questions(predictor: Predictor) -> list[Query]:
    """Those that the latest events answer most often, one for a subject, each at its last time."""
    data = predictor.dataset
    facts = predictor._known.history.until(data.forecast_step).facts()[-_LATEST_FACTS:]
    pairs = list(map(tuple, facts[:, SUBJECT_RELATION].tolist()))
    last_step, relation_of = dict(zip(pairs, facts[:, STEP].tolist(), strict=True)), dict[int, int]()
    for (subject, relation), _ in Counter(pairs).most_common():
        relation_of.setdefault(subject, relation)
    return [
        Query(
            data.entities[subject],
            data.relations[relation],
            None,
            data.timeline.label(last_step[subject, relation]),
        )
        for subject, relation in list(relation_of.items())[:_QUESTIONS]
    ]


def _overview(predictor: Predictor) -> dict[str, Any]:
    data, facts = predictor.dataset, predictor.dataset.facts
    sides = data.entities.sides
    summary = summarise(data)
    left_out = {_SKIPPED[cause]: rows for cause, rows in summary.get("skipped_rows", {}).items()}
    left_out |= {f"with {cause}": rows for cause, rows in summary.get("bad_rows", {}).items()}
    return {
        "summary": summary,
        "left_out": {cause: rows for cause, rows in left_out.items() if rows},
        "name": data.label,
        "terms": terms_of(data),
        "activity": activity(facts[:, STEP], data.forecast_step),
        "until": data.timeline.label(data.forecast_step - 1),
        "entities": [
            (data.entities[id_], sides[id_] if sides else None, count)
            for id_, count in commonest(np.ravel(facts[:, ENDS]))
        ],
        "relations": [(data.relations[id_], count) for id_, count in commonest(facts[:, RELATION])],
        "questions": first_questions(predictor),
    }
