"""FTAG: forecasting a relation from one example of it. docs/ftag.md lists the departures from its paper."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._kernels.model_scores import add_hidden_scores
from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, owners, unique_rows
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import Scores, as_numpy, as_scores, bag_means, like, take, to_device
from tkgrl.data.columns import (
    ENDS,
    OBJECT,
    QUERY_STEP,
    RELATION,
    STEP,
    SUBJECT,
    by_step,
    pairs_of,
)
from tkgrl.data.dataset import among, with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.one_shot import OneShotSettings
from tkgrl.interfaces.config import Config, UserChoices
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.view_cache import ViewCache

_SPREAD = 0.3

_POOL = 4  # Times the negatives of one query: how many a batch shares, so that few need encoding.
_ENTITIES_AT_ONCE = 2048


@dataclass(frozen=True)
class FTAGConfig(OneShotSettings, Config):
    """`configs/ftag-paper.toml` has the paper's settings, as far as they are known."""

    epochs: int = setting(6, "passes over the training facts", 0, 100_000)

    width: int = setting(32, "width of the embeddings (d)", 1, limits.WIDTH)
    window: int = setting(5, "latest snapshots in an entity's history (L)", 1, limits.SNAPSHOTS)
    heads: int = setting(4, "attention heads; they divide twice the width", 1, limits.WIDTH)
    feed_forward: int = setting(128, "width of the encoder's feed-forward layer", 1, limits.WIDTH)
    copying_start: bool = setting(True, "start from weights that rank a subject's latest neighbours first")

    loss: Literal["softmax", "margin"] = setting(
        "softmax", "over sampled rivals, or a margin to uniform ones"
    )
    margin: float = setting(5.0, "by how much a true pair should beat a false one, under that loss", 0)
    negatives: int = setting(32, "false objects for each training query", 1, limits.WIDTH)
    batch_size: int = setting(256, "most queries in an update of one step", 1, 65_536)
    episode_size: int = setting(32, "one-shot: most queries in an episode (m)", 1, 65_536)
    episode_span: int = setting(
        60, "one-shot: steps after the support that they come from; 0 draws freely", 0
    )
    background_updates: bool = setting(True, "one-shot: also learn from the background relations")
    learning_rate: float = setting(5e-3, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if 2 * self.width % self.heads:
            raise UserError(f"heads must divide twice the width, {2 * self.width}; {self.heads} does not.")

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        if self.loss != "margin":
            yield "margin", "the loss margin"


class Encoder(nn.Module):
    """An entity at a date: a token for each snapshot before it, and self-attention over those."""

    background: torch.Tensor
    positions: torch.Tensor

    def __init__(self, config: FTAGConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        width, self._window, self._heads = config.width, config.window, config.heads
        self.entities = nn.Parameter(_SPREAD * torch.randn(num_entities, width))
        self.relations = nn.Parameter(_SPREAD * torch.randn(2 * num_relations, width))
        self.aggregate = nn.Linear(2 * width, width)
        self.readout = nn.Linear(config.window * 2 * width, width)
        self.attend = nn.Linear(2 * width, 6 * width)
        self.attended = nn.Linear(2 * width, 2 * width)
        self.feed_forward = nn.Sequential(
            nn.Linear(2 * width, config.feed_forward),
            nn.ReLU(inplace=True),
            nn.Linear(config.feed_forward, 2 * width),
        )
        self.first_norm = nn.LayerNorm(2 * width)
        self.second_norm = nn.LayerNorm(2 * width)
        angles = torch.arange(config.window)[:, None] * 1e4 ** (-torch.arange(width) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1), False)
        # Which relations make neighbours. The others' embeddings are never trained.
        self.register_buffer("background", torch.ones(num_relations, dtype=torch.bool))
        if config.copying_start:
            self._pass_neighbours_on()

    @torch.no_grad()
    def _pass_neighbours_on(self) -> None:
        """Set weights under which h is about the mean of the neighbours' embeddings."""
        width = self.entities.shape[1]
        for layer in (self.aggregate, self.attended, self.feed_forward[-1], self.readout):
            for weights in layer.parameters():
                weights.mul_(0.1)
        self.aggregate.weight[:, width:].diagonal().add_(2)
        for block in self.readout.weight.split(2 * width, dim=1):
            block.diagonal().add_(2)
        # No neighbours make about zero.
        self.readout.bias.sub_(self.readout(self.sequence(torch.zeros_like(self.positions)[None]).flatten()))

    def forward(self, history: History, entities: Ints, steps: Ints) -> tuple[torch.Tensor, Ints]:
        """[h; v] for each distinct entity and step, and the row of each that was asked for."""
        distinct, rows = unique_rows(np.column_stack([entities, steps]))
        embeddings = take(self.entities, distinct[:, 0])
        tokens = torch.cat(
            [self.snapshots(history, *distinct.T), embeddings[:, None].expand(-1, self._window, -1)], dim=2
        )
        # The inputs are mostly position codes, so a ReLU here would die for all entities at once.
        states = (self.readout(self.sequence(tokens).flatten(1)) / self._window).tanh()
        return torch.cat([states, embeddings], dim=1), rows

    def snapshots(self, history: History, entities: Ints, steps: Ints) -> torch.Tensor:
        """[entities, window, width], oldest first. A snapshot without neighbours gives zero."""
        edges = history.recent_edges(entities, steps, self._window)
        window = self._window
        kept = as_numpy(self.background)[edges.relation % len(self.background)]
        slots, sizes = np.unique((owners(edges.offsets) * window + edges.gap - 1)[kept], return_counts=True)
        offsets = np.append(0, sizes.cumsum())
        means = [
            bag_means(self.relations, offsets, edges.relation[kept]),
            bag_means(self.entities, offsets, edges.entity[kept]),
        ]
        heard = self.aggregate(torch.cat(means, dim=1)).relu()
        table = heard.new_zeros(len(entities) * window, heard.shape[1])
        return table.index_copy_(0, to_device(slots, table.device), heard).unflatten(0, (-1, window)).flip(1)

    def sequence(self, tokens: torch.Tensor) -> torch.Tensor:
        """One Transformer encoder layer. Empty snapshots stay unmasked: they still carry the entity."""
        tokens = tokens + self.positions
        query, key, value = self.attend(tokens).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        heard = nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.first_norm(tokens + self.attended(heard))
        return self.second_norm(tokens + self.feed_forward(tokens))


class Similarity(nn.Module):
    """M(x) = x + W2 relu(W1 x + b1) + b2, for x = [subject; object]. Scores omit a query's constant."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_subject = nn.Linear(width, 4 * width)
        self.of_object = nn.Linear(width, 4 * width, bias=False)
        self.output = nn.Linear(4 * width, 2 * width)

    @torch.no_grad()
    def start_as_match(self) -> None:
        """Set weights under which a pair scores by how like each entity's h is to the other's embedding.

        Four ReLUs make |a + b| - |a - b|, which is positive where a and b agree in sign.
        """
        identity = torch.eye(self.of_object.in_features)
        crossed = identity.roll(len(identity) // 2, dims=0)
        for weights in self.parameters():
            weights.mul_(0.1)
        self.of_subject.weight += torch.cat([identity, -identity, identity, -identity])
        self.of_object.weight += torch.cat([crossed, -crossed, -crossed, crossed])
        self.output.weight[0] += torch.tensor([0.1, -0.1]).repeat_interleave(2 * len(identity))
        self.output.bias[0] += 4  # Keeps that part of the support positive, whatever its own match.

    def forward(self, subjects: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
        hidden = (self.of_subject(subjects) + self.of_object(objects)).relu()
        return torch.cat([subjects, objects], dim=1) + self.output(hidden)

    def sampled(
        self, supports: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor, rows: Ints
    ) -> torch.Tensor:
        """[Q, K]: each query with its own `rows` [Q, K] of `objects`. `supports` have been through M."""
        of_objects, hidden = (
            take(table, rows.ravel()).unflatten(0, rows.shape) for table in (objects, self.of_object(objects))
        )
        hidden = hidden.add_(self.of_subject(subjects)[:, None]).relu_()
        direct = of_objects @ supports.chunk(2, dim=1)[1][:, :, None]
        return torch.baddbmm(direct, hidden, (supports @ self.output.weight)[:, :, None])[:, :, 0]

    def everyone(
        self, supports: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor, hidden: torch.Tensor
    ) -> torch.Tensor:
        """[Q, objects], without gradients. `hidden` is `of_object(objects)`."""
        direct = supports.chunk(2, dim=1)[1] @ objects.T
        weights = supports @ self.output.weight
        add_hidden_scores(direct, weights, self.of_subject(subjects), hidden)
        return direct


class Batch(NamedTuple):
    """What FTAG trains on: queries, each with one example of its relation."""

    asked: Ints  # [Q, 4], facts or inverses
    supports: Ints  # [Q, 3]: subject, object and step, or -1 where the relation has no example
    true: Ints  # Facts or inverses that must not be drawn as false ones.


class SnapshotBatches:
    """For each relation of a step, an episode whose support is the relation's latest earlier fact."""

    def __init__(self, history: History, config: FTAGConfig) -> None:
        self._history = history
        self._snapshots = [with_inverses(facts, history.num_relations) for facts in by_step(history.facts())]
        self._parts = [math.ceil(len(snapshot) / config.batch_size) for snapshot in self._snapshots]

    def __len__(self) -> int:
        return sum(self._parts)

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        parts = [
            (snapshot, rows)
            for snapshot, count in zip(self._snapshots, self._parts, strict=True)
            for rows in np.array_split(rng.permutation(len(snapshot)), count)
        ]
        for snapshot, rows in map(parts.__getitem__, rng.permutation(len(parts))):
            yield Batch(
                snapshot[rows],
                self._history.until(snapshot[0, STEP]).latest_facts(snapshot[rows, RELATION]),
                snapshot,
            )


class OneShotBatches:
    """A sparse relation in one direction, one of its facts as the support, and others as the queries."""

    def __init__(self, facts: Ints, num_relations: int, config: FTAGConfig) -> None:
        directed = with_inverses(facts, num_relations)
        self._config = config
        self._count = math.ceil(len(directed) / config.episode_size)
        self._tasks = []
        for relation in np.unique(directed[:, RELATION]):
            of_relation = directed[directed[:, RELATION] == relation]
            starts, ends = (
                np.searchsorted(of_relation[:, STEP], of_relation[:, STEP] + span, "right")
                for span in (0, config.episode_span)
            )
            usable = (
                np.flatnonzero(ends > starts)
                if config.episode_span
                else np.arange(len(of_relation) if len(of_relation) > 1 else 0)
            )
            if len(usable):
                self._tasks.append((of_relation, usable, starts, ends))

    def __len__(self) -> int:
        return self._count if self._tasks else 0

    def shuffled(self, rng: np.random.Generator) -> Iterator[Batch]:
        for _ in range(len(self)):
            of_relation, usable, starts, ends = self._tasks[rng.integers(len(self._tasks))]
            support = rng.choice(usable)
            rows = np.arange(starts[support], ends[support])
            if not self._config.episode_span:
                rows = np.delete(np.arange(len(of_relation)), support)
            episode = of_relation[rng.permutation(rows)[: self._config.episode_size]]
            yield Batch(episode, np.tile(pairs_of(of_relation[support]), (len(episode), 1)), of_relation)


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
        self.idle = ViewCache[torch.Tensor]()
        self.cache = ViewCache[tuple[torch.Tensor, torch.Tensor]]()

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
        chances = (1.0 + history.degree(np.arange(self.num_entities))) ** (
            0.75 if config.loss == "softmax" else 0
        )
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
        facts, count = batch.asked, self.config.negatives
        pool = rng.choice(self.num_entities, _POOL * count, p=chances)
        false = pool[rng.integers(len(pool), size=(len(facts), count))]
        drawn = np.repeat(facts, count, axis=0)
        drawn[:, OBJECT] = false.ravel()
        usable = to_device(~among(drawn, batch.true).reshape(false.shape), self.device)
        entities = np.column_stack([facts[:, SUBJECT], facts[:, OBJECT], false])
        states, rows = self.encoder(history, entities.ravel(), facts[:, STEP].repeat(count + 2))
        rows = rows.reshape(entities.shape)
        scores = self.similarity.sampled(
            self._supports(history, batch.supports), take(states, rows[:, 0]), states, rows[:, 1:]
        )
        leads = scores[:, 1:] - scores[:, :1]
        if self.config.loss == "margin":
            return Update(
                ((leads + self.config.margin).relu() * usable).sum() / usable.sum().clamp(min=1), len(facts)
            )
        # Each false object stands for the others that it was drawn in place of.
        leads = (leads - like(leads, np.log(count * chances[false]))).masked_fill(~usable, -math.inf)
        return Update(torch.nn.functional.pad(leads, (1, 0)).logsumexp(dim=1).mean(), len(facts))

    def score(self, history: History, queries: Ints) -> Scores:
        return self.score_like(
            history, queries[:, [SUBJECT, QUERY_STEP]], history.latest_facts(queries[:, RELATION])
        )

    def score_like(self, history: History, queries: Ints, supports: Ints) -> Scores:
        states, hidden = self.cache.get(history, self._all_states)
        examples = self._supports(history, supports)
        subjects = take(states, queries[:, SUBJECT])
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
