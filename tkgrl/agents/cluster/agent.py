"""CluSTeR as a `Forecaster`, and how it trains: the search, the reasoning, both together, then their mix."""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import nn

from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.tensors import as_numpy, group_sums, like, to_device
from tkgrl.agents.base_config import taught, training_reward
from tkgrl.agents.beam import Beam, beam_search, search_parts
from tkgrl.agents.cluster.config import ClusterConfig
from tkgrl.agents.cluster.reasoner import Clues, Reasoner, choose_paths, clue_graphs
from tkgrl.agents.cluster.searcher import Searcher, SearchPolicy
from tkgrl.agents.feature_reader import FeatureReader
from tkgrl.agents.walking import WalkingAgent
from tkgrl.algorithms.log_reward import check_not_negative
from tkgrl.data.columns import ALWAYS, OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import Walks
from tkgrl.interfaces.forecaster import Names, Space, locked
from tkgrl.interfaces.paths import ClueGraph, Hop, Path, Support, over_all_dates
from tkgrl.interfaces.searching import SearchLimits, beam_limits
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update

_UNREACHED = 1e-3  # What Stage 1 gives an entity besides its paths.

_REWARD_FLOOR = 1e-3
_NO_CHANCE = -1e4  # Stands for the log-probability of a masked action, where that must be finite.
_FIRST_SHARE, _SHARES = 0.1, (0.04, 0.07, 0.1, 0.15, 0.25, 0.4, 0.7)  # Of Stage 2 in the score.


class Stages(NamedTuple):
    """What each stage makes of some queries, all [Q, entities]."""

    searched: Floats  # The summed probability of Stage 1's paths.
    candidates: Bools  # Where the beam ends.
    reasoned: Floats  # Stage 2's logits.


class ClusterModel(WalkingAgent):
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
        config, walker = self.config, self.walker(history)
        policy = self._policies(walker, learning=self.training)(queries)
        beam = beam_search(policy, walker, queries, config.beam, config.greedy_share, rng)
        return beam, choose_paths(beam, config.beam, config.distinct_clues, config.greedy_share, rng)

    def _learning_policy(self, queries: Ints) -> SearchPolicy:
        return SearchPolicy(self.searcher, queries[:, RELATION])

    @property
    def _feature_reader(self) -> FeatureReader | None:
        return self.searcher.reader

    @torch.no_grad()
    def stages(self, history: History, queries: Ints) -> Stages:
        parts = []
        for part in search_parts(queries, self.walker(history), self.config.beam):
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
        walked &= history.has_facts(queries[:, SUBJECT])[:, None]
        return np.exp(self.log_probabilities(history, queries)) * walked

    def search_limits(self) -> SearchLimits:
        return beam_limits(
            self.walk_rules(), f"a higher --delta ({self.config.delta:,}), and no limit on --reach"
        )

    def walks_reach(self, history: History, queries: Ints) -> Bools:
        with locked(self):
            return self.stages(history, queries).searched > 0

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
        steps = np.where(clues.gap > 0, query[QUERY_STEP] - clues.gap, ALWAYS)
        edges = np.stack([clues.source, clues.relation, clues.target, steps], axis=1)
        edges = edges[clues.relation < self.num_relations]
        return [
            list(map(tuple, edges[edges[:, STEP] == step].tolist())) for step in np.unique(edges[:, STEP])
        ]


def beam_probability(logits: Floats, ends: Walks, answers: Ints) -> Floats:
    """[Q]: Stage 2's probability of the answer among the distinct `ends` of its beam, else 0."""
    listed = np.full(logits.shape, -np.inf, dtype=np.float32)
    listed[ends.query, ends.entity] = logits[ends.query, ends.entity]
    return torch.from_numpy(listed).softmax(dim=1).numpy()[np.arange(len(answers)), answers]


