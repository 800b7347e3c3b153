"""Setting a trained model beside recurrency and popularity, on its own test facts."""

from dataclasses import replace
from typing import Any

import numpy as np

from tkgrl._utils.progress import showing
from tkgrl.data.columns import RELATION, STEP
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.history import Windows
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import rank_metrics
from tkgrl.evaluation.ranks import Ranks
from tkgrl.evaluation.resampling import errors_by_step
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names
from tkgrl.interfaces.training import Context, Scorer, Validation
from tkgrl.models.recurrency import Recurrency, RecurrencyConfig
from tkgrl.models.simple import Popularity

_TUNING_FACTS = 10_000  # Tuning ranks them 27 times.


def baseline_metrics(ranks: Ranks, tester: Evaluator, validator: Evaluator | None = None) -> dict[str, Any]:
    """Each baseline's metrics, with the `lead` in MRR that `ranks` has over it, and that lead's error."""
    data, steps = tester.dataset, ranks.asked[:, STEP]
    names = Names(data.entities, data.relations, data.timeline)
    baselines = {"recurrency": tuned_recurrency(data, validator), "popularity": Popularity(Config(), names)}
    rivals = np.stack([tester.ranks(baseline.checked_score).mean for baseline in baselines.values()])
    leads = 1 / ranks.mean - 1 / rivals  # [baselines, queries]
    return {
        name: rank_metrics(rival)
        | {"lead": float(lead.mean()), "lead_error": error, "steps": len(np.unique(steps))}
        for name, rival, lead, error in zip(
            baselines, rivals, leads, errors_by_step(leads, steps), strict=True
        )
    }


def new_answers(tester: Evaluator) -> dict[str, dict[str, float]]:
    """For each side, the share of answers that were a new `name`, and a new `partner` of the other side."""
    history, (subjects, _, answers, steps) = tester.history, tester.asked.T
    one_each = Windows(np.arange(len(answers) + 1), answers, answers.astype(np.int32), steps)
    is_new = {
        "name": ~history.has_facts(answers, steps),
        "partner": ~history.are_partners(subjects, steps, one_each),
    }
    return {
        side: {kind: float(flags.reshape(2, -1)[half].mean()) for kind, flags in is_new.items()}
        for half, side in enumerate(("object", "subject"))
    }


def tuned_recurrency(data: Dataset, validator: Evaluator | None = None) -> Forecaster:
    """The baseline, with its settings chosen by `validator`, or else on the first validation facts."""
    names = Names(data.entities, data.relations, data.timeline)
    check_dated(data, "Recurrency")
    if validator is None:
        asked = np.flatnonzero(
            np.isin(data.valid[:, RELATION], data.asked_relations or range(data.num_relations))
        )
        validator = Evaluator(replace(data, valid=data.valid[: asked[:_TUNING_FACTS][-1] + 1]), "valid")

    def validate(scorer: Scorer) -> Validation:
        return Validation(validator.asked[:, RELATION], validator.ranks(scorer).mean)

    model = Recurrency(RecurrencyConfig(), names)
    rng = np.random.default_rng(0)
    [search] = model.phases(Context(data.train, validator.history.until(data.valid[0, STEP]), rng, validate))
    with showing(False):
        list(search.run_epoch(0, rng))
    return model
