"""What RE-GCN and LGH-HKF share: states that evolve over the latest snapshots, and their decoder."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import leaky_relu, normalize

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.layers import block_product, dropout, xavier_parameter
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import group_means, numbers, take, to_device
from tkgrl.data.attributes import name_parts
from tkgrl.data.columns import ENDS, STEP, by_step
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample
from tkgrl.models.view_cache import ViewCache

SLOPE = 11 / 48  # Of the leaky ReLU: the mean of the paper's random one.
_BLOCK_BOUND = 0.17


@dataclass(frozen=True)
class EvolvingConfig(Config):
    """The settings that RE-GCN and LGH-HKF share, with RE-GCN's defaults."""

    epochs: int = setting(12, "passes over the training snapshots", 0, 100_000)

    window: int = setting(3, "latest snapshots that the states evolve over (m)", 1, limits.SNAPSHOTS)
    layers: int = setting(2, "graph layers in each snapshot", 1, limits.HOPS)
    width: int = setting(200, "width of the states; an even number", 2, limits.WIDTH)
    channels: int = setting(16, "channels of each decoder's convolution", 1, limits.WIDTH)
    dropout: float = setting(0.2, "dropout in the graph layers and the decoders", 0, 0.99)
    static_graph: bool = setting(True, 'start entities from the words of names like "Police (Australia)"')
    angle: float = setting(10.0, "degrees that a state may leave its start by, each snapshot (gamma)", 0, 90)
    max_angle: float = setting(90.0, "the most that those degrees add up to", 0, 180)

    static_weight: float = setting(0.5, "weight of that constraint in the loss", 0)
    relation_weight: float = setting(0.3, "share of the rest that goes to forecasting relations", 0, 1)
    idle_entities: int = setting(
        1500, "entities without facts in a training window that are sampled as rivals; 0 takes all", 0
    )
    batch_size: int = setting(0, "most facts of a snapshot in its update, drawn each epoch; 0 takes all", 0)
    size_power: float = setting(0.0, "a snapshot's share of the updates is its size to this power", 0, 10)
    learning_rate: float = setting(2e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(1e-5, "L2 penalty, as Adam's weight decay", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 2:
            raise UserError(f"width must be even, not {self.width}.")


class StaticGraph(nn.Module):
    """Links "A (B)" to the word A by type 0 and to B by type 1, and any other name to itself by type 2."""

    def __init__(self, parts: Sequence[tuple[str, str]], width: int) -> None:
        super().__init__()
        numbers: dict[str, int] = {}
        # [entities, 2]. A whole name's one link is listed twice, which leaves its mean unchanged.
        self._words = np.array(
            [
                [numbers.setdefault(word or group, len(numbers)) for word in (role, group)]
                for role, group in parts
            ]
        )
        self._types = np.array([(0, 1) if role else (2, 2) for role, _ in parts])
        self.words = nn.Parameter(nn.init.xavier_normal_(torch.empty(len(numbers), width)))
        self.blocks = nn.Parameter(torch.empty(3, 2, 2, width // 2).uniform_(-_BLOCK_BOUND, _BLOCK_BOUND))

    def forward(self, entities: Ints) -> torch.Tensor:
        """[entities, width], not yet of unit length."""
        first, second = (
            block_product(take(self.words, words), take(self.blocks, types))
            for words, types in zip(self._words[entities].T, self._types[entities].T, strict=True)
        )
        return nn.functional.leaky_relu((first + second) / 2, SLOPE)


class SnapshotUnit(nn.Module):
    """The entity ids of a snapshot `facts` [F, 4] are rows of `entities`. Matrices are [inputs, outputs]."""

    def __init__(self, config: EvolvingConfig, num_relations: int) -> None:
        super().__init__()
        width, self._dropout, self._num_relations = config.width, config.dropout, num_relations
        self.relations = nn.Parameter(nn.init.xavier_normal_(torch.empty(2 * num_relations, width)))
        self.relation_cell = nn.GRUCell(2 * width, width)
        self.from_edges, self.active_loops, self.idle_loops = (
            nn.ParameterList(xavier_parameter(width, width) for _ in range(config.layers)) for _ in range(3)
        )

    def messages(self, layer: int, subjects: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        """What each edge tells its object."""
        return subjects + relations

    def relation_inputs(self, entities: torch.Tensor, facts: Ints) -> torch.Tensor:
        """Each relation's embedding, beside the mean of the distinct entities at either end of its facts."""
        cells = np.unique(facts[:, 1:2] * len(entities) + facts[:, ENDS])
        touching, touched = np.divmod(cells, len(entities))
        pooled = group_means(take(entities, touched), touching, self._num_relations).repeat(2, 1)
        return torch.cat([self.relations, pooled], dim=1)

    def convolved(self, entities: torch.Tensor, relations: torch.Tensor, facts: Ints) -> torch.Tensor:
        """The output of the graph layers, in rows of unit length."""
        subject, relation, object_, _ = with_inverses(facts, self._num_relations).T
        active, targets = np.unique(object_, return_inverse=True)
        moved, rows = entities, to_device(active, entities.device)
        by_relation = take(relations, relation)
        sources = np.searchsorted(active, subject)
        for layer, (from_edges, active_loop, idle_loop) in enumerate(
            zip(self.from_edges, self.active_loops, self.idle_loops, strict=True)
        ):
            of_active = take(moved, active)
            heard = group_means(
                self.messages(layer, take(of_active, sources), by_relation), targets, len(active)
            )
            moved = (moved @ idle_loop).index_copy_(0, rows, heard @ from_edges + of_active @ active_loop)
            moved = dropout(leaky_relu(moved, SLOPE), self._dropout if self.training else 0.0)
        return normalize(moved)


class Decoder(nn.Module):
    """Maps several states to one, which is compared with the states of all candidates."""

    def __init__(self, config: EvolvingConfig, inputs: int = 2) -> None:
        super().__init__()
        width, channels, self._dropout = config.width, config.channels, config.dropout
        self.input_norm, self.map_norm, self.output_norm = map(nn.BatchNorm1d, (inputs, channels, width))
        self.convolution = nn.Conv1d(inputs, channels, 3, padding=1)
        self.output = nn.Linear(channels * width, width)

    def forward(self, *states: torch.Tensor) -> torch.Tensor:
        """Each of `states` is [queries, width], or [width] if all queries share it."""
        rate = self._dropout if self.training else 0.0
        stacked = dropout(self.input_norm(torch.stack(torch.broadcast_tensors(*states), dim=1)), rate)
        maps = dropout(self.map_norm(self.convolution(stacked)).relu_(), rate)
        return self.output_norm(dropout(self.output(maps.flatten(1)), rate)).relu()

    @torch.no_grad()
    def start_as_copy(self) -> None:
        """Set weights under which the output is about the first state, which favours states like it."""
        self.convolution.weight.mul_(0.1)
        self.output.weight.mul_(0.1)
        blocks = self.output.weight.split(len(self.output.weight), dim=1)
        for sign, kernel, block in zip((1, -1), self.convolution.weight, blocks, strict=False):
            kernel[0, 1] = sign  # A ReLU follows, so each sign needs a channel.
            block.diagonal().add_(sign)
        self.output_norm.weight.fill_(2)


class States(NamedTuple):
    entities: torch.Tensor  # As the decoders read them.
    relations: torch.Tensor
    straying: torch.Tensor  # For each entity, by how much it broke the angle constraint.


class Evolved(NamedTuple):
    """Entity states are of unit length."""

    entities: torch.Tensor
    relations: torch.Tensor
    trail: list[torch.Tensor]  # The entities after each snapshot.


class EvolvingForecaster(Forecaster):
    """A subclass writes `evolved`, `update` and its scores."""

    config: EvolvingConfig

    def __init__(self, config: EvolvingConfig, names: Names) -> None:
        super().__init__(config, names)
        parts = name_parts(names.entities.names) if config.static_graph else None
        self.static = StaticGraph(parts, config.width) if parts else None
        if self.static is None:
            self.entities = nn.Parameter(torch.randn(self.num_entities, config.width))
        self.cache = ViewCache[States]()

    def evolved(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        """From the entity states `start`, whose rows the facts of `window` name."""
        raise NotImplementedError

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for the snapshot `facts`, which follows `history`."""
        raise NotImplementedError

    def window(self, history: History) -> list[Ints]:
        return history.snapshots(self.config.window)

    def phases(self, context: Context) -> list[Phase]:
        config, snapshots = self.config, by_step(context.facts)
        targets = snapshots[1:] or snapshots
        weights = np.array([len(facts) for facts in targets], dtype=float) ** config.size_power
        bounds = weights.cumsum() * len(targets) / weights.sum()

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            order = rng.permutation(len(targets))
            # Evenly spaced points, so that each snapshot gets its share of the updates to within one.
            for target in bounds[:-1].searchsorted(order + rng.random()) if config.size_power else order:
                facts = targets[target]
                if 0 < config.batch_size < len(facts):
                    facts = facts[rng.permutation(len(facts))[: config.batch_size]]
                yield self.update(context.history.until(facts[0, STEP]), facts, rng)

        optimisation = Optimisation(
            self.parameters(),
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=1.0,
            schedule=config.schedule,
        )
        return [Phase("model", config.epochs, len(targets), run_epoch, optimisation)]

    def states(self, window: list[Ints], sample: EntitySample) -> States:
        """The states of the entities of `sample`, which include all those of the snapshots `window`."""
        config, ids = self.config, sample.entities
        start = normalize(take(self.entities, ids) if self.static is None else self.static(ids))
        entities, relations, trail = self.evolved(start, [sample.renumbered(facts) for facts in window])
        straying = start.new_zeros(len(start))
        for number, state in enumerate(trail if self.static else [], 1):
            least = math.cos(math.radians(min(config.angle * number, config.max_angle)))
            straying = straying + (least - (start * state).sum(dim=1)).relu()
        return States(entities.tanh(), relations, straying)

    def all_states(self, history: History) -> States:
        """Of every entity, computed once for each view."""
        return self.cache.get(
            history, lambda view: self.states(self.window(view), EntitySample.everyone(self.num_entities))
        )

    def weighed(
        self, entity_loss: torch.Tensor, relation_loss: torch.Tensor, static_loss: torch.Tensor, queries: int
    ) -> Update:
        loss = torch.lerp(entity_loss, relation_loss, self.config.relation_weight)
        parts = {"entity_loss": entity_loss, "relation_loss": relation_loss, "static_loss": static_loss}
        return Update(loss + self.config.static_weight * static_loss, queries, numbers(parts))
