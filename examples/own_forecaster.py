"""A forecaster from outside the package. From this folder: tkgrl train --agent own_forecaster:Latest"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

import tkgrl
from tkgrl.extend import Context, Floats, History, Ints, Optimisation, Phase, Update, owners, with_inverses


@dataclass(frozen=True)
class LatestConfig(tkgrl.Config):
    epochs: int = 2
    edges: int = 100  # Each field becomes a flag: --edges 50


class Latest(tkgrl.Forecaster):
    """Expects whoever the subject has dealt with lately, and learns which relations lead to which."""

    config_class = LatestConfig

    def __init__(self, config: LatestConfig, names: tkgrl.Names) -> None:
        super().__init__(config, names)
        self.leads_to = torch.nn.Parameter(torch.zeros(2 * self.num_relations, 2 * self.num_relations))

    def logits(self, history: History, queries: Ints) -> torch.Tensor:
        edges = history.latest_edges(queries[:, 0], now=queries[:, 2], limit=self.config.edges)
        rows, relation, entity, gap = (
            torch.tensor(a, device=self.device) for a in (owners(edges.offsets), *edges[1:])
        )
        weights = self.leads_to[torch.tensor(queries[:, 1], device=self.device)[rows], relation].exp() / gap
        floor = torch.full((len(queries), self.num_entities), 1e-3, device=self.device)
        return floor.index_put((rows, entity), weights, accumulate=True).log()

    def score(self, history: History, queries: Ints) -> Floats:
        return self.logits(history, queries).cpu().numpy()

    def phases(self, context: Context) -> list[Phase]:
        asked = with_inverses(context.facts, self.num_relations)
        batches = len(asked) // 128 + 1

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for batch in np.array_split(rng.permutation(asked), batches):
                logits, answers = self.logits(context.history, batch[:, [0, 1, 3]]), torch.tensor(batch[:, 2])
                yield Update(torch.nn.functional.cross_entropy(logits, answers.to(self.device)), len(batch))

        return [Phase("model", self.config.epochs, batches, run_epoch, Optimisation(self.parameters(), 0.05))]
