"""CluSTeR's two stages as a forecaster. `agent.py` adds how they train."""

from typing import ClassVar, NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.beam import Beam, beam_search, search_parts
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.agents.cluster.reasoner import Clues, Reasoner, choose_paths, clue_graphs
from tkgrl.agents.cluster.searcher import Searcher, SearchPolicy
from tkgrl.data.columns import QUERY_STEP, RELATION, STEP, SUBJECT
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import Walker
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.paths import ClueGraph, Hop, Path, Support, over_all_dates

_UNREACHED = 1e-3  # What Stage 1 gives an entity besides its paths.


class Stages(NamedTuple):
    """What each stage makes of some queries, all [Q, entities]."""

    searched: Floats  # The summed probability of Stage 1's paths.
    candidates: Bools  # Where the beam ends.
    reasoned: Floats  # Stage 2's logits.


class ClusterModel(Forecaster):
    """Searches the past for clue paths, and ranks the answers from the dated graphs that they form."""

    config_class = ClusterConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "hops": [1, 2],
        "beam": [16, 32, 64],
        "dropout": (0, 0.6),
        "greedy_share": (0, 1),
    }
    config: ClusterConfig
    reasoning_share: torch.Tensor  # Of Stage 2 in the score: 0 until it has been trained.

    def __init__(self, config: ClusterConfig, names: Names) -> None:
        super().__init__(config, names)
        self.searcher = Searcher(config, self.num_entities, self.num_relations)
        self.reasoner = Reasoner(config, self.num_entities, self.num_relations)
        self.register_buffer("reasoning_share", torch.zeros((), dtype=torch.float64))

    def search(
        self, history: History, queries: Ints, rng: np.random.Generator | None = None
    ) -> tuple[Beam, Ints]:
        """The beam, and the last actions of the paths that it keeps. With `rng` it is randomised."""
        config = self.config
        policy = SearchPolicy(self.searcher, queries[:, RELATION])
        walker = Walker(history, config.rules)
        beam = beam_search(policy, walker, queries, config.beam, config.greedy_share, rng)
        return beam, choose_paths(beam, config.beam, config.distinct_clues, config.greedy_share, rng)

    @torch.no_grad()
    def stages(self, history: History, queries: Ints) -> Stages:
        parts = []
        for part in search_parts(queries, self.config.rules, self.config.beam):
            beam, chosen = self.search(history, part)
            searched = as_numpy(beam.entity_weights("sum"))
            candidates = np.zeros(searched.shape, dtype=bool)
            candidates[
                beam.levels[-1].query[owners(beam.actions.offsets)[chosen]], beam.actions.entity[chosen]
            ] = True
            reasoned = self.reasoner(part, clue_graphs(beam, chosen, self.config.graphs))
            parts.append((searched, candidates, as_numpy(reasoned)))
        return Stages(*map(np.concatenate, zip(*parts, strict=True)))

    def score(self, history: History, queries: Ints) -> Floats:
        return self.combined(self.stages(history, queries), self.reasoning_share.item())

    def combined(self, stages: Stages, share: float) -> Floats:
        """The scores when Stage 2 has `share` of them."""
        searched, candidates, reasoned = map(torch.from_numpy, stages)
        if self.config.ranking == "mixed" or not share:
            return torch.lerp((searched + _UNREACHED).log_(), reasoned, share).numpy()
        lowest = reasoned.masked_fill(~candidates, torch.inf).amin(dim=1, keepdim=True)
        highest = reasoned.masked_fill(candidates, -torch.inf).amax(dim=1, keepdim=True)
        return torch.where(candidates, reasoned, reasoned - (highest - lowest + 1).clamp(min=0)).numpy()

    @torch.no_grad()
    def reached(self, history: History, queries: Ints) -> Floats:
        walked = self.stages(history, queries).searched > 0
        walked &= history.degree(queries[:, SUBJECT])[:, None] > 0
        return np.exp(self.log_probabilities(history, queries)) * walked

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        beam, _ = self.search(history, query[None])
        searched = as_numpy(beam.entity_weights("sum"))[0]
        return [
            Support(
                [
                    *over_all_dates(beam.paths(answer, None, "sum")),
                    Path(_UNREACHED, (Hop("reasoning", answer, ()),)),
                ],
                float(searched[answer]) + _UNREACHED,
            )
            for answer in answers.tolist()
        ]

    @torch.no_grad()
    def clues(self, history: History, query: Ints) -> list[ClueGraph]:
        clues: Clues = clue_graphs(*self.search(history, query[None]), self.config.graphs)
        edges = np.stack([clues.source, clues.relation, clues.target, query[QUERY_STEP] - clues.gap], axis=1)
        edges = edges[clues.relation < self.num_relations]
        return [
            list(map(tuple, edges[edges[:, STEP] == step].tolist())) for step in np.unique(edges[:, STEP])
        ]
