"""FTAG as a `Forecaster`. docs/ftag.md lists its departures from the paper."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch

from tkgrl.core.arrays import Floats, Ints
from tkgrl.data.columns import (
    ENDS,
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
)
from tkgrl.data.dataset import among
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.ftag.batches import Batch, OneShotBatches, SnapshotBatches
from tkgrl.models.ftag.config import FTAGConfig
from tkgrl.models.ftag.encoder import Encoder
from tkgrl.models.ftag.similarity import Similarity
from tkgrl.models.view_cache import ViewCache
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import Scores, as_scores, like, to_device

_POOL = 4  # Times the negatives of one query: how many a batch shares, so that few need encoding.
_ENTITIES_AT_ONCE = 2048


class FTAG(Forecaster):
    """Scores a pair of entities by its likeness to one example. No query's relation has an embedding."""

    config_class = FTAGConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [16, 32, 64],
        "window": [3, 5, 10],
        "negatives": [16, 32, 64],
    }
    config: FTAGConfig

    def __init__(self, config: FTAGConfig, names: Names) -> None:
        super().__init__(config, names)
        self.encoder = Encoder(config, self.num_entities, self.num_relations)
        self.similarity = Similarity(2 * config.width)
        if config.copying_start:
            self.similarity.start_as_match()
        self.idle, self.cache = ViewCache[torch.Tensor](), ViewCache[tuple[torch.Tensor, torch.Tensor]]()

    def phases(self, context: Context) -> list[Phase]:
        config, history = self.config, context.history
        known = np.isin(np.arange(self.num_relations), history.facts()[:, RELATION])
        self.encoder.background.copy_(torch.as_tensor(known))
        sources: list[SnapshotBatches | OneShotBatches] = []
        if context.task == "one-shot":
            sources.append(OneShotBatches(context.facts, self.num_relations, config))
        if context.task != "one-shot" or config.background_updates:
            sources.append(SnapshotBatches(history, config))
        turns = np.repeat(np.arange(len(sources)), [len(source) for source in sources])
        chances = (1.0 + history.degree(np.arange(self.num_entities))) ** (0.75 * (config.loss == "softmax"))
        chances /= chances.sum()

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            batches = [source.shuffled(rng) for source in sources]
            for turn in rng.permutation(turns):
                yield self.update(history, next(batches[turn]), chances, rng)

        optimisation = Optimisation(
            self.parameters(), config.learning_rate, max_gradient_norm=1.0, schedule=config.schedule
        )
        return [Phase("model", config.epochs, len(turns), run_epoch, optimisation)]

    def update(self, history: History, batch: Batch, chances: Floats, rng: np.random.Generator) -> Update:
        """The loss for `batch`, against false objects that are drawn by `chances`."""
        asked, count = batch.asked, self.config.negatives
        pool = rng.choice(self.num_entities, _POOL * count, p=chances)
        false = pool[rng.integers(len(pool), size=(len(asked), count))]
        drawn = np.repeat(asked, count, axis=0)
        drawn[:, OBJECT] = false.ravel()
        usable = to_device(~among(drawn, batch.true).reshape(false.shape), self.device)
        entities = np.column_stack([asked[:, SUBJECT], asked[:, OBJECT], false])
        states, rows = self.encoder(history, entities.ravel(), asked[:, STEP].repeat(count + 2))
        rows = rows.reshape(entities.shape)
        scores = self.similarity.sampled(
            self._supports(history, batch.supports), take(states, rows[:, 0]), states, rows[:, 1:]
        )
        leads = scores[:, 1:] - scores[:, :1]
        if self.config.loss == "margin":
            return Update(
                ((leads + self.config.margin).relu() * usable).sum() / usable.sum().clamp(min=1), len(asked)
            )
        # Each false object stands for the others that it was drawn in place of.
        leads = (leads - like(leads, np.log(count * chances[false]))).masked_fill(~usable, -math.inf)
        return Update(torch.nn.functional.pad(leads, (1, 0)).logsumexp(dim=1).mean(), len(asked))

    def score(self, history: History, queries: Ints) -> Scores:
        return self.score_like(
            history, queries[:, [SUBJECT, QUERY_STEP]], history.latest_facts(queries[:, RELATION])
        )

    def score_like(self, history: History, queries: Ints, supports: Ints) -> Scores:
        states, hidden = self.cache.get(history, self._all_states)
        examples, subjects = self._supports(history, supports), take(states, queries[:, SUBJECT])
        return as_scores(self.similarity.everyone(examples, subjects, states, hidden))

    def _supports(self, history: History, supports: Ints) -> torch.Tensor:
        """M of each support's pair at its own step, or zero where there is none."""
        subject, object_, step = np.maximum(supports, 0).T
        states, rows = self.encoder(history, np.concatenate([subject, object_]), np.tile(step, 2))
        present = to_device(supports[:, :1] >= 0, self.device)
        return self.similarity(*take(states, rows).chunk(2)) * present

    def _all_states(self, history: History) -> tuple[torch.Tensor, torch.Tensor]:
        """An entity without facts in the window has the same state on every date."""
        idle = self.idle.get(history.until(0), lambda view: self._states(view, np.arange(self.num_entities)))
        active = np.unique(
            np.concatenate([history.facts()[:0], *history.snapshots(self.config.window)])[:, ENDS]
        )
        states = (
            idle.index_copy(0, to_device(active, self.device), self._states(history, active))
            if len(active)
            else idle
        )
        return states, self.similarity.of_object(states)

    def _states(self, history: History, entities: Ints) -> torch.Tensor:
        """Of the sorted `entities`, at the end of `history`."""
        parts = np.array_split(entities, math.ceil(len(entities) / _ENTITIES_AT_ONCE))
        return torch.cat(
            [self.encoder(history, part, np.full(len(part), history.cutoff))[0] for part in parts]
        )
