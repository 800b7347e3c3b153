"""The repetitive score: a layer over all entities, plus how often each has answered before."""

import numpy as np
import torch
from torch import nn

from tkgrl.arrays import Ints
from tkgrl.graph.history import History
from tkgrl.models.hip.config import HIPConfig
from tkgrl.nn.indexing import take
from tkgrl.nn.layers import dropout, xavier_parameter

_PENALTY = 0.01


class Repetition(nn.Module):
    def __init__(self, config: HIPConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self._config = config
        self.entities = xavier_parameter(num_entities, config.width)
        self.relations = xavier_parameter(2 * num_relations, config.width)
        self.output = nn.Linear(2 * config.width, num_entities)

    def forward(self, history: History, subjects: Ints, relations: Ints) -> torch.Tensor:
        """Logits [queries, entities]."""
        given = torch.cat([take(self.entities, subjects), take(self.relations, relations)], dim=1)
        logits = self.output(dropout(given, self._config.repetition_dropout * self.training))
        rows, answers, counts = history.answer_counts(subjects, relations)
        cells = tuple(torch.as_tensor(index, device=logits.device) for index in (rows, answers))
        capped = torch.as_tensor(np.minimum(counts, self._config.count_cap)).to(logits)
        return logits.index_put_(cells, capped, accumulate=True)

    def penalty(self) -> torch.Tensor:
        return _PENALTY * (self.entities.square().mean() + self.relations.square().mean())
