"""CyGNet: copy a past answer of the query, or generate any entity. docs/cygnet.md lists the departures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, distinct_queries
from tkgrl._utils.layers import uniform_parameter, xavier_parameter
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import Scores, as_scores, group_sums, put_rows, take, to_device
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT, by_step, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.paths import Hop, Path, Support
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update

_MASK = -100.0  # The log of the copy probability outside the vocabulary.
_PENALTY = 0.01


@dataclass(frozen=True)
class CyGNetConfig(Config):
    epochs: int = setting(6, "passes over the training facts", 0, 100_000)
    width: int = setting(200, "width of the embeddings", 1, limits.WIDTH)
    copy_share: float = setting(0.8, "weight of copy mode in the mixture (alpha)", 0.001, 0.999)
    batch_size: int = setting(1024, "most training queries in an update; none spans two steps", 1, 65_536)
    learning_rate: float = setting(2.5e-3, "AMSGrad's peak learning rate", 0, 10)
    schedule: Literal["linear", "constant"] = setting("linear", "warm up and decay to zero, or hold the rate")


class Logits(NamedTuple):
    """One mode's logits for Q queries, as a part for each distinct entity and each distinct relation."""

    by_entity: torch.Tensor
    entity_rows: Ints
    by_relation: torch.Tensor  # With the bias and the time's part.
    relation_rows: Ints

    def rows(self, queries: Ints) -> torch.Tensor:
        """[queries, entities]"""
        by_entity = take(self.by_entity, self.entity_rows[queries])
        return by_entity.add_(take(self.by_relation, self.relation_rows[queries]))

    def cells(self, queries: Ints, entities: Ints) -> torch.Tensor:
        """The logit of each of `entities` for the query beside it."""
        width = self.by_entity.shape[1]
        by_entity = take(self.by_entity.view(-1), self.entity_rows[queries] * width + entities)
        return by_entity + take(self.by_relation.view(-1), self.relation_rows[queries] * width + entities)


class Side(nn.Module):
    """One direction's network. Each mode's layer is a matrix for each of [entity; relation; time]."""

    def __init__(self, num_entities: int, num_relations: int, width: int) -> None:
        super().__init__()
        self.entities, self.relations, self.tick = (
            xavier_parameter(rows, width) for rows in (num_entities, num_relations, 1)
        )
        shapes = [(num_entities, width)] * 3 + [(num_entities,)]
        self.copy, self.generate = (
            nn.ParameterList(uniform_parameter(3 * width, *shape) for shape in shapes) for _ in range(2)
        )

    def forward(self, queries: Ints) -> list[Logits]:
        """Of copy mode, before its tanh, and of generation mode, for queries that share one step."""
        subjects, subject_rows = np.unique(queries[:, SUBJECT], return_inverse=True)
        relations, relation_rows = np.unique(queries[:, RELATION] % len(self.relations), return_inverse=True)
        entity = take(self.entities, subjects)
        relation = take(self.relations, relations)
        time = float(queries[0, QUERY_STEP] + 1) * self.tick.detach()
        linear = nn.functional.linear
        return [
            Logits(
                linear(entity, of_entity),
                subject_rows,
                linear(relation, of_relation) + linear(time, of_time, bias),
                relation_rows,
            )
            for of_entity, of_relation, of_time, bias in (self.copy, self.generate)
        ]

    def penalty(self) -> torch.Tensor:
        return (
            _PENALTY
            * torch.stack([t.square().mean() for t in (self.entities, self.relations, self.tick)]).sum()
        )


class CyGNet(Forecaster):
    """Mixes a distribution over the query's past answers with one over all entities."""

    config_class = CyGNetConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [64, 128, 200],
        "copy_share": (0.1, 0.95),
    }
    config: CyGNetConfig

    def __init__(self, config: CyGNetConfig, names: Names) -> None:
        super().__init__(config, names)
        self.for_objects, self.for_subjects = (
            Side(self.num_entities, self.num_relations, config.width) for _ in range(2)
        )

    def phases(self, context: Context) -> list[Phase]:
        batches = [
            batch
            for facts in by_step(context.facts)
            for side in np.split(with_inverses(facts, self.num_relations), 2)
            for batch in np.array_split(side, math.ceil(len(side) / self.config.batch_size))
        ]

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for facts in batches:
                queries, rows = distinct_queries(queries_of(facts))
                modes = self._modes(context.history.until(facts[0, STEP]), queries)
                copied, generated = (
                    take(mode.view(-1), rows * self.num_entities + facts[:, OBJECT]) for mode in modes
                )
                loss = -self._mixed(copied, generated).mean() + self._side(queries).penalty()
                yield Update(loss, len(facts))

        optimisation = Optimisation(
            self.parameters(),
            self.config.learning_rate,
            max_gradient_norm=math.inf,
            schedule=self.config.schedule,
            amsgrad=True,
        )
        return [Phase("model", self.config.epochs, len(batches), run_epoch, optimisation)]

    def score(self, history: History, queries: Ints) -> Scores:
        scores = torch.empty(len(queries), self.num_entities, dtype=torch.float32, device=self.device)
        backwards = queries[:, RELATION] >= self.num_relations
        for side in filter(np.any, (~backwards, backwards)):
            put_rows(scores, np.flatnonzero(side), self._mixed(*self._modes(history, queries[side])))
        return as_scores(scores)

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        subject, relation, _ = query.tolist()
        share = self.config.copy_share
        copied, generated = (mode[0].double().exp() for mode in self._modes(history, query[None]))
        past = history.past_answers(query[:1], query[1:2])
        supports = []
        for answer in answers.tolist():
            steps = past.step[past.entity == answer].tolist()
            edges = np.array([(subject, relation, answer, t) for t in steps], dtype=np.int64).reshape(-1, 4)
            copy = Hop.over("fact" if steps else "copy", answer, edges)
            paths = [Path((1 - share) * generated[answer].item(), (Hop("generate", answer, ()),))]
            if steps or not len(past.step):
                paths.append(Path(share * copied[answer].item(), (copy,)))
            supports.append(Support(paths, sum(path.weight for path in paths)))
        return supports

    def _side(self, queries: Ints) -> Side:
        return self.for_objects if queries[0, RELATION] < self.num_relations else self.for_subjects

    def _modes(self, history: History, queries: Ints) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probabilities [Q, entities] of the two modes, for queries of one step and direction."""
        copy, generate = self._side(queries)(queries)
        rows, vocabulary, _ = history.answer_counts(queries[:, SUBJECT], queries[:, RELATION])
        listed = copy.cells(rows, vocabulary).tanh()
        listed = listed - take(group_sums(listed.exp(), rows, len(queries)), rows).log()
        # With an empty vocabulary the mask covers every entity, and so cancels.
        empty = np.flatnonzero(np.bincount(rows, minlength=len(queries)) == 0)
        copied = listed.new_full((len(queries), self.num_entities), _MASK)
        copied[to_device(empty, self.device)] = copy.rows(empty).tanh().log_softmax(dim=1)
        copied[to_device(rows, self.device), to_device(vocabulary, self.device)] = listed
        return copied, generate.rows(np.arange(len(queries))).log_softmax(dim=1)

    def _mixed(self, copied: torch.Tensor, generated: torch.Tensor) -> torch.Tensor:
        share = self.config.copy_share
        return torch.logaddexp(copied + math.log(share), generated + math.log(1 - share))
