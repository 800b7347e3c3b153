"""HIP as a `Forecaster`. docs/hip.md lists its departures from the paper."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, logsigmoid

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import Scores, as_numpy, as_scores, numbers, take, to_device
from tkgrl.data.columns import (
    ENDS,
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
    by_step,
)
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample, ends
from tkgrl.models.hip.config import HIPConfig
from tkgrl.models.hip.encoder import Repetition, Structure, Temporal
from tkgrl.models.hip.rollout import SnapshotRollout
from tkgrl.models.view_cache import ViewCache

_CELLS_AT_ONCE = 4_000_000
_Encoding = tuple[list[torch.Tensor], torch.Tensor]


class HIP(Forecaster):
    """Scores entities by structure and repetition, and relations by how states and pairs have moved."""

    config_class = HIPConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [64, 128, 200],
        "window": [2, 4, 10],
        "repeats": ["recent", "count"],
        "combine": ["product", "sum"],
        "repetition_dropout": (0, 0.7),
    }
    config: HIPConfig

    def __init__(self, config: HIPConfig, names: Names) -> None:
        super().__init__(config, names)
        self.structure = Structure(config, self.num_entities, self.num_relations)
        self.temporal = Temporal(config, self.num_relations)
        self.repetition = Repetition(config, self.num_entities, self.num_relations)
        self.rollouts = ViewCache[SnapshotRollout]()
        self.latest_states = ViewCache[_Encoding]()
        self.window_states = ViewCache[_Encoding]()

    def phases(self, context: Context) -> list[Phase]:
        config = self.config
        batches = [
            batch
            for facts in by_step(context.facts)
            for batch in np.array_split(facts, math.ceil(len(facts) / config.batch_size))
        ]

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for facts in batches:
                yield self.update(context.history.until(facts[0, STEP]), facts, rng)

        optimisation = Optimisation(
            self.parameters(),
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=1.0,
            schedule=config.schedule,
        )
        return [Phase("model", config.epochs, len(batches), run_epoch, optimisation)]

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for `facts` of one step, which follows `history`."""
        config = self.config
        window = _window(history, self.config.window)
        sample = EntitySample.drawn(ends([*window, facts]), config.idle_entities, self.num_entities, rng)
        states, relations = self.structure(window, sample)
        directed = with_inverses(facts, self.num_relations)
        rows = sample.rows(directed[:, ENDS])
        labels = to_device(directed, self.device)

        chances = sample.stands_for / sample.stands_for.sum(dtype=float)  # Uniform over all entities.
        false = rng.choice(
            len(chances), (len(directed), config.negatives), p=chances / chances.sum(dtype=float)
        )
        objects = take(states[-1], np.column_stack([rows[:, 1], false]).ravel()).unflatten(
            0, (len(directed), -1)
        )
        query_vectors = take(states[-1], rows[:, 0]) * take(relations, directed[:, RELATION])
        logits = torch.linalg.vecdot(objects, query_vectors[:, None])
        truth = (torch.arange(logits.shape[1]) == 0).to(logits).expand_as(logits)
        losses = {
            "structural_loss": binary_cross_entropy_with_logits(logits, truth),
            "temporal_loss": cross_entropy(
                self.temporal(history, directed[:, ENDS], rows, states, relations), labels[:, RELATION]
            ),
            "repetitive_loss": cross_entropy(
                self.repetition(history, directed[:, SUBJECT], directed[:, RELATION]), labels[:, OBJECT]
            ),
        }
        loss = sum(losses.values(), self.repetition.penalty())
        return Update(loss, len(directed), numbers(losses))

    def score(self, history: History, queries: Ints) -> Scores:
        return as_scores(
            self._entity_scores(self.rolled_out(history, queries[0, QUERY_STEP]), *queries.T[:2])
        )

    def score_relations(self, history: History, pairs: Ints) -> Scores:
        return as_scores(self._relation_logits(self.rolled_out(history, pairs[0, QUERY_STEP]), pairs[:, :2]))

    def rolled_out(self, history: History, step: int) -> History:
        """`history`, continued by generated snapshots if it ends well before `step`."""
        observed = history.until(history.present(np.array([step]))[0])  # One key for all later steps.
        return self.rollouts.get(
            observed, lambda view: SnapshotRollout(view, self.config, self._propose)
        ).before(step)

    def _entity_scores(self, history: History, subjects: Ints, relations: Ints) -> torch.Tensor:
        [entities], by_relation = self.latest_states.get(history, lambda view: self._encoded(view, 1))
        structural = logsigmoid((take(entities, subjects) * take(by_relation, relations)) @ entities.T)
        repetitive = self.repetition(history, subjects, relations).log_softmax(dim=1)
        if self.config.combine == "sum":
            return torch.logaddexp(structural, repetitive)
        return structural.add_(repetitive)

    def _relation_logits(self, history: History, pairs: Ints) -> torch.Tensor:
        encoding = self.window_states.get(history, lambda view: self._encoded(view, self.config.window))
        return self.temporal(history, pairs, pairs, *encoding)

    def _encoded(self, history: History, snapshots: int) -> _Encoding:
        return self.structure(_window(history, snapshots), EntitySample.everyone(self.num_entities))

    def _propose(self, history: History, pairs: Ints) -> tuple[Ints, Floats]:
        relations, scores = [], []
        for part in np.array_split(
            pairs, min(math.ceil(len(pairs) * self.num_entities / _CELLS_AT_ONCE), len(pairs))
        ):
            relations.append(as_numpy(self._relation_logits(history, part).argmax(dim=1)))
            by_entity = as_numpy(self._entity_scores(history, part[:, 0], relations[-1]))
            scores.append(by_entity[np.arange(len(part)), part[:, 1]])
        return np.concatenate(relations), np.concatenate(scores)


def _window(history: History, snapshots: int) -> list[Ints]:
    """Before the first fact, one empty snapshot."""
    return history.snapshots(snapshots) or [history.facts()]
