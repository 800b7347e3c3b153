"""LGH-HKF: a local encoder mixed with the global history. docs/lgh-hkf.md lists its departures."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, layer_norm, normalize

from tkgrl._utils.arrays import Ints
from tkgrl._utils.layers import uniform_parameter
from tkgrl._utils.settings import redefault, setting
from tkgrl._utils.tensors import Scores, as_scores, group_logsumexp, like, take, to_device
from tkgrl.data.columns import OBJECT, PAIR_OBJECT, QUERY_STEP, RELATION, SUBJECT, pairs_of, queries_of
from tkgrl.data.dataset import mostly_lasting, with_inverses
from tkgrl.data.graph.history import Counts, History
from tkgrl.interfaces.forecaster import Names, Space
from tkgrl.interfaces.training import Update
from tkgrl.models.entity_sample import EntitySample, ends
from tkgrl.models.evolving import Decoder, Evolved, EvolvingConfig, EvolvingForecaster, SnapshotUnit, States

# Where facts last, the answer is mostly in the latest snapshot. Dropout blurs it on its way to the decoder.
_FOR_LASTING_FACTS = {
    "epochs": 4,
    "window": 1,
    "layers": 1,
    "width": 200,
    "channels": 6,
    "dropout": 0.0,
    "weight_decay": 0.0,
    "size_power": 2.0,
    "copying_start": True,
    "global_share": 0.5,
}

_NO_CHANCE = -1e4  # A log-probability. Minus infinity would make gradients NaN.


@dataclass(frozen=True)
class LGHConfig(EvolvingConfig):
    """`configs/lgh-hkf-paper.toml` has the paper's settings."""

    epochs: int = redefault(EvolvingConfig, "epochs", 10)
    width: int = redefault(EvolvingConfig, "width", 128)
    channels: int = redefault(EvolvingConfig, "channels", 12)
    idle_entities: int = redefault(EvolvingConfig, "idle_entities", 750)
    batch_size: int = redefault(EvolvingConfig, "batch_size", 512)
    learning_rate: float = redefault(EvolvingConfig, "learning_rate", 3e-3)

    backward_pass: bool = setting(True, "also read the window from its latest snapshot back")
    copying_start: bool = setting(False, "start from weights that rank a subject's latest neighbours first")
    global_share: float = setting(0.3, "weight of the global history for entities (alpha)", 0.001, 0.999)
    relation_global_share: float = setting(0.3, "the same for relations", 0.001, 0.999)
    frequency: float = setting(0.05, "logit of each earlier occurrence of an answer (k); 0 drops the term", 0)
    learn_frequency: bool = setting(True, "learn k for entities and for relations, starting from that value")
    hard_mask: bool = setting(False, "give the global history's other candidates no chance, not a logit of 0")
    steady_time: bool = setting(True, "standardise the time vectors, so that later dates look like training")

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        return dict(_FOR_LASTING_FACTS) if mostly_lasting(facts) else {}


class BackwardPass(nn.Module):
    """The second half of a BiGRU. It starts as no change to the first."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, width)
        self.of_forward = nn.Parameter(torch.eye(width))
        self.of_backward = nn.Parameter(torch.zeros(width, width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, start: torch.Tensor, inputs: list[torch.Tensor], ahead: torch.Tensor) -> torch.Tensor:
        """The forward pass's last state `ahead`, merged with one that read `inputs` from last to first."""
        back = start
        for heard in reversed(inputs):
            back = normalize(self.cell(heard, back))
        return normalize(torch.addmm(self.bias, ahead, self.of_forward).addmm_(back, self.of_backward))


