"""HIP's three parts: structural passing within a snapshot, temporal passing across them, and repetition."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Floats, Ints, owners, unique_rows
from tkgrl._utils.layers import dropout, xavier_parameter
from tkgrl._utils.tensors import group_sums, like, take, to_device
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.models.entity_sample import EntitySample
from tkgrl.models.hip.config import HIPConfig

_MOMENTUM, _EPSILON = 0.1, 1e-5  # Those of torch's batch norm.

_PENALTY = 0.01


def normal_parameter(*shape: int) -> nn.Parameter:
    """Matrices [..., inputs, outputs] with Xavier's normal start, and the gain for a ReLU."""
    return nn.Parameter(torch.randn(shape) * math.sqrt(4 / sum(shape[-2:])))


class Graph(NamedTuple):
    """One snapshot's edges, inverses included. Their ends are places in `active`."""

    active: Ints
    sources: Ints
    relations: Ints
    targets: Ints
    inverse: Ints  # 0 or 1
    scale: Floats

    @classmethod
    def of(cls, facts: Ints, num_relations: int) -> Self:
        subject, relation, object_, _ = with_inverses(facts, num_relations).T
        active, targets, degree = np.unique(object_, return_inverse=True, return_counts=True)
        sources = np.searchsorted(active, subject)
        scale = (1 / (degree[sources] * degree[targets])).astype(np.float32)
        return cls(active, sources, relation, targets, relation // num_relations, scale)


class WeightedNorm(nn.Module):
    """Batch norm over all entities, from rows that each stand for a share of them."""

    mean: torch.Tensor
    variance: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))

    def forward(self, rows: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        mean = shares @ rows if self.training else self.mean
        centred = rows - mean
        variance = shares @ centred.square() if self.training else self.variance
        if self.training:
            self.mean.lerp_(mean.detach(), _MOMENTUM)
            self.variance.lerp_(variance.detach(), _MOMENTUM)
        return torch.addcmul(self.bias, centred, self.gain * (variance + _EPSILON).rsqrt())


class Layer(nn.Module):
    """The projections of all channels stand side by side in one matrix."""

    def __init__(self, config: HIPConfig) -> None:
        super().__init__()
        width, channels, self._config = config.width, config.channels, config
        self.of_message, self.of_target, self.of_loop, self.of_relation = (
            normal_parameter(width, width) for _ in range(4)
        )
        self.attention = normal_parameter(2, width // channels)  # For the message, and for its target.
        self.by_direction = normal_parameter(2, channels, width // channels, width // channels)
        self.loop_relation = normal_parameter(1, width)
        self.norm = WeightedNorm(width)

    def loop(self, entities: torch.Tensor) -> torch.Tensor:
        return entities @ (self.loop_relation.T * self.of_loop / 3)

    def forward(
        self,
        entities: torch.Tensor,
        loop: torch.Tensor,
        relations: torch.Tensor,
        graph: Graph,
        shares: torch.Tensor,
    ) -> torch.Tensor:
        config = self._config
        of_active = take(entities, graph.active)
        split = (self._config.channels, -1)
        sent = (
            (take(of_active, graph.sources) * take(relations, graph.relations)) @ self.of_message
        ).unflatten(1, split)
        interest = (of_active @ self.of_target).unflatten(1, split) @ self.attention[1]
        weights = (sent @ self.attention[0] + take(interest, graph.targets)).relu().softmax(dim=1)
        weights = weights * to_device(graph.scale, weights.device)[:, None]
        sums = group_sums(sent * weights[:, :, None], 2 * graph.targets + graph.inverse, 2 * len(of_active))
        heard = torch.einsum(
            "adki,dkio->ako", sums.unflatten(0, (len(of_active), 2)), self.by_direction
        ).flatten(1)
        heard = dropout(heard, config.message_dropout if self.training else 0.0)
        total = loop.index_add(0, to_device(graph.active, loop.device), heard, alpha=1 / 3)
        return dropout(self.norm(total, shares).tanh_(), config.state_dropout if self.training else 0.0)


class Structure(nn.Module):
    """Structural passing: a disentangled CompGCN, run on each snapshot from the same learned tables."""

    def __init__(self, config: HIPConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self.entities = normal_parameter(num_entities, config.width)
        self.relations = normal_parameter(2 * num_relations, config.width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))

    def forward(self, window: list[Ints], sample: EntitySample) -> tuple[list[torch.Tensor], torch.Tensor]:
        """States of `sample`, which has all entities of `window`, in each snapshot; then the relations."""
        start = take(self.entities, sample.entities)
        relations: torch.Tensor = self.relations
        shares = to_device(sample.stands_for / len(self.entities), start.device)
        graphs = [Graph.of(sample.renumbered(facts), len(relations) // 2) for facts in window]
        states = [start] * len(window)
        for number, layer in enumerate(self.layers):
            assert isinstance(layer, Layer)
            loops = map(layer.loop, states) if number else [layer.loop(start)] * len(window)
            states = [
                layer(state, loop, relations, graph, shares)
                for state, loop, graph in zip(states, loops, graphs, strict=True)
            ]
            relations = relations @ layer.of_relation
        return states, relations


class Temporal(nn.Module):
    """Temporal passing: attention over each entity's states, and a GRU over each pair's relations."""

    def __init__(self, config: HIPConfig, num_relations: int) -> None:
        super().__init__()
        width, self._window = config.width, config.window
        self.query, self.key, self.value = (normal_parameter(width, width) for _ in range(3))
        self.pair_cell = nn.GRUCell(width, width)
        self.output = nn.Linear(3 * width, 2 * num_relations)

    def forward(
        self, history: History, pairs: Ints, rows: Ints, states: list[torch.Tensor], relations: torch.Tensor
    ) -> torch.Tensor:
        """Logits over relations for `pairs` [Q, 2] of entities, which are the `rows` of `states`."""
        distinct, places = np.unique(rows, return_inverse=True)
        attended = self.attended(torch.stack([take(state, distinct) for state in states], dim=1))
        subjects, objects = (take(attended, side) for side in places.reshape(-1, 2).T)
        return self.output(torch.cat([subjects, self.pair_states(history, pairs, relations), objects], dim=1))

    def attended(self, trails: torch.Tensor) -> torch.Tensor:
        """Causal self-attention over `trails` [entities, snapshots, width]: the last row, which sees all."""
        probe = trails[:, -1] @ self.query @ self.key.T / math.sqrt(len(self.key))
        weights = torch.linalg.vecdot(trails, probe[:, None]).softmax(dim=1)
        return (trails * weights[:, :, None]).sum(dim=1) @ self.value

    def pair_states(self, history: History, pairs: Ints, relations: torch.Tensor) -> torch.Tensor:
        """The GRU's state after the latest relations of each pair, or zero if it has none."""
        distinct, places = unique_rows(pairs)
        links = history.past_links(*distinct.T)
        lengths = np.diff(links.offsets)
        states = relations.new_zeros(len(distinct), relations.shape[1])
        for back in reversed(range(min(self._window, lengths.max()))):
            rows = np.flatnonzero(lengths > back)
            moved = self.pair_cell(
                take(relations, links.relation[links.offsets[rows] + back]), take(states, rows)
            )
            states = states.index_copy(0, to_device(rows, states.device), moved)
        return take(states, places)


class Repetition(nn.Module):
    """The repetitive score: a layer over all entities, plus a bonus for each earlier answer."""

    def __init__(self, config: HIPConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self._config = config
        self.entities = xavier_parameter(num_entities, config.width)
        self.relations = xavier_parameter(2 * num_relations, config.width)
        self.output = nn.Linear(2 * config.width, num_entities)
        if config.repeats == "recent":
            self.repeat_bonus = nn.Parameter(torch.tensor([6.0, 1.0]))  # An intercept and a slope.

    def forward(self, history: History, subjects: Ints, relations: Ints) -> torch.Tensor:
        """Logits [queries, entities]."""
        inputs = torch.cat([take(self.entities, subjects), take(self.relations, relations)], dim=1)
        logits = self.output(dropout(inputs, self._config.repetition_dropout if self.training else 0.0))
        rows, answers, bonus = self._bonuses(history, subjects, relations)
        cells = tuple(to_device(index, logits.device) for index in (rows, answers))
        return logits.index_put_(cells, bonus, accumulate=True)

    def _bonuses(self, history: History, subjects: Ints, relations: Ints) -> tuple[Ints, Ints, torch.Tensor]:
        """The row, the entity and the extra logit of each earlier answer."""
        if self._config.repeats == "count":
            rows, answers, counts = history.answer_counts(subjects, relations)
            return (
                rows,
                answers,
                like(self.entities, np.minimum(counts, self._config.count_cap)),
            )
        past = history.past_answers(subjects, relations)
        size = len(self.entities)
        cells, places = np.unique(owners(past.offsets) * size + past.entity, return_inverse=True)
        weights = np.bincount(places, 1 / (history.present(np.array([history.cutoff])) - past.step))
        intercept, slope = self.repeat_bonus
        return cells // size, cells % size, intercept + slope * like(slope, np.log(weights))

    def penalty(self) -> torch.Tensor:
        return _PENALTY * (self.entities.square().mean() + self.relations.square().mean())
