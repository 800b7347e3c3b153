"""Know-Evolve: entity states that each event moves. docs/know-evolve.md lists its departures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, run_starts
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import Scores, as_numpy, as_scores, group_means, like, numbers, take, to_device
from tkgrl.data.columns import ENDS, QUERY_STEP, RELATION, STEP, SUBJECT, by_step
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.abilities import Hazard
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample
from tkgrl.models.view_cache import ViewCache

NEVER = -1  # The clock of an entity without events: one step before the data, so that no gap is zero.

_STEEPEST = 5.0  # Past this log-hazard the exponential goes on as a straight line, so that nothing overflows.
_OFFSET_SCALE = 10  # Adam moves all weights alike, and this one has the furthest to go.


@dataclass(frozen=True)
class KnowEvolveConfig(Config):
    """`configs/know-evolve-paper.toml` has its authors' settings."""

    epochs: int = setting(16, "passes over the training facts", 0, 100_000)
    validate_every: int = setting(2, "epochs between validations; the last epoch is always validated", 1)

    width: int = setting(64, "width of the states and of the hidden layer (d, l)", 1, limits.WIDTH)
    relation_width: int = setting(32, "width of a relation's vector (c)", 1, limits.WIDTH)
    drift_scale: float = setting(0.0024, "length of a step, as the drift of a state reads it", 0)
    longest_gap: int = setting(3, "steps after which an intensity stops rising; 0 lets it rise for ever", 0)
    anchored: bool = setting(True, "add each entity's own embedding to every update of its state")
    copying_start: bool = setting(True, "start from weights that rank an entity's latest partners first")
    ranking: Literal["density", "intensity", "bilinear"] = setting("density", "what entities are ranked by")

    window: int = setting(3, "least snapshots that a gradient flows back through", 1, limits.SNAPSHOTS)
    window_facts: int = setting(200, "least facts in such a window", 1, 65_536)
    active_rivals: int = setting(750, "entities of the window in the survival sum; 0 takes all", 0)
    idle_rivals: int = setting(250, "other entities in it, which stand in for the rest; 0 takes none", 0)
    learning_rate: float = setting(1e-2, "Adam's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")
    weight_decay: float = setting(0.1, "decoupled weight decay", 0)


def small_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(0.1 * torch.randn(shape))


class Memory(NamedTuple):
    """What some entities keep of their latest step with events."""

    heard: torch.Tensor  # The mean inputs of that step's events: two states, a relation, a gap for each role.
    push: torch.Tensor  # What they make of the state, before the tanh.
    relation: torch.Tensor  # The mean vector of its relations.
    clock: Ints

    def rows(self, rows: Ints) -> "Memory":
        return Memory(
            take(self.heard, rows), take(self.push, rows), take(self.relation, rows), self.clock[rows]
        )

    def copy(self) -> "Memory":
        return Memory(self.heard.clone(), self.push.clone(), self.relation.clone(), self.clock.copy())

    def write(self, rows: Ints, new: "Memory") -> Self:
        index = to_device(rows, self.push.device)
        for ours, theirs in zip(self[:3], new[:3], strict=True):
            ours.index_copy_(0, index, theirs)
        self.clock[rows] = new.clock
        return self


