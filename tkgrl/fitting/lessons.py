"""What pretraining reads of one dataset."""

import numpy as np
import torch

from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.inputs import Inputs
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.portable import PortableNetwork
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.core.arrays import Floats, Ints
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, queries_of
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.evaluation.ranks import Ranker
from tkgrl.graph.history import History

MOST_FACTS = 80_000  # Of a table: the latest of its training period.
_REPLAYS, _LEAD_QUERIES, _VALID_QUERIES = 4_000, 15_000, 2_000
_QUERIES_A_LESSON = 64
_EARLY_SHARE = 0.1  # Of queries, drawn on a log scale of the facts before them, as if from smaller tables.


class PretrainingData:
    """One dataset's training period, as a `network` that others share reads it."""

    def __init__(self, data: Dataset, network: PortableNetwork, validates: bool = False) -> None:
        train = data.train[-MOST_FACTS:]
        self._facts, self._time_scales = with_inverses(train, data.num_relations), TimeScales()
        self._time_scales.fit(train)
        self._valid = with_inverses(data.valid, data.num_relations) if validates else train[:0]
        history = History.of(
            np.concatenate([train, data.valid]) if validates else train, data.num_entities, data.num_relations
        )
        attributes = Attributes.of_entities(data.entities)
        self._traces = Traces(history, self._time_scales.scheme(attributes, counts_rows=True))
        self.policy = PathSumPolicy(
            network, PathSumConfig.partners, data.num_relations, attributes.informative
        )
        self.policy.to(network.trust.device)
        self.policy.choose_leads(self._traces, *self.drawn(_LEAD_QUERIES, np.random.default_rng(0)))
        self.policy.gather(self._traces, self._time_scales, self._facts, _REPLAYS)

    def drawn(self, count: int, rng: np.random.Generator) -> tuple[TimedQueries, Ints]:
        """Some training queries, and their answers."""
        size, is_early = len(self._facts) // 2, rng.random(count) < _EARLY_SHARE
        rows = np.where(is_early, size ** rng.uniform(0.15, 1, count) - 1, rng.integers(size, size=count))
        facts = self._facts[rows.astype(np.int64) + size * rng.integers(2, size=count)]
        hidden = self._time_scales.draw_hidden(count, PathSumConfig.hidden_share / 2, rng)
        return self._time_scales.asked(self._traces.history, queries_of(facts), hidden), facts[:, OBJECT]

    def inputs(self, rng: np.random.Generator) -> Inputs:
        return self.policy.read(self._traces, self.drawn(_QUERIES_A_LESSON, rng)[0])[1]

    def loss(self, rng: np.random.Generator) -> torch.Tensor:
        asked, answers = self.drawn(_QUERIES_A_LESSON, rng)
        return -self.policy(self._traces, asked).probability(answers).log().mean()

    @torch.no_grad()
    def validation_mrr(self) -> float:
        """Of an even sample of the validation queries, under the default protocol."""

        def scorer(history: History, queries: Ints) -> Floats:
            return self.policy(self._traces, self._time_scales.asked(history, queries)).distribution()

        asked = self._valid[:: -(-len(self._valid) // _VALID_QUERIES)]
        return float(
            (1 / Ranker(asked, self._valid, "time-aware").rank(scorer, self._traces.history).mean).mean()
        )
