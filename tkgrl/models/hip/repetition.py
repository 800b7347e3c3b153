"""The repetitive score: a layer over all entities, plus a bonus for each earlier answer."""

import numpy as np
import torch
from torch import nn

from tkgrl.core.arrays import Ints, owners
from tkgrl.graph.history import History
from tkgrl.models.hip.config import HIPConfig
from tkgrl.nn.indexing import take
from tkgrl.nn.layers import dropout, xavier_parameter
from tkgrl.nn.transfers import like, to_device

_PENALTY = 0.01


class Repetition(nn.Module):
    def __init__(self, config: HIPConfig, num_entities: int, num_relations: int) -> None:
        super().__init__()
        self._config = config
        self.entities = xavier_parameter(num_entities, config.width)
        self.relations = xavier_parameter(2 * num_relations, config.width)
        self.output = nn.Linear(2 * config.width, num_entities)
        if config.repeats == "recent":
            self.repeat_bonus = nn.Parameter(torch.tensor([6.0, 1.0]))  # An intercept and a slope.

    def forward(self, history: History, subjects: Ints, relations: Ints) -> torch.Tensor:
        """Logits [queries, entities]."""
        given = torch.cat([take(self.entities, subjects), take(self.relations, relations)], dim=1)
        logits = self.output(dropout(given, self._config.repetition_dropout * self.training))
        rows, answers, bonus = self._bonuses(history, subjects, relations)
        cells = tuple(to_device(index, logits.device) for index in (rows, answers))
        return logits.index_put_(cells, bonus, accumulate=True)

    def _bonuses(self, history: History, subjects: Ints, relations: Ints) -> tuple[Ints, Ints, torch.Tensor]:
        """The row, the entity and the extra logit of each earlier answer."""
        if self._config.repeats == "count":
            rows, answers, counts = history.answer_counts(subjects, relations)
            return (
                rows,
                answers,
                like(self.entities, np.minimum(counts, self._config.count_cap)),
            )
        past, size = history.past_answers(subjects, relations), len(self.entities)
        cells, places = np.unique(owners(past.offsets) * size + past.entity, return_inverse=True)
        weights = np.bincount(places, 1 / (history.present(np.array([history.cutoff])) - past.step))
        intercept, slope = self.repeat_bonus
        return cells // size, cells % size, intercept + slope * like(slope, np.log(weights))

    def penalty(self) -> torch.Tensor:
        return _PENALTY * (self.entities.square().mean() + self.relations.square().mean())
