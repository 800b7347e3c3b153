"""How the events of one step move the states of their entities."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Ints
from tkgrl.data.columns import ENDS, RELATION, STEP, by_step
from tkgrl.graph.history import History
from tkgrl.models.know_evolve.config import KnowEvolveConfig
from tkgrl.nn.indexing import group_means, take
from tkgrl.nn.transfers import like, to_device

NEVER = -1  # The clock of an entity without events: one step before the data, so that no gap is zero.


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
        own, current = (
            self.states(take(embeddings, ends), old),
            take(self.relations, np.tile(facts[:, RELATION], 2)).tanh(),
        )
        seen = to_device(old.clock != NEVER, own.device)[:, None]
        gaps = like(own, step - old.clock)[:, None] * seen * self._config.drift_scale
        partners, previous = own.roll(len(facts), dims=0), torch.where(seen, old.relation, current)
        heard = torch.cat([own, partners, previous, torch.block_diag(*gaps.chunk(2))], dim=1)
        rows, places = np.unique(ends, return_inverse=True)
        heard, relation = (group_means(part, places, len(rows)) for part in (heard, current))
        return rows, Memory(heard, self._push(heard), relation, np.full(len(rows), step))

    def _push(self, heard: torch.Tensor) -> torch.Tensor:
        given, gaps = heard.tensor_split([len(self.to_hidden)], dim=1)
        return torch.addmm(gaps @ self.drifts, (given @ self.to_hidden).tanh(), self.from_hidden)


class MemoryReplay:
    """The memory of all entities after a view's facts. For a later view of the same facts it carries on."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._dynamics, self._memory, self._replayed = dynamics, dynamics.blank(), 0

    @torch.no_grad()
    def after(self, history: History) -> Memory:
        facts = history.facts()
        if len(facts) < self._replayed:
            self._memory, self._replayed = self._dynamics.blank(), 0
        for snapshot in by_step(facts[self._replayed :]):
            self._memory.write(*self._dynamics.moved(self._dynamics.entities, self._memory, snapshot))
            self._replayed += len(snapshot)
        return self._memory
