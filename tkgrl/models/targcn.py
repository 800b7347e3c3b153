"""TARGCN: an entity is the mean of its neighbours near a date. docs/targcn.md lists the departures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, owners
from tkgrl._utils.layers import TimeCode, dropout
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import Scores, as_scores, bag_means, group_logsumexp, like, take, to_device
from tkgrl.data.columns import OBJECT, RELATION, SUBJECT, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History, Surroundings, Windows
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample

_REACH = 2  # Times the sample size: how many edges on each side of a date can be drawn.


@dataclass(frozen=True)
class TARGCNConfig(Config):
    epochs: int = setting(12, "passes over the training facts", 0, 100_000)
    width: int = setting(200, "width of the embeddings", 1, limits.WIDTH)
    neighbours: int = setting(30, "edges sampled around each query (K)", 1, limits.ACTIONS)
    time_constant: float = setting(2.0, "steps over which an edge's chance falls by a factor e (tau)", 1e-3)
    nearness: float = setting(1.5, "an edge weighs (1 + gap) to minus this power in the mean", 0, 10)
    affinity_width: int = setting(
        16,
        "width of the vectors by which a query's relation also weighs each edge's; 0 drops them",
        0,
        limits.WIDTH,
    )
    time_scale: int = setting(24, "ticks of the time code in one step", 1, 1_000_000)
    hide_own_edge: bool = setting(True, "interpolation: hide each training fact from its own query")
    copying_start: bool = setting(True, "start from weights that rank a subject's own neighbours first")
    spread: float = setting(0.3, "standard deviation of the first entity embeddings", 0)
    dropout: float = setting(0.2, "dropout on the query's state", 0, 0.99)
    idle_entities: int = setting(1000, "rivals sampled besides a batch's own answers; 0 takes all", 0)
    batch_size: int = setting(512, "training queries in an update", 1, 65_536)
    learning_rate: float = setting(7e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")


class Affinity(nn.Module):
    """How much a query's relation heeds an edge's. A plain mean forgets who had which relation."""

    def __init__(self, width: int, num_relations: int) -> None:
        super().__init__()
        self.asked = nn.Parameter(0.3 * torch.randn(2 * num_relations, width))
        self.offered = nn.Parameter(
            0.3 * torch.randn(4 * num_relations, width)
        )  # Other steps; the query's own.

    def forward(self, query_relations: Ints, edges: Windows) -> torch.Tensor:
        """A log-weight for each edge."""
        offered = take(self.offered, 2 * edges.relation + (edges.gap == 0))
        return torch.linalg.vecdot(take(self.asked, query_relations[owners(edges.offsets)]), offered)


class TARGCN(Forecaster):
    """Averages a sample of a subject's edges, with a code of each one's time gap, and decodes by DistMult."""

    config_class = TARGCNConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [100, 200, 300],
        "neighbours": [10, 30, 100],
        "time_constant": (0.5, 16),
        "nearness": (0, 3),
        "dropout": (0, 0.5),
    }
    config: TARGCNConfig

    def __init__(self, config: TARGCNConfig, names: Names) -> None:
        super().__init__(config, names)
        width = config.width
        self.entities = nn.Parameter(config.spread * torch.randn(self.num_entities, width))
        self.relations = nn.Parameter(torch.randn(2 * self.num_relations, width))
        self.time_code = TimeCode(width, log=False, ticks_per_step=config.time_scale)
        self.in_time = nn.Linear(2 * width, width)
        self.aggregate = nn.Linear(2 * width, width)
        nn.init.xavier_normal_(self.aggregate.weight)
        self.affinity = Affinity(config.affinity_width, self.num_relations) if config.affinity_width else None
        if config.copying_start:
            with torch.no_grad():
                self.relations.mul_(0.1).add_(1)
                for layer in (self.in_time, self.aggregate):
                    layer.weight.mul_(0.1).diagonal().add_(1)

    def phases(self, context: Context) -> list[Phase]:
        config = self.config
        directed = with_inverses(context.facts, self.num_relations)
        batches = math.ceil(len(directed) / config.batch_size)

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for batch in np.array_split(rng.permutation(len(directed)), batches):
                yield self.update(context.surroundings or context.history, directed[batch], rng)

        optimisation = Optimisation(
            self.parameters(), config.learning_rate, max_gradient_norm=math.inf, schedule=config.schedule
        )
        return [Phase("model", config.epochs, batches, run_epoch, optimisation)]

    def update(self, view: History | Surroundings, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for the facts or inverses `facts`, which may be of any steps."""
        sample = EntitySample.drawn([facts[:, OBJECT]], self.config.idle_entities, self.num_entities, rng)
        edges = self.neighbours(
            view, queries_of(facts), rng, facts[:, OBJECT] if self.config.hide_own_edge else None
        )
        logits = (
            self._query_vectors(facts[:, SUBJECT], facts[:, RELATION], edges)
            @ take(self.entities, sample.entities).T
        )
        weight, labels = (
            to_device(a, self.device) for a in (sample.stands_for, sample.rows(facts[:, OBJECT]))
        )
        return Update(cross_entropy(logits.add_(weight.log()), labels), len(facts))

    def score(self, history: History, queries: Ints) -> Scores:
        return as_scores(self._scores(history, queries))

    def score_between(self, known: Surroundings, queries: Ints) -> Scores:
        return as_scores(self._scores(known, queries))

    def neighbours(
        self,
        view: History | Surroundings,
        queries: Ints,
        rng: np.random.Generator | None = None,
        hidden: Ints | None = None,
    ) -> Windows:
        """Each subject's edges: a sample weighted by time or, without `rng`, the nearest.

        `hidden` is each query's answer, whose own edge is then left out.
        """
        (subjects, relations, steps), size = queries.T, self.config.neighbours
        look = view.latest_edges if isinstance(view, History) else view.nearest_edges
        edges = look(subjects, steps, _REACH * size)
        rows = owners(edges.offsets)
        distances = np.abs(edges.gap) / self.config.time_constant
        if rng is not None:  # The smallest after Gumbel noise are a weighted sample without replacement.
            distances += np.log(rng.standard_exponential(len(rows)))
        if hidden is not None:
            distances[
                (edges.gap == 0) & (edges.relation == relations[rows]) & (edges.entity == hidden[rows])
            ] = np.inf
        table = np.full((len(queries), 2 * _REACH * size), np.inf)
        table[rows, np.arange(len(rows)) - edges.offsets[rows]] = distances
        nearest = (
            table.argsort(axis=1, kind="stable")[:, :size]
            if rng is None
            else table.argpartition(size)[:, :size]
        )
        real = np.take_along_axis(table, nearest, axis=1) < np.inf
        chosen = (nearest + edges.offsets[:-1, None])[real]
        return Windows(np.append(0, real.sum(axis=1).cumsum()), *(column[chosen] for column in edges[1:]))

    def _scores(self, view: History | Surroundings, queries: Ints) -> torch.Tensor:
        vectors = self._query_vectors(
            queries[:, SUBJECT], queries[:, RELATION], self.neighbours(view, queries)
        )
        return vectors @ self.entities.T

    def _query_vectors(self, subjects: Ints, relations: Ints, edges: Windows) -> torch.Tensor:
        """What multiplies a candidate's embedding to give its score, but for a constant of each query."""
        gaps, places = np.unique(np.append(-edges.gap, 0), return_inverse=True)
        codes = self.time_code(gaps)
        inward = (edges.relation + self.num_relations) % len(self.relations)
        shares = self._shares(relations, edges)
        # All is affine before the tanh, so the means come first.
        neighbours, times, by_relation = (
            bag_means(table, edges.offsets, ids, shares)
            for table, ids in ((self.entities, edges.entity), (codes, places[:-1]), (self.relations, inward))
        )
        state = self.aggregate(
            torch.cat([self.in_time(torch.cat([neighbours, times], dim=1)), by_relation], dim=1)
        )
        if len(alone := np.flatnonzero(np.diff(edges.offsets) == 0)):
            of_alone = torch.cat(
                [take(self.entities, subjects[alone]), codes[places[-1]].expand(len(alone), -1)], dim=1
            )
            state.index_copy_(0, to_device(alone, self.device), self.in_time(of_alone))
        state = dropout(state.tanh(), self.config.dropout if self.training else 0.0)
        return (state * take(self.relations, relations)) @ self.in_time.weight[:, : self.config.width]

    def _shares(self, relations: Ints, edges: Windows) -> torch.Tensor:
        """Each edge's part in its query's mean."""
        logits = like(self.entities, -self.config.nearness * np.log1p(np.abs(edges.gap)))
        if self.affinity:
            logits = logits + self.affinity(relations, edges)
        present, rows = np.unique(owners(edges.offsets), return_inverse=True)
        return (logits - take(group_logsumexp(logits, rows, len(present)), rows)).exp()