class LocalEncoder(SnapshotUnit):
    """Graph layers and GRUs forwards over the window, and GRUs back again."""

    def __init__(self, config: LGHConfig, num_relations: int) -> None:
        super().__init__(config, num_relations)
        width = config.width
        self.entity_cell = nn.GRUCell(width, width)
        self.edge_norms = nn.ModuleList(nn.BatchNorm1d(2) for _ in range(config.layers))
        # For each layer, a convolution of width 1: the weights of subject and relation, and a bias.
        self.edge_mixes = uniform_parameter(2, config.layers, 3)
        self.entities_back = BackwardPass(width, width) if config.backward_pass else None
        self.relations_back = BackwardPass(2 * width, width) if config.backward_pass else None
        if config.copying_start:
            self._pass_neighbours_on()

    @torch.no_grad()
    def _pass_neighbours_on(self) -> None:
        """From a random start, training learns facts by heart and never finds that the window holds them."""
        self.edge_mixes.copy_(torch.tensor([1.0, 0.2, 0.0]))
        self.edge_mixes[1:] *= 0.02  # Later layers start by keeping what the first has heard.
        for matrix in (*self.from_edges, *self.active_loops, *self.idle_loops):
            matrix.mul_(0.1).diagonal().add_(1)
        cell = self.entity_cell
        for weights in cell.parameters():
            weights.mul_(0.1)
        cell.weight_ih.chunk(3)[2].diagonal().add_(1)  # The part that proposes the new state.

    def messages(self, layer: int, subjects: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        subjects, relations = self.edge_norms[layer](torch.stack([subjects, relations], dim=1)).unbind(1)
        of_subject, of_relation, bias = self.edge_mixes[layer]
        return of_subject * subjects + of_relation * relations + bias

    def forward(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        entities = start
        relations: torch.Tensor = self.relations
        relation_inputs, entity_inputs, trail = [], [], []
        for facts in window:
            relation_inputs.append(self.relation_inputs(entities, facts))
            relations = normalize(self.relation_cell(relation_inputs[-1], relations))
            entity_inputs.append(self.convolved(entities, relations, facts))
            entities = normalize(self.entity_cell(entity_inputs[-1], entities))
            trail.append(entities)
        if self.entities_back and self.relations_back:
            entities = self.entities_back(start, entity_inputs, entities)
            relations = self.relations_back(self.relations, relation_inputs, relations)
        return Evolved(entities, relations, trail)


class TimeVectors(nn.Module):
    """One vector that grows with the step, and one that turns with it."""

    def __init__(self, config: LGHConfig) -> None:
        super().__init__()
        self._steady = config.steady_time
        self.rates, self.phases = (nn.Parameter(torch.randn(2, config.width)) for _ in range(2))

    def forward(self, step: int) -> tuple[torch.Tensor, ...]:
        growing, turning = step * self.rates + self.phases
        vectors = torch.stack([growing, turning.sin()])
        # A training batch has one step, so its batch norm does this. The running statistics do not.
        return (layer_norm(vectors, vectors.shape[1:]) if self._steady else vectors).unbind()


class HeadInputs(NamedTuple):
    """What both decoders of a head read."""

    states: tuple[torch.Tensor, ...]  # Two for each query, and the time vectors.
    candidates: torch.Tensor
    seen: Counts  # Of each query's earlier answers, as rows of `candidates`.


class Head(nn.Module):
    """A distribution over `size` candidates."""

    def __init__(self, config: LGHConfig, share: float, size: int) -> None:
        super().__init__()
        self._config, self._share, self._size = config, share, size
        self.local = Decoder(config, inputs=4)
        self.historical = Decoder(config, inputs=4)
        self.log_frequency_factor = nn.Parameter(torch.zeros(()))

    @property
    def frequency(self) -> torch.Tensor | float:
        """k"""
        return self._config.frequency * (
            self.log_frequency_factor.exp() if self._config.learn_frequency else 1
        )

    def forward(self, question: HeadInputs) -> torch.Tensor:
        """Log-probabilities [queries, candidates], where `question` has every candidate."""
        local = (self.local(*question.states) @ question.candidates.T).log_softmax(dim=1)
        listed, rest = self._global(question)
        historical = rest[:, None].repeat(1, self._size)
        historical[question.seen.rows, question.seen.ids] = listed
        return self._mixed(historical, local, question.seen)

    def loss(
        self, question: HeadInputs, answers: Ints, log_weights: torch.Tensor | float = 0.0
    ) -> torch.Tensor:
        """The mean of -log p. `log_weights` says how many candidates each stands for."""
        logits = self.local(*question.states) @ question.candidates.T + log_weights
        local = -cross_entropy(logits, to_device(answers, logits.device), reduction="none")
        (listed, rest), seen = self._global(question), question.seen
        places = np.arange(len(answers))
        of_answers = np.flatnonzero(seen.ids == answers[seen.rows])
        places[seen.rows[of_answers]] = len(answers) + of_answers
        return -self._mixed(take(torch.cat([rest, listed]), places)[:, None], local[:, None], seen).mean()

    def _global(self, question: HeadInputs) -> tuple[torch.Tensor, torch.Tensor]:
        """The global log-probability of each earlier answer, and for each query that of any other."""
        query_vectors = self.historical(*question.states)
        rows, ids, counts = question.seen
        logits = torch.linalg.vecdot(take(query_vectors, rows), take(question.candidates, ids))
        logits = logits + self.frequency * like(logits, counts)
        # The mask multiplies the logits, so each other candidate adds exp(0) to the total.
        other = _NO_CHANCE if self._config.hard_mask else 0.0
        others = like(logits, self._size - np.bincount(rows, minlength=len(query_vectors)))
        groups = np.concatenate([rows, np.arange(len(query_vectors))])
        totals = group_logsumexp(torch.cat([logits, others.log() + other]), groups, len(query_vectors))
        return logits - take(totals, rows), other - totals

    def _mixed(self, historical: torch.Tensor, local: torch.Tensor, seen: Counts) -> torch.Tensor:
        if self._config.hard_mask:
            empty = to_device(np.bincount(seen.rows, minlength=len(local)) == 0, local.device)
            historical = torch.where(empty[:, None], local, historical)
        return torch.logaddexp(historical + math.log(self._share), local + math.log(1 - self._share))


class LGHHKF(EvolvingForecaster):
    """Mixes a distribution from the latest snapshots with one over all that has happened before."""

    config_class = LGHConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "width": [64, 128, 200],
        "layers": [1, 2],
        "dropout": (0, 0.5),
        "window": [1, 2, 3, 6],
        "global_share": (0.1, 0.9),
        "frequency": (0.01, 1),
    }
    config: LGHConfig

    def __init__(self, config: LGHConfig, names: Names) -> None:
        super().__init__(config, names)
        self.encoder = LocalEncoder(config, self.num_relations)
        self.time = TimeVectors(config)
        self.entity_head = Head(config, config.global_share, self.num_entities)
        self.relation_head = Head(config, config.relation_global_share, 2 * self.num_relations)
        if config.copying_start:
            self.entity_head.local.start_as_copy()
            self.entity_head.historical.start_as_copy()

    def evolved(self, start: torch.Tensor, window: list[Ints]) -> Evolved:
        return self.encoder(start, window)

    def score(self, history: History, queries: Ints) -> Scores:
        seen = history.answer_counts(queries[:, SUBJECT], queries[:, RELATION])
        return as_scores(self.entity_head(self._for_entities(self.all_states(history), queries, seen)))

    def score_relations(self, history: History, pairs: Ints) -> Scores:
        seen = history.relation_counts(pairs[:, SUBJECT], pairs[:, PAIR_OBJECT])
        return as_scores(self.relation_head(self._for_relations(self.all_states(history), pairs, seen)))

    def update(self, history: History, facts: Ints, rng: np.random.Generator) -> Update:
        window = self.window(history)
        directed = with_inverses(facts, self.num_relations)
        answers = history.answer_counts(directed[:, SUBJECT], directed[:, RELATION])
        links = history.relation_counts(directed[:, SUBJECT], directed[:, OBJECT])
        needed = [*ends([*window, facts]), answers.ids]
        sample = EntitySample.drawn(needed, self.config.idle_entities, self.num_entities, rng)
        states = self.states(window, sample)
        weight = to_device(sample.stands_for, self.device)
        directed = sample.renumbered(directed)
        answers = answers._replace(ids=sample.rows(answers.ids))
        for_entities = self._for_entities(states, queries_of(directed), answers)
        return self.weighed(
            self.entity_head.loss(for_entities, directed[:, OBJECT], weight.log()),
            self.relation_head.loss(
                self._for_relations(states, pairs_of(directed), links), directed[:, RELATION]
            ),
            states.straying @ weight,
            len(directed),
        )

    def _for_entities(self, states: States, queries: Ints, seen: Counts) -> HeadInputs:
        inputs = take(states.entities, queries[:, SUBJECT]), take(states.relations, queries[:, RELATION])
        return HeadInputs((*inputs, *self.time(int(queries[0, QUERY_STEP]))), states.entities, seen)

    def _for_relations(self, states: States, pairs: Ints, seen: Counts) -> HeadInputs:
        inputs = take(states.entities, pairs[:, SUBJECT]), take(states.entities, pairs[:, PAIR_OBJECT])
        return HeadInputs((*inputs, *self.time(int(pairs[0, QUERY_STEP]))), states.relations, seen)