class ClusterTraining:
    """Declares the phases of `model`, and computes their losses."""

    def __init__(self, model: ClusterModel, context: Context) -> None:
        self._model, self._config, self._context = model, model.config, context
        self._facts = with_inverses(context.facts, model.num_relations)
        self._batches = math.ceil(len(self._facts) / model.config.batch_size)
        self._reward = training_reward(model.config, context)

    def phases(self) -> list[Phase]:
        model, config = self._model, self._config

        def phase(name: str, learner: nn.Module, rate: float) -> Phase:
            optimisation = Optimisation(
                learner.parameters(), rate, max_gradient_norm=1.0, schedule=config.schedule
            )
            run_epoch = partial(self._run_epoch, learner is not model.reasoner, learner is not model.searcher)
            return Phase(
                name, config.epochs, self._batches, run_epoch, optimisation, optional=learner is model
            )

        phases = [
            phase("policy", model.searcher, config.learning_rate),
            phase("reasoning", model.reasoner, config.learning_rate),
            phase("joint", model, config.learning_rate * config.joint_rate),
        ]
        if config.ranking == "mixed":
            phases.append(
                Phase(
                    "search",
                    min(config.epochs, 1),
                    len(_SHARES),
                    self._choose_share,
                    chooses=("reasoning_share",),
                )
            )
        return phases

    def update(self, facts: Ints, searches: bool, reasons: bool, rng: np.random.Generator) -> Update:
        """The losses of the stages that learn, for finding the objects of `facts` [B, 4]."""
        model = self._model
        config = self._config
        queries = queries_of(facts)
        answers = facts[:, OBJECT]
        with torch.set_grad_enabled(searches):
            beam, chosen = model.search(self._context.history, queries, rng if searches else None)
        ends = beam.walker.step(beam.levels[-1], beam.actions, chosen)
        figures = {"beam_recall": len(np.unique(ends.query[ends.entity == answers[ends.query]])) / len(facts)}
        loss = torch.zeros((), device=model.device)
        reasoned: Floats = np.zeros(len(facts))
        if reasons:
            logits = model.reasoner(queries, clue_graphs(beam, chosen, config.graphs))
            loss = nn.functional.cross_entropy(logits, to_device(answers, model.device))
            figures["reasoning_loss"] = loss.item()
            if searches:
                reasoned = beam_probability(as_numpy(logits), ends, answers)
        if searches:
            takes_log = config.algorithm == "log-reward"
            if takes_log:  # Every last hop counts, in the beam or not.
                chosen = beam.possible(np.arange(len(beam.policy)))
                ends = beam.walker.step(beam.levels[-1], beam.actions, chosen)
            rewards = self._reward(facts[ends.query], ends.entity, ends.gap, rng)
            if takes_log:
                check_not_negative(rewards)
            rewards *= 1 + reasoned[ends.query] * (ends.entity == answers[ends.query])
            paid = np.flatnonzero(rewards)
            log_chances = beam.log_probabilities(chosen[paid])
            payments = like(log_chances, rewards[paid])
            earned = group_sums(log_chances.exp() * payments, ends.query[paid], len(facts))
            gain = (earned + _REWARD_FLOOR).log() if takes_log else earned
            if config.estimator == "reinforce":  # The mean over a beam of R log P.
                sizes = like(payments, np.bincount(ends.query))
                gain = group_sums(log_chances * payments, ends.query[paid], len(facts)) / sizes
            first_hop = beam.log_policies[0].clamp(min=_NO_CHANCE)
            entropy = -(first_hop.exp() @ first_hop) / len(facts)
            loss = loss - gain.mean() - config.entropy_bonus * entropy
            figures |= {"reward": earned.mean().item(), "entropy": entropy.item()}
        return Update(loss, len(facts), figures)

    def _run_epoch(
        self, searches: bool, reasons: bool, epoch: int, rng: np.random.Generator
    ) -> Iterator[Update]:
        self._model.searcher.train(searches)
        self._model.reasoning_share.fill_(_FIRST_SHARE if reasons else 0.0)
        order = rng.permutation(len(self._facts))
        facts = taught(self._facts, self._config, self._context.beliefs, rng)
        for rows in np.array_split(order, self._batches):
            yield self.update(facts[rows], searches, reasons, rng)

    def _choose_share(self, epoch: int, rng: np.random.Generator) -> Iterator[Update]:
        merits = {}
        for share in _SHARES:
            self._model.reasoning_share.fill_(share)
            validation = self._context.validate(self._model.score)
            merits[share] = validation.mrr
            yield Update(None, len(validation.ranks), {"mrr_of_candidate": validation.mrr})
        self._model.reasoning_share.fill_(max(merits, key=merits.__getitem__))


class Cluster(ClusterModel):
    """CluSTeR's two stages, with the phases that train them."""

    def phases(self, context: Context) -> list[Phase]:
        return ClusterTraining(self, context).phases()