class Dynamics(nn.Module):
    """How the events of one step move the states of their entities."""

    def __init__(self, config: KnowEvolveConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self._config, width = config, config.width
        self.entities = small_parameter(num_entities, width)
        self.relations = small_parameter(num_relations, config.relation_width)
        self.to_hidden = small_parameter(2 * width + config.relation_width, width)
        self.from_hidden = small_parameter(width, width)
        self.drifts = small_parameter(2, width)  # Of a subject, and of an object.
        if config.copying_start:
            with torch.no_grad():
                self.entities.mul_(3)
                self.to_hidden.mul_(0.1)
                for own_then_partner in self.to_hidden[: 2 * width].chunk(2):
                    own_then_partner.diagonal().add_(0.5)
                self.from_hidden.mul_(0.1).diagonal().add_(1)

    def blank(self) -> Memory:
        """The memory of all entities before any event."""
        count = len(self.entities)
        relation = self.relations.new_zeros(count, self._config.relation_width)
        heard = self.entities.new_zeros(count, len(self.to_hidden) + len(self.drifts))
        return Memory(heard, torch.zeros_like(self.entities), relation, np.full(count, NEVER))

    def redone(self, memory: Memory) -> Memory:
        """`memory` with each latest update made again, so that the weights answer for old states too.

        Otherwise training raises the intensities of fresh states, and never sees what those cost later.
        """
        return memory._replace(push=self._push(memory.heard))

    def states(self, embeddings: torch.Tensor, memory: Memory) -> torch.Tensor:
        if not self._config.anchored:
            embeddings = embeddings * like(embeddings, memory.clock == NEVER)[:, None]
        return (embeddings + memory.push).tanh()

    def moved(self, embeddings: torch.Tensor, memory: Memory, facts: Ints) -> tuple[Ints, Memory]:
        """The rows that the snapshot `facts` names, and their memory after it. All move at once."""
        ends, step = facts[:, ENDS].T.ravel(), facts[0, STEP]  # The subjects, then the objects.
        old = memory.rows(ends)
        new_states = self.states(take(embeddings, ends), old)
        current = take(self.relations, np.tile(facts[:, RELATION], 2)).tanh()
        seen = to_device(old.clock != NEVER, new_states.device)[:, None]
        gaps = like(new_states, step - old.clock)[:, None] * seen * self._config.drift_scale
        partners = new_states.roll(len(facts), dims=0)
        previous = torch.where(seen, old.relation, current)
        heard = torch.cat([new_states, partners, previous, torch.block_diag(*gaps.chunk(2))], dim=1)
        rows, places = np.unique(ends, return_inverse=True)
        heard, relation = (group_means(part, places, len(rows)) for part in (heard, current))
        return rows, Memory(heard, self._push(heard), relation, np.full(len(rows), step))

    def _push(self, heard: torch.Tensor) -> torch.Tensor:
        messages, gaps = heard.tensor_split([len(self.to_hidden)], dim=1)
        return torch.addmm(gaps @ self.drifts, (messages @ self.to_hidden).tanh(), self.from_hidden)


class MemoryReplay:
    """The memory of all entities after a view's facts. For a later view of the same facts it carries on."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics = dynamics
        self._memory = dynamics.blank()
        self._replayed = 0

    @torch.no_grad()
    def after(self, history: History) -> Memory:
        facts = history.facts()
        if len(facts) < self._replayed:
            self._memory, self._replayed = self._dynamics.blank(), 0
        for snapshot in by_step(facts[self._replayed :]):
            self._memory.write(*self._dynamics.moved(self._dynamics.entities, self._memory, snapshot))
            self._replayed += len(snapshot)
        return self._memory


class KnowEvolve(Forecaster):
    """A fact's intensity is exp(g) times the steps since either of its entities last had an event."""

    config_class = KnowEvolveConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [32, 64, 128],
        "window": [3, 5, 7],
        "longest_gap": [2, 3, 7],
        "weight_decay": (0.01, 1),
        "ranking": ["density", "intensity", "bilinear"],
    }
    config: KnowEvolveConfig
    hazard_calibration: torch.Tensor

    def __init__(self, config: KnowEvolveConfig, names: Names) -> None:
        super().__init__(config, names)
        self.dynamics = Dynamics(config, self.num_entities, self.num_relations)
        self.matrices = small_parameter(self.num_relations, config.width, config.width)
        if config.copying_start:
            self.matrices.detach().mul_(0.1).diagonal(dim1=1, dim2=2).add_(0.3)
        self.offset = nn.Parameter(torch.zeros(()))
        self.register_buffer("hazard_calibration", torch.ones(2, dtype=torch.float64))
        self.replays = ViewCache[MemoryReplay]()
        self.cache = ViewCache[tuple[torch.Tensor, Ints]]()

    def phases(self, context: Context) -> list[Phase]:
        config, windows = self.config, self.windows(context.facts)

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            memory = self.dynamics.blank()
            for facts in windows:
                yield self.update(memory, facts, rng)

        optimisation = Optimisation(
            self.parameters(),
            config.learning_rate,
            config.weight_decay,
            max_gradient_norm=5.0,
            schedule=config.schedule,
        )
        return [Phase("model", config.epochs, len(windows), run_epoch, optimisation)]

    def windows(self, facts: Ints) -> list[Ints]:
        """`facts` cut between steps, into the stretches that one gradient flows through."""
        cuts, snapshots = [0], 0
        for start in run_starts(facts[:, STEP])[1:].tolist():
            snapshots += 1
            if snapshots >= self.config.window and start - cuts[-1] >= self.config.window_facts:
                cuts.append(start)
                snapshots = 0
        return np.split(facts, cuts[1:])

    def update(self, memory: Memory, facts: Ints, rng: np.random.Generator) -> Update:
        """The loss for the window `facts`, which follows `memory`. That is moved on, without its gradient."""
        sample, rivals, weights = self._rivals(facts, rng)
        embeddings = take(self.dynamics.entities, sample.entities)
        redone = self.dynamics.redone(memory.rows(sample.entities))
        log_weights = to_device(np.log(weights), self.device)
        event_loss, survival_loss = embeddings.new_zeros(2)
        for snapshot in by_step(sample.renumbered(facts)):
            states = self.dynamics.states(embeddings, redone)
            log_gaps = self._log_gaps(redone.clock, snapshot[0, STEP])
            subject, relation, object_, _ = with_inverses(snapshot, self.num_relations).T
            query_vectors = self._query_vectors(take(states, subject), relation)
            # Each true pair once, and then its rivals on both sides.
            half = len(snapshot)
            true = torch.linalg.vecdot(query_vectors[:half], take(states, object_[:half])) + self._base
            true_gaps = torch.minimum(*take(log_gaps, subject).chunk(2))
            gaps = torch.minimum(take(log_gaps, subject)[:, None], take(log_gaps, rivals))
            is_true_end = (rivals == subject[:, None]) | (rivals == object_[:, None])
            gaps.masked_fill_(to_device(is_true_end, self.device), -math.inf)
            false = torch.addmm(gaps.mul_(2).add_(log_weights), query_vectors, take(states, rivals).T).add_(
                self._base
            )
            event_loss = event_loss - (true + true_gaps).sum()
            survival_loss = (
                survival_loss + (_tamed_exp(true + 2 * true_gaps).sum() + _tamed_exp(false).sum()) / 2
            )
            redone = redone.copy().write(*self.dynamics.moved(embeddings, redone, snapshot))
        with torch.no_grad():
            memory.write(sample.entities, redone)
        parts = {"event_loss": event_loss / len(facts), "survival_loss": survival_loss / len(facts)}
        return Update(parts["event_loss"] + parts["survival_loss"], 2 * len(facts), numbers(parts))

    def score(self, history: History, queries: Ints) -> Scores:
        states, clocks = self._present(history)
        subjects = queries[:, SUBJECT]
        scores = (self._query_vectors(take(states, subjects), queries[:, RELATION]) @ states.T).add_(
            self._base
        )
        # Training never weighs a self-loop.
        scores.scatter_(1, to_device(subjects[:, None], self.device, torch.long), -math.inf)
        if self.config.ranking == "bilinear":
            return as_scores(scores)
        log_gaps = self._log_gaps(clocks, queries[0, QUERY_STEP])
        gaps = torch.minimum(take(log_gaps, subjects)[:, None], log_gaps)  # Each candidate has its own.
        scores += gaps
        return as_scores(
            scores if self.config.ranking == "intensity" else scores - _tamed_exp(scores + gaps) / 2
        )

    def hazard(self, history: History, events: Ints) -> Hazard:
        states, clocks = self._present(history)
        subject, relation, object_, step = events.T
        scores = torch.linalg.vecdot(
            self._query_vectors(take(states, subject), relation), take(states, object_)
        )
        rates = as_numpy((scores + self._base).double().exp())
        waited = (step - 1 - np.maximum(clocks[subject], clocks[object_])).astype(float)

        def integral(gaps: Floats) -> Floats:
            rising = np.minimum(gaps, float(self.config.longest_gap) or np.inf)
            return rising * (gaps - rising / 2)

        return lambda steps: rates * (integral(waited + steps) - integral(waited))

    @property
    def _base(self) -> torch.Tensor:
        """Added to every g. It starts where the survival sum over all entities is about one."""
        return _OFFSET_SCALE * self.offset - math.log(
            self.num_entities * max(self.config.longest_gap, 1) ** 2
        )

    def _present(self, history: History) -> tuple[torch.Tensor, Ints]:
        """The states and clocks of all entities."""

        def replayed(view: History) -> tuple[torch.Tensor, Ints]:
            memory = self.replays.get(view.until(0), lambda _: MemoryReplay(self.dynamics)).after(view)
            return self.dynamics.states(self.dynamics.entities, memory), memory.clock.copy()

        return self.cache.get(history, replayed)

    def _query_vectors(self, states: torch.Tensor, relations: Ints) -> torch.Tensor:
        """What multiplies the state of the other end to give g. One product serves each distinct relation."""
        order = np.argsort(relations, kind="stable")
        present, counts = np.unique(relations, return_counts=True)
        matrices = take(self.matrices, present % self.num_relations).unbind()
        products = [
            rows @ (matrix if relation < self.num_relations else matrix.T)
            for rows, matrix, relation in zip(
                take(states, order).split(counts.tolist()), matrices, present, strict=True
            )
        ]
        return take(torch.cat(products), np.argsort(order))

    def _log_gaps(self, clocks: Ints, step: int) -> torch.Tensor:
        gaps = np.minimum(step - clocks, float(self.config.longest_gap) or np.inf)
        return to_device(np.log(gaps), self.device, torch.float32)

    def _rivals(self, facts: Ints, rng: np.random.Generator) -> tuple[EntitySample, Ints, Floats]:
        """The entities that a window needs; the rows of those in the survival sum, and their weights."""
        config, active = self.config, np.unique(facts[:, ENDS])
        sample = EntitySample(active, np.ones(len(active), dtype=np.float32))
        if config.idle_rivals:
            sample = EntitySample.drawn([active], config.idle_rivals, self.num_entities, rng)
        weights = sample.stands_for.copy()
        rows = rng.permutation(sample.rows(active))
        kept = config.active_rivals or len(rows)
        weights[rows[:kept]] = max(len(rows) / kept, 1)
        weights[rows[kept:]] = 0
        return sample, np.flatnonzero(weights), weights[weights > 0]


def _tamed_exp(logs: torch.Tensor) -> torch.Tensor:
    if logs.max() <= _STEEPEST:
        return logs.exp()
    return logs.clamp(max=_STEEPEST).exp() + math.exp(_STEEPEST) * (logs - _STEEPEST).relu()
