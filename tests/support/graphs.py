"""Small synthetic graphs, and forecasters for testing what surrounds a forecaster."""

from dataclasses import dataclass

import numpy as np
import torch

import tkgrl
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.forecaster import Names
from tkgrl.interfaces.training import Optimisation, Phase, Update


def random_facts(seed, count=300, entities=12, relations=3, steps=20):
    return np.random.default_rng(seed).integers(0, [entities, relations, entities, steps], (count, 4))


def names(entities=12, relations=3):
    return Names(
        Vocabulary("entity", (f"e{i}" for i in range(entities))),
        Vocabulary("relation", (f"r{i}" for i in range(relations))),
        Timeline(),
    )


def dataset_of(facts, valid_from=14, test_from=17, entities=12, relations=3):
    facts, named = np.array(facts), names(entities, relations)
    split = np.digitize(facts[:, 3], [valid_from, test_from])
    splits = (facts[split == i] for i in range(3))
    return tkgrl.Dataset("tiny", named.entities, named.relations, named.timeline, *splits, synthetic=True)


def edges_of(facts, relations=3):
    """Each fact and its inverse, as a list of tuples."""
    rows = np.asarray(facts).tolist()
    return [(s, r, o, t) for s, r, o, t in rows] + [(o, r + relations, s, t) for s, r, o, t in rows]


def unit(rows):
    return rows / rows.norm(dim=-1, keepdim=True)


@torch.no_grad()
def shaken(model, spread=0.3):
    """`model` with no weight or running statistic left at a start, such as zero, that would hide its part."""
    for weights in model.parameters():
        weights += spread * torch.randn_like(weights)
    for name, statistic in model.named_buffers():
        if name.endswith(("mean", "var", "variance")):
            statistic += spread * torch.rand_like(statistic)
    return model


class Popularity(tkgrl.Forecaster):
    """Ranks entities by how many visible facts they are in."""

    def score(self, history, queries):
        counts = np.bincount(history.facts()[:, [0, 2]].ravel(), minlength=self.num_entities)
        return np.tile(np.log1p(counts), (len(queries), 1))


@dataclass(frozen=True)
class TwoPhaseConfig(tkgrl.Config):
    epochs: int = 3
    patience: int = 0
    rate: float = 0.3


class TwoPhase(tkgrl.Forecaster):
    """Learns a table from subjects, then one from relations. It draws from both random streams."""

    config_class = TwoPhaseConfig

    def __init__(self, config, names):
        super().__init__(config, names)
        self.by_subject = torch.nn.Parameter(torch.randn(self.num_entities, self.num_entities))
        self.by_relation = torch.nn.Parameter(torch.zeros(2 * self.num_relations, self.num_entities))

    def score(self, history, queries):
        return self.by_subject[queries[:, 0]] + self.by_relation[queries[:, 1]]

    def phases(self, context):
        def run_epoch(epoch, rng):
            for _ in range(4):
                facts = rng.choice(context.facts, 16)
                logits = torch.nn.functional.dropout(self.score(None, facts), 0.2)
                answers = torch.tensor(facts[:, 2], device=self.device)
                yield Update(torch.nn.functional.cross_entropy(logits, answers), len(facts))

        settings = {"learning_rate": self.config.rate, "schedule": "linear", "average": 0.5}
        return [
            Phase(name, self.config.epochs, 4, run_epoch, Optimisation([table], **settings))
            for name, table in (("first", self.by_subject), ("second", self.by_relation))
        ]


def rows_of(ragged):
    items = list(zip(*(column.tolist() for column in ragged[1:]), strict=True))
    return [items[start:end] for start, end in zip(ragged.offsets[:-1], ragged.offsets[1:], strict=True)]
