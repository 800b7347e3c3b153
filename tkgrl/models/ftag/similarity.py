"""How alike a query's pair of entities and its support's are: M(support) . M(query)."""

import torch
from torch import nn

from tkgrl._kernels.hidden_scores import add_hidden_scores
from tkgrl.core.arrays import Ints
from tkgrl.nn.indexing import take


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
    ) -> torch.Tensor:
        """[Q, objects], without gradients. `hidden` is `of_object(objects)`."""
        direct, weights = supports.chunk(2, dim=1)[1] @ objects.T, supports @ self.output.weight
        add_hidden_scores(direct, weights, self.of_subject(subjects), hidden)
        return direct
