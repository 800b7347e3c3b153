"""How PathSum trains: from any pretrained start, the policy, then the review, then any merged walk."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints, distinct_queries
from tkgrl._utils.distributed import process_group
from tkgrl._utils.tensors import as_numpy, numbers
from tkgrl._utils.workers import made_ahead
from tkgrl.agents.base_config import critic_use, taught
from tkgrl.agents.pathsum.choices import Choices, sampled_reward
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.training import walk_phase
from tkgrl.agents.pathsum.deep.walk import MergedWalk
from tkgrl.agents.pathsum.inputs import Inputs
from tkgrl.agents.pathsum.network import Network
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.review import Labels, Review
from tkgrl.agents.pathsum.review_examples import ReviewExamples, gather_examples
from tkgrl.agents.pathsum.start import start_weights
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.reading import Traces
from tkgrl.data.columns import OBJECT, QUERY_STEP, queries_of
from tkgrl.envs.critic import CriticPredictions
from tkgrl.interfaces.training import Optimisation, Phase, Update

_STANDARDISING_QUERIES, _LEAD_QUERIES = 2048, 150_000
_LEAD_QUERIES_BESIDE_STATISTICS = 50_000  # Those tell how far to trust a lead.
_LEAST_BATCHES = 150  # In an epoch. Small data gets them from smaller batches.
_REVIEW_WEIGHT_DECAY = 0.4
_UPDATING_RATE = 1e-4  # Of plain Adam. Higher ones lose more to noise than the newer facts teach.
_RUNS = 8
_SAMPLED_FLOOR = 1e-3  # Under the log of a sampled probability, which is often 0.


class _Batch(NamedTuple):
    """All of a batch of the policy's that no weight goes into."""

    facts: Ints
    choices: Choices
    inputs: Inputs
    chances: list[Floats]  # That each action ends on the answer.


