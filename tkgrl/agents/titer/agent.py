"""TITer as a `Forecaster`. docs/titer.md lists its departures from the paper."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl.agents.beam import Beam, beam_search, search_parts
from tkgrl.agents.reinforce import Reinforce
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.agents.titer.inductive import InductiveMean
from tkgrl.agents.titer.network import TiterNetwork, TiterPolicy
from tkgrl.agents.walking import training_reward
from tkgrl.core.arrays import Floats, Ints
from tkgrl.core.distributed import process_group
from tkgrl.data.dataset import with_inverses
from tkgrl.envs.walk import Walker
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Support, jump_path
from tkgrl.interfaces.training import Context, Optimisation, Phase, Update
from tkgrl.nn.indexing import take

_JUMP_DECAY = 1.0
_JUMP_ANYWHERE = 1e-3  # The part of a jump that is spread evenly, so that no entity is impossible.


class Titer(Forecaster):
    """Walks from the subject over dated facts, and answers with where its walks end."""

    config_class = TiterConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "hops": [1, 2, 3],
        "rollouts": [16, 32, 64],
        "wanted_dropout": (0, 0.6),
        "subject_dropout": (0, 0.6),
        "jump": (0.005, 0.3),
    }
    normalised = shares_batches = True
    config: TiterConfig

    def __init__(self, config: TiterConfig, names: Names) -> None:
        super().__init__(config, names)
        ticks = 24 if names.timeline.unit == "day" else 1  # The authors count ICEWS in hours.
        self.network = TiterNetwork(config, self.num_entities, self.num_relations, ticks)
        self.inductive = InductiveMean(
            self.num_entities, self.num_relations, config.entity_width, config.inductive_keep
        )

    def phases(self, context: Context) -> list[Phase]:
        config, network = self.config, self.network
        walker = Walker(context.history, config.rules)
        reinforce = Reinforce(
            walker,
            training_reward(config, context),
            config.objective,
            config.rollouts,
            config.discount,
            config.guided,
            config.reward_floor,
        )
        facts = with_inverses(context.facts, self.num_relations)
        batches = math.ceil(len(facts) / config.batch_size)
        self.inductive.fit(context.facts, network.entities)

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for number, rows in enumerate(np.array_split(rng.permutation(len(facts)), batches)):
                if not len(batch := facts[process_group().shard(rows)]):
                    yield Update(None, 0)
                    continue
                policy = TiterPolicy(
                    network, network.entities, take(network.entities, batch[:, 0]), batch[:, 1]
                )
                bonus = config.entropy_bonus * config.entropy_decay ** (epoch * batches + number)
                yield reinforce.update(policy, batch, rng, bonus)
            self.inductive.fit(context.facts, network.entities)

        optimisation = Optimisation(
            network.parameters(),
            config.learning_rate,
            config.weight_decay,
            decoupled_decay=False,
            max_gradient_norm=config.max_gradient_norm,
            schedule=config.schedule,
        )
        return [Phase("policy", config.epochs, batches, run_epoch, optimisation)]

    def score(self, history: History, queries: Ints) -> Floats:
        weights = torch.from_numpy(self._walked(history, queries))
        if self.config.jump:
            jumping = torch.from_numpy(self._jump_shares(history, queries))[:, None]
            weights.lerp_(self._jumps(history, queries[:, 1]), jumping)
        shares = weights.div_(weights.sum(dim=1, keepdim=True)).numpy()
        with np.errstate(divide="ignore"):
            return np.log(shares, out=shares)

    @torch.no_grad()
    def reached(self, history: History, queries: Ints) -> Floats:
        walked = self._walked(history, queries)
        return walked * ((history.degree(queries[:, 0]) > 0) / walked.sum(axis=1))[:, None]

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        queries, pooling = query[None], self.config.pooling
        beam = self._search(history, queries, self._embeddings(history))
        share = float(self._jump_shares(history, queries)[0]) if self.config.jump else 0.0
        walked, jumped = beam.entity_weights(pooling)[0], self._jumps(history, queries[:, 1])[0]
        supports = []
        for answer in answers.tolist():
            paths = [path.scaled(1 - share) for path in beam.paths(answer, limit, pooling)]
            jump = jump_path(history, int(query[1]), answer, share * float(jumped[answer]))
            supports.append(Support([*paths, jump], (1 - share) * float(walked[answer]) + jump.weight))
        return supports

    def grown(self, growth: Growth) -> Self:
        model = growth.copied(self)
        growth.add_entities(model.network, "entities")
        growth.add_entities(model.inductive, "trained", False)
        growth.add_relations(model.network, "relations")
        growth.add_relations(model.inductive, "means")
        return model

    def _walked(self, history: History, queries: Ints) -> Floats:
        config, table = self.config, self._embeddings(history)
        parts = search_parts(queries, config.rules, config.beam)
        return np.concatenate(
            [self._search(history, part, table).entity_weights(config.pooling) for part in parts]
        )

    def _embeddings(self, history: History) -> torch.Tensor:
        entities = self.network.entities
        return self.inductive.table(history, entities) if self.config.inductive_mean else entities

    def _search(self, history: History, queries: Ints, table: torch.Tensor) -> Beam:
        config = self.config
        subjects = (
            self.inductive.subjects(queries, table) if config.inductive_mean else take(table, queries[:, 0])
        )
        policy = TiterPolicy(self.network, table, subjects, queries[:, 1])
        return beam_search(policy, Walker(history, config.rules), queries, config.beam)

    def _jump_shares(self, history: History, queries: Ints) -> Floats:
        """A subject without facts has nowhere to walk, so all of its forecast is the jump."""
        return np.where(history.degree(queries[:, 0]) > 0, self.config.jump, 1).astype(np.float32)

    def _jumps(self, history: History, relations: Ints) -> torch.Tensor:
        """[Q, entities]: a distribution that favours whoever has lately been the object of each relation."""
        distinct, rows = np.unique(relations, return_inverse=True)
        counts = torch.from_numpy(history.object_counts(distinct, _JUMP_DECAY)).float()
        counts += _JUMP_ANYWHERE * counts.sum(dim=1, keepdim=True).clamp(min=1) / self.num_entities
        return take(counts / counts.sum(dim=1, keepdim=True), rows)
