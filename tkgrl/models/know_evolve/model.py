"""Know-Evolve as a `Forecaster`. docs/know-evolve.md lists its departures from the paper."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Floats, Ints, run_starts
from tkgrl.data.columns import ENDS, QUERY_STEP, RELATION, STEP, SUBJECT, by_step
from tkgrl.data.dataset import with_inverses
from tkgrl.graph.history import History
from tkgrl.interfaces.abilities import Hazard
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.models.entity_sample import EntitySample
from tkgrl.models.know_evolve.config import KnowEvolveConfig
from tkgrl.models.know_evolve.dynamics import Dynamics, Memory, MemoryReplay, small_parameter
from tkgrl.models.view_cache import ViewCache
from tkgrl.nn.indexing import numbers, take
from tkgrl.nn.transfers import Scores, as_numpy, as_scores, to_device

_STEEPEST = 5.0  # Past this log-hazard the exponential goes on as a straight line, so that nothing overflows.
_OFFSET_SCALE = 10  # Adam moves all weights alike, and this one has the furthest to go.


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
        self.replays, self.cache = ViewCache[MemoryReplay](), ViewCache[tuple[torch.Tensor, Ints]]()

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
        own = self.dynamics.redone(memory.rows(sample.entities))
        log_weights = to_device(np.log(weights), self.device)
        event_loss, survival_loss = embeddings.new_zeros(2)
        for snapshot in by_step(sample.renumbered(facts)):
            states, log_gaps = (
                self.dynamics.states(embeddings, own),
                self._log_gaps(own.clock, snapshot[0, STEP]),
            )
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
            own = own.copy().write(*self.dynamics.moved(embeddings, own, snapshot))
        with torch.no_grad():
            memory.write(sample.entities, own)
        parts = {"event_loss": event_loss / len(facts), "survival_loss": survival_loss / len(facts)}
        return Update(parts["event_loss"] + parts["survival_loss"], 2 * len(facts), numbers(parts))

    def score(self, history: History, queries: Ints) -> Scores:
        (states, clocks), subjects = self._present(history), queries[:, SUBJECT]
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
        (states, clocks), (subject, relation, object_, step) = self._present(history), events.T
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
        weights, rows = sample.stands_for.copy(), rng.permutation(sample.rows(active))
        kept = config.active_rivals or len(rows)
        weights[rows[:kept]], weights[rows[kept:]] = max(len(rows) / kept, 1), 0
        return sample, np.flatnonzero(weights), weights[weights > 0]


def _tamed_exp(logs: torch.Tensor) -> torch.Tensor:
    if logs.max() <= _STEEPEST:
        return logs.exp()
    return logs.clamp(max=_STEEPEST).exp() + math.exp(_STEEPEST) * (logs - _STEEPEST).relu()
