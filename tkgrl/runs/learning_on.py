"""Learning as events arrive: a pass over the newest facts, and a forecaster that does so as it is ranked."""

import copy

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError
from tkgrl._utils.seeding import seeded
from tkgrl.data.columns import QUERY_STEP, STEP
from tkgrl.data.dataset import Dataset, asked_among, check_dated
from tkgrl.data.graph.history import History
from tkgrl.evaluation.batches import periods_of, scored_batches
from tkgrl.interfaces.abilities import LearnsOn
from tkgrl.interfaces.forecaster import Forecaster, locked
from tkgrl.interfaces.spanning import across_steps
from tkgrl.training.optimiser import Optimiser

_MOST_FACTS = 200_000  # The latest, in one update.
_PLACE = 8  # Among the random streams of a seed.


def check_learns_on(model: Forecaster, agent: str, data: Dataset) -> None:
    check_dated(data, "Learning on")
    if not isinstance(model, LearnsOn):
        raise UserError(
            f"{agent} cannot learn on, as pathsum can. Give it newer events with --events, or train again."
        )
    if process_group().size > 1:
        raise UserError("A run learns on in one process. Leave out torchrun.")


def copy_of(model: Forecaster) -> Forecaster:
    with locked(model):
        return copy.deepcopy(model, {id(model.names): model.names})


def learn_on(model: Forecaster, data: Dataset, history: History, since: int) -> tuple[int, int]:
    """Teach `model` the facts that `history` has from the step `since` on, in place.

    Returns how many facts those are, and how many gradient steps it took.
    """
    assert isinstance(model, LearnsOn)
    facts = history.facts()
    facts, steps = asked_among(data, facts[np.searchsorted(facts[:, STEP], since) :])[-_MOST_FACTS:], 0
    with seeded(model.config.seed, _PLACE, since) as rng:
        for phase in model.updating_phases(history, facts, rng) if len(facts) else ():
            assert phase.optimisation
            if phase.prepare:
                with torch.no_grad():
                    phase.prepare()
            optimiser = Optimiser(phase.optimisation, 1, phase.batches)
            model.train()
            with progress.bar(phase.name, phase.batches, " batches") as bar, torch.enable_grad():
                for number, update in enumerate(phase.run_epoch(0, rng)):
                    optimiser.step(update.loss, number, update.queries)
                    steps += update.loss is not None
                    bar.update()
            model.eval()
    return len(facts), steps


class LearningOn(Forecaster):
    """A copy of `model` that is updated after `every` so many facts of a split, as `tkgrl update` would do.

    It must be asked in time order. It learns only from the history that comes with its queries.
    """

    normalised = True

    def __init__(self, model: Forecaster, data: Dataset, split: str, every: int) -> None:
        super().__init__(model.config, model.names)
        self.model, self._data = copy_of(model), data
        self._learned_until = int(data.train[-1, STEP]) + 1
        self._updates = np.unique(data.split(split)[::every, STEP])
        self.to(model.device)

    @across_steps
    def score(self, history: History, queries: Ints) -> Floats:
        parts = []
        for rows in periods_of(queries, self._updates):
            step = queries[rows.start, QUERY_STEP]
            due = int(self._updates[self._updates <= step][-1])
            assert step >= self._learned_until, "It has learned from facts that are no earlier than these."
            if due > self._learned_until:
                with progress.showing(False):
                    learn_on(self.model, self._data, history.until(due), self._learned_until)
                self._learned_until = due
            parts += [
                scores for _, scores in scored_batches(self.model.log_probabilities, history, queries[rows])
            ]
        return np.concatenate(parts)
