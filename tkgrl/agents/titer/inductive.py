"""The inductive mean: embeddings for entities absent from training, from the relations they appear with."""

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Ints, owners, run_starts
from tkgrl._utils.tensors import as_numpy, group_sums, like, take, to_device
from tkgrl.data.columns import RELATION, SUBJECT
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History

_EDGES_READ = 64  # Of each entity. At the default mu, a step weighs a tenth of the one after it.


class InductiveMean(nn.Module):
    """A pure function of the weights and the visible history: it learns nothing from queries."""

    trained: torch.Tensor  # [entities]
    means: torch.Tensor  # [2 * relations, width]: the mean embedding of each relation's training subjects

    def __init__(self, num_entities: int, num_relations: int, width: int, keep: float) -> None:
        super().__init__()
        self.keep = keep
        self.register_buffer("trained", torch.ones(num_entities, dtype=torch.bool))
        self.register_buffer("means", torch.zeros(2 * num_relations, width))

    @torch.no_grad()
    def fit(self, facts: Ints, embeddings: torch.Tensor) -> None:
        """Take the means of `embeddings` as they now are, over the training `facts`."""
        subject, relation = with_inverses(facts, len(self.means) // 2).T[:2]
        pairs = np.sort(relation * len(embeddings) + subject)  # Far faster than the hashing of np.unique.
        relation, subject = np.divmod(pairs[run_starts(pairs)], len(embeddings))
        self.trained.zero_()[torch.as_tensor(subject)] = True
        sizes = np.bincount(relation, minlength=len(self.means))
        self.means.copy_(_weighted_sums(embeddings, subject, 1 / sizes[relation], relation, len(self.means)))
        # A relation that training never saw says nothing, so the mean of all entities stands in.
        self.means[torch.as_tensor(sizes == 0)] = embeddings[self.trained].mean(dim=0)

    def table(self, history: History, embeddings: torch.Tensor) -> torch.Tensor:
        """`embeddings`, with each untrained entity moved towards its relations' means, step by step."""
        new = np.flatnonzero(~as_numpy(self.trained))
        edges = history.latest_edges(new, history.cutoff, _EDGES_READ)
        if not len(edges.gap):
            return embeddings
        row = owners(edges.offsets)
        starts = run_starts(row, edges.gap)  # One run for each entity and step, latest first.
        sizes = np.diff(starts, append=len(row))
        steps = np.bincount(row[starts], minlength=len(new))
        later_steps = np.arange(len(starts)) - (np.cumsum(steps) - steps)[row[starts]]
        weights = np.repeat((1 - self.keep) * self.keep**later_steps / sizes, sizes)
        moved = _weighted_sums(self.means, edges.relation, weights, row, len(new))
        moved += take(embeddings, new) * like(moved, self.keep**steps)[:, None]
        return embeddings.index_copy(0, to_device(new, moved.device), moved)

    def subjects(self, queries: Ints, table: torch.Tensor) -> torch.Tensor:
        """The queries' own embeddings, an untrained one moved towards the mean of the relation asked."""
        embeddings = take(table, queries[:, SUBJECT])
        estimate = torch.lerp(take(self.means, queries[:, RELATION]), embeddings, self.keep)
        return torch.where(take(self.trained, queries[:, SUBJECT])[:, None], embeddings, estimate)


def _weighted_sums(
    table: torch.Tensor, rows: Ints, weights: np.ndarray, groups: Ints, count: int
) -> torch.Tensor:
    return group_sums(take(table, rows) * like(table, weights)[:, None], groups, count)
