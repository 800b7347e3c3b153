"""How alike a query's pair of entities and its support's are: M(support) . M(query)."""

import numba
import numpy as np
import torch
from torch import nn

from tkgrl.arrays import Floats, Ints
from tkgrl.nn.indexing import take, values

_OBJECTS_A_BLOCK = 64  # Their hidden rows stay in the cache while every query passes.


class Similarity(nn.Module):
    """M(x) = x + W2 relu(W1 x + b1) + b2, for x = [subject; object]. Scores omit a query's constant."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_subject, self.of_object = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width, bias=False)
        self.output = nn.Linear(4 * width, 2 * width)

    @torch.no_grad()
    def start_as_match(self) -> None:
        """Set weights under which a pair scores by how like each entity's h is to the other's embedding.

        Four ReLUs make |a + b| - |a - b|, which is positive where a and b agree in sign.
        """
        own = torch.eye(self.of_object.in_features)
        crossed = own.roll(len(own) // 2, dims=0)
        for weights in self.parameters():
            weights.mul_(0.1)
        self.of_subject.weight += torch.cat([own, -own, own, -own])
        self.of_object.weight += torch.cat([crossed, -crossed, -crossed, crossed])
        self.output.weight[0] += torch.tensor([0.1, -0.1]).repeat_interleave(2 * len(own))
        self.output.bias[0] += 4  # Keeps that part of the support positive, whatever its own match.

    def forward(self, subjects: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
        hidden = (self.of_subject(subjects) + self.of_object(objects)).relu()
        return torch.cat([subjects, objects], dim=1) + self.output(hidden)

    def sampled(
        self, supports: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor, rows: Ints
    ) -> torch.Tensor:
        """[Q, K]: each query with its own `rows` [Q, K] of `objects`. `supports` have been through M."""
        own, hidden = (
            take(table, rows.ravel()).unflatten(0, rows.shape) for table in (objects, self.of_object(objects))
        )
        hidden = hidden.add_(self.of_subject(subjects)[:, None]).relu_()
        direct = own @ supports.chunk(2, dim=1)[1][:, :, None]
        return torch.baddbmm(direct, hidden, (supports @ self.output.weight)[:, :, None])[:, :, 0]

    def everyone(
        self, supports: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor, hidden: torch.Tensor
    ) -> Floats:
        """[Q, objects], without gradients. `hidden` is `of_object(objects)`."""
        direct, weights = supports.chunk(2, dim=1)[1] @ objects.T, supports @ self.output.weight
        add = _add_hidden_scores if direct.device.type == "cpu" else plain_add_hidden_scores
        add(direct, weights, self.of_subject(subjects), hidden)
        return values(direct)


def plain_add_hidden_scores(
    scores: torch.Tensor, weights: torch.Tensor, subjects: torch.Tensor, objects: torch.Tensor
) -> None:
    """Add `weights[q] . relu(subjects[q] + objects[o])` to each score, in torch alone."""
    for row, weight, subject in zip(scores, weights, subjects, strict=True):
        row.addmv_((objects + subject).relu_(), weight)


def _add_hidden_scores(*tensors: torch.Tensor) -> None:
    _hidden_scores(*map(values, tensors))


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # Lets the sum be vectorised.
def _hidden_scores(scores: Floats, weights: Floats, subjects: Floats, objects: Floats) -> None:
    for first in range(0, len(objects), _OBJECTS_A_BLOCK):
        for query in range(len(scores)):
            weight, subject = weights[query], subjects[query]
            for candidate in range(first, min(first + _OBJECTS_A_BLOCK, len(objects))):
                total, own = np.float32(0), objects[candidate]
                for unit in range(len(own)):
                    hidden = subject[unit] + own[unit]
                    total += weight[unit] * (np.float32(0) if hidden < 0 else hidden)
                scores[query, candidate] += total