@dataclass(frozen=True)
class PathSumTraining:
    """Declares the phases for the training `facts` [F, 4], inverses included."""

    config: PathSumConfig
    time_scales: TimeScales
    traces: Traces
    facts: Ints
    critic: CriticPredictions | None = None
    learns_on: bool = False  # Whether the weights are trained already, and these facts are a few newer ones.

    def start_phase(self, policy: PathSumPolicy) -> Phase:
        """It takes no step, but is validated, so that the policy's phase has to beat it."""

        def prepare() -> None:
            policy.network.load_state_dict(start_weights(self.config) or {}, strict=False)

        return Phase("start", 1, 0, lambda epoch, rng: iter(()), prepare=prepare)

    def fit_inputs(self, policy: PathSumPolicy, rng: np.random.Generator) -> None:
        """Fit what takes no gradient: the leads, the statistics, and the scale of each input."""
        config, facts = self.config, self.facts
        most = _LEAD_QUERIES_BESIDE_STATISTICS if config.statistics else _LEAD_QUERIES
        sample = facts[rng.permutation(len(facts))[:most]].astype(np.int64)
        timed = self._asked(queries_of(sample), rng)
        policy.choose_leads(self.traces, timed, sample[:, OBJECT])
        policy.gather(self.traces, self.time_scales, facts)
        first = np.arange(min(len(sample), _STANDARDISING_QUERIES))
        policy.network.standardise(policy.read(self.traces, timed.take(first))[1])

    def policy_phase(self, policy: PathSumPolicy) -> Phase:
        config, facts = self.config, self.facts
        queries = min(len(facts), config.epoch_queries)
        batches = self._batches(queries)

        def drawn(rng: np.random.Generator) -> Iterator[tuple[Ints, TimedQueries]]:
            for rows in np.array_split(rng.permutation(len(facts))[:queries], batches):
                batch = taught(facts[process_group().shard(rows)].astype(np.int64), config, self.critic, rng)
                yield batch, self._asked(queries_of(batch), rng)

        def featured(batch: tuple[Ints, TimedQueries]) -> _Batch | None:
            batch_facts, asked = batch
            if not len(batch_facts):
                return None
            choices, inputs = policy.features(self.traces, asked)
            return _Batch(batch_facts, choices, inputs, choices.chances(batch_facts[:, OBJECT]))

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            for batch in made_ahead(featured, drawn(rng), _reading_threads(policy.network)):
                yield Update(None, 0) if batch is None else self._policy_update(policy, batch, rng)

        optimisation = self._optimisation(policy.network, config.weight_decay)
        return Phase(
            "policy",
            config.epochs,
            batches,
            run_epoch,
            optimisation,
            optional=config.settled_start != "random",
        )

    def review_phase(self, review: Review, policy: PathSumPolicy, rng: np.random.Generator) -> Phase:
        config, traces = self.config, self.traces
        queries = distinct_queries(queries_of(self.facts))[0]
        queries = queries[rng.permutation(len(queries))[: config.review_queries]].astype(np.int64)
        timed = self._asked(queries, rng)
        batches = self._batches(len(queries))
        sample = rng.random(_STANDARDISING_QUERIES)
        gathered = list[ReviewExamples]()

        def prepare() -> None:
            # Each process gathers the examples that it will learn from, and at least one query's.
            shard = process_group().shard(np.arange(max(len(queries), process_group().size))) % len(queries)
            size = config.review_candidates // 2
            gathered.append(
                gather_examples(policy, traces, timed.take(shard), queries[shard, QUERY_STEP], size)
            )
            if (count := gathered[0].size) and not self.learns_on:
                shortlist, _ = gathered[0].take((sample * count).astype(np.int64))
                review.network.standardise(review.read(traces, shortlist))
                review.trained.fill_(True)

        def run_epoch(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            [examples] = gathered

            def read(rows: Ints) -> tuple[Inputs, Labels] | None:
                shortlist, labels = examples.take(rows)
                return (review.read(traces, shortlist), labels) if len(rows) else None

            drawn = np.array_split(_shuffled_runs(examples.size, batches, rng), batches)
            for batch in made_ahead(read, drawn, _reading_threads(review.network)):
                yield (
                    Update(None, 0) if batch is None else Update(review.loss(*batch), len(batch[0].relation))
                )

        optimisation = self._optimisation(review.network, _REVIEW_WEIGHT_DECAY)
        return Phase("review", config.epochs, batches, run_epoch, optimisation, prepare, optional=True)

    def walk_phase(self, walk: MergedWalk, policy: PathSumPolicy) -> Phase:
        """The walk learns beside the finished policy, so it takes on only what that cannot do."""

        @torch.no_grad()
        def by_routes(rows: Ints, rng: np.random.Generator) -> tuple[TimedQueries, Floats]:
            facts = self.facts[rows].astype(np.int64)
            asked = self._asked(queries_of(facts), rng)
            return asked, as_numpy(policy.eval()(self.traces, asked).probability(facts[:, OBJECT]))

        phase = walk_phase(walk, self.config, self.traces.history, self.facts, by_routes)
        return replace(phase, optional=True)

    def _policy_update(self, policy: PathSumPolicy, batch: _Batch, rng: np.random.Generator) -> Update:
        facts, choices = batch.facts, policy.weigh(batch.choices, batch.inputs)
        config, answers, credit = self.config, facts[:, OBJECT], None
        if self.critic is not None and critic_use(config) == "reward":
            rows = self.critic.rows(facts)
            entities, probabilities = self.critic.entities[rows], self.critic.probabilities[rows]
            credit = choices.payouts(
                entities, config.critic_weight * probabilities * (entities != answers[:, None])
            )
        if config.estimator == "exact":
            reward = choices.expected(batch.chances) + (choices.expected(credit) if credit else 0)
            floor = 0.0
        else:
            reward = sampled_reward(choices, answers, config.rollouts, rng, credit)
            floor = _SAMPLED_FLOOR
        loss = -(reward + floor).log().mean()
        figures = numbers({"reward": reward.mean(), "log_reward": -loss, "entropy": _entropy(choices)})
        in_reach = np.count_nonzero(choices.partners == answers[choices.actions[1].query])
        return Update(loss, len(facts), figures | {"answer_in_reach": in_reach / len(answers)})

    def _asked(self, queries: Ints, rng: np.random.Generator) -> TimedQueries:
        hidden = self.time_scales.draw_hidden(len(queries), self.config.hidden_share, rng)
        return self.time_scales.asked(self.traces.history, queries, hidden)

    def _batches(self, queries: int) -> int:
        fewest = 1 if self.learns_on else min(_LEAST_BATCHES, math.ceil(queries / 16))
        return max(math.ceil(queries / self.config.batch_size), fewest)

    def _optimisation(self, network: Network, weight_decay: float) -> Optimisation:
        if self.learns_on:
            return Optimisation(network.parameters(), _UPDATING_RATE, max_gradient_norm=1.0)
        return Optimisation(
            network.parameters(),
            self.config.learning_rate,
            weight_decay,
            max_gradient_norm=1.0,
            schedule="linear",
            warmup=0.1,
            muon=network.matrices() if self.config.muon else (),
        )


def _reading_threads(network: Network) -> int:
    """Features are made on the CPU. A network that is elsewhere leaves it free to make them ahead."""
    return max(torch.get_num_threads(), 1 if network.relations.is_cpu else 2)


def _shuffled_runs(count: int, batches: int, rng: np.random.Generator) -> Ints:
    """The numbers below `count`, shuffled but for runs of neighbours, of which a batch gets `_RUNS`.

    Examples are in time order, and those of one step share much of what has to be looked up.
    """
    length = max(count // (batches * _RUNS), 1)
    runs = (np.arange(count) + rng.integers(length)) // length
    return np.argsort(rng.permutation(count // length + 2)[runs], kind="stable")


@torch.no_grad()
def _entropy(choices: Choices) -> torch.Tensor:
    return -choices.totals(*(part.policy * (part.policy + 1e-30).log() for part in choices.actions)).mean()
