"""LGH-HKF as a `Forecaster`. docs/lgh-hkf.md lists its departures from the paper."""

from typing import ClassVar

import numpy as np
import torch

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import OBJECT, PAIR_OBJECT, QUERY_STEP, RELATION, SUBJECT, pairs_of, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.graph.history import Counts, History
from tkgrl.interfaces.forecaster import Names, Space
from tkgrl.interfaces.training import Update
from tkgrl.models.entity_sample import EntitySample, ends
from tkgrl.models.evolving.forecaster import Evolved, EvolvingForecaster, States
from tkgrl.models.lgh_hkf.config import LGHConfig
from tkgrl.models.lgh_hkf.encoder import LocalEncoder
from tkgrl.models.lgh_hkf.heads import Head, HeadInputs, TimeVectors
from tkgrl.nn.indexing import take
from tkgrl.nn.transfers import Scores, as_scores, to_device


class LGHHKF(EvolvingForecaster):
    """Mixes a distribution from the latest snapshots with one over all that has happened before."""

    config_class = LGHConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [64, 128, 200],
        "layers": [1, 2],
        "dropout": (0, 0.5),
        "window": [1, 2, 3, 6],
        "global_share": (0.1, 0.9),
        "frequency": (0.01, 1),
    }
    config: LGHConfig

    def __init__(self, config: LGHConfig, names: Names) -> None:
        super().__init__(config, names)
        self.encoder, self.time = LocalEncoder(config, self.num_relations), TimeVectors(config)
        self.entity_head = Head(config, config.global_share, self.num_entities)
        self.relation_head = Head(config, config.relation_global_share, 2 * self.num_relations)
        if config.copying_start:
            self.entity_head.local.start_as_copy()
            self.entity_head.historical.start_as_copy()

    def evolved(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        return self.encoder(start, window)

    def score(self, history: History, queries: Ints) -> Scores:
        seen = history.answer_counts(queries[:, SUBJECT], queries[:, RELATION])
        return as_scores(self.entity_head(self._for_entities(self.all_states(history), queries, seen)))

    def score_relations(self, history: History, pairs: Ints) -> Scores:
        seen = history.relation_counts(pairs[:, SUBJECT], pairs[:, PAIR_OBJECT])
        return as_scores(self.relation_head(self._for_relations(self.all_states(history), pairs, seen)))

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        window, asked = self.window(history), with_inverses(facts, self.num_relations)
        answers = history.answer_counts(asked[:, SUBJECT], asked[:, RELATION])
        links = history.relation_counts(asked[:, SUBJECT], asked[:, OBJECT])
        needed = [*ends([*window, facts]), answers.ids]
        sample = EntitySample.drawn(needed, self.config.idle_entities, self.num_entities, rng)
        states, weight = self.states(window, sample), to_device(sample.stands_for, self.device)
        asked, answers = sample.renumbered(asked), answers._replace(ids=sample.rows(answers.ids))
        for_entities = self._for_entities(states, queries_of(asked), answers)
        return self.weighed(
            self.entity_head.loss(for_entities, asked[:, OBJECT], weight.log()),
            self.relation_head.loss(self._for_relations(states, pairs_of(asked), links), asked[:, RELATION]),
            states.straying @ weight,
            len(asked),
        )

    def _for_entities(self, states: States, queries: Ints, seen: Counts) -> HeadInputs:
        given = take(states.entities, queries[:, SUBJECT]), take(states.relations, queries[:, RELATION])
        return HeadInputs((*given, *self.time(int(queries[0, QUERY_STEP]))), states.entities, seen)

    def _for_relations(self, states: States, pairs: Ints, seen: Counts) -> HeadInputs:
        given = take(states.entities, pairs[:, SUBJECT]), take(states.entities, pairs[:, PAIR_OBJECT])
        return HeadInputs((*given, *self.time(int(pairs[0, QUERY_STEP]))), states.relations, seen)
