"""Putting a trained forecaster to work as another's critic, without letting it leak."""

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Ints, distinct_queries
from tkgrl._utils.errors import UserError
from tkgrl._utils.tensors import as_numpy
from tkgrl.data.columns import STEP, queries_of
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.history import History
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.batches import scored_batches
from tkgrl.interfaces.training import Scorer


def check_critic(trained_on: Dataset, data: Dataset, label: str) -> None:
    """Refuse the critic `label`, whose data is `trained_on`, unless it may judge an agent on `data`."""
    check_dated(data, "A critic")
    differences = {
        "entities": (trained_on.entities.names, trained_on.entities.sides)
        != (data.entities.names, data.entities.sides),
        "relations": trained_on.relations.names != data.relations.names,
        "time steps": trained_on.timeline != data.timeline,
    }
    for what, differs in differences.items():
        if differs:
            raise UserError(f"The critic {label} has other {what} than {data.name}. Train it on {data.name}.")
    for seen, verb, held_out, period in (
        (trained_on.train, "trained", data.valid, "validation or test"),
        (trained_on.valid, "validated", data.test, "test"),
    ):
        if len(held_out) and seen[-1, STEP] >= held_out[0, STEP]:
            until = data.timeline.label(seen[-1, STEP])
            raise UserError(
                f"The critic {label} was {verb} on facts up to {until}, in the {period} period of "
                f"{data.name}. Train it on {data.name} itself."
            )


def top_predictions(critic: Scorer, history: History, ranked_facts: Ints, top: int) -> CriticPredictions:
    """The `top` answers of `critic`, which gives log-probabilities, for each fact `ranked_facts` [F, 4]."""
    queries = distinct_queries(queries_of(ranked_facts))[0]
    top = min(top, history.num_entities)
    entities = np.empty((len(queries), top), dtype=np.int32)
    probabilities = np.empty((len(queries), top), dtype=np.float32)
    with progress.bar("critic", len(queries), " queries") as bar:
        for rows, scores in scored_batches(critic, history, queries):
            best = torch.as_tensor(scores).topk(top, dim=1, sorted=False)
            entities[rows] = as_numpy(best.indices)
            probabilities[rows] = as_numpy(best.values.exp())
            bar.update(len(scores))
    return CriticPredictions(queries, entities, probabilities)
