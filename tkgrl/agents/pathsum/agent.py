"""PathSum as a `Forecaster`. docs/pathsum.md explains the method."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Floats, Ints, owners
from tkgrl._utils.workers import side_by_side, threads_for
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.deep.jumps import jump_chances, jump_distribution, jump_supports
from tkgrl.agents.pathsum.deep.network import RELATION_TABLES
from tkgrl.agents.pathsum.deep.paths import WalkPaths
from tkgrl.agents.pathsum.deep.training import walk_phase
from tkgrl.agents.pathsum.deep.walk import MergedWalk, Walked
from tkgrl.agents.pathsum.evidence import support
from tkgrl.agents.pathsum.limits import limits_of_merged_walk, limits_of_routes, reached_by_routes
from tkgrl.agents.pathsum.network import Network, PortableNetwork
from tkgrl.agents.pathsum.phases import PathSumTraining
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.relations import RelationWalk, mixed_support, stand_ins
from tkgrl.agents.pathsum.review import Review
from tkgrl.agents.pathsum.start import start_weights
from tkgrl.agents.pathsum.time_scales import TimedQueries, TimeScales
from tkgrl.agents.pathsum.traces.objects import close_in_time
from tkgrl.agents.pathsum.traces.reading import Traces, traces_of
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names, Space, locked
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Support
from tkgrl.interfaces.searching import SearchLimits
from tkgrl.interfaces.spanning import across_steps
from tkgrl.interfaces.training import Context, Phase

_FEWEST_CORRECTING, _CORRECTING_FACTS = 200, 1_500
_FEWEST_A_THREAD = 64  # Queries.
_ADAPTING_FACTS, _ADAPTING_REPLAYS = 10_000, 6_000  # Fewer than in training, since someone is waiting.


class PathSum(Forecaster):
    """Sums a walk policy over all of its paths: by routes of up to two hops, and deeper by a merged walk."""

    config_class = PathSumConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "partners": [24, 48, 96],
        "width": [32, 64, 128],
        "weight_decay": (0.01, 1),
        "hidden_share": (0, 0.4),
        "review_share": (0, 1),
    }
    normalised = shares_batches = reads_background = True
    config: PathSumConfig

    def __init__(self, config: PathSumConfig, names: Names) -> None:
        super().__init__(config, names)
        self.attributes = (
            Attributes.of_entities(names.entities) if config.groups else Attributes.none(self.num_entities)
        )
        self.time_scales = TimeScales()
        # If set, the step from which each entity is known, in rising order. No walk ends on one before then.
        self.known_from: Ints | None = None
        self.policy = PathSumPolicy.of(config, self.num_relations, self.attributes.informative)
        self.review = (
            Review(config, self.num_relations, self.attributes.informative) if config.review else None
        )
        self.walk = MergedWalk(config, self.num_relations) if config.merged_walk else None

    @classmethod
    def check_config(cls, agent: str, config: PathSumConfig) -> None:
        start_weights(config)

    def phases(self, context: Context) -> list[Phase]:
        if self._is_static:
            return [self._static_phase(context)]
        facts, known = context.facts, context.history.facts()
        if not np.isin(facts[:, RELATION], known[:, RELATION]).any():
            # The one-shot task: only the other relations have traces.
            facts = known
        self.time_scales.fit(facts)
        facts = self._directed(facts)
        training = PathSumTraining(
            self.config, self.time_scales, self._traces(context.history), facts, context.beliefs
        )
        training.fit_inputs(self.policy, context.rng)
        phases = [training.policy_phase(self.policy)]
        if self.config.settled_start != "random":
            phases.insert(0, training.start_phase(self.policy))
        if self.review is not None:
            phases.append(training.review_phase(self.review, self.policy, context.rng))
        if self.walk is not None:
            phases.append(training.walk_phase(self.walk, self.policy))
        return phases

    def updating_phases(self, history: History, facts: Ints, rng: np.random.Generator) -> list[Phase]:
        """The policy and any review learn on. The statistics and any merged walk stay as they are."""
        training = PathSumTraining(
            self.config, self.time_scales, self._traces(history), self._directed(facts), learns_on=True
        )
        phases = [training.policy_phase(self.policy)]
        if self.review is not None and self.review.trained:
            phases.append(training.review_phase(self.review, self.policy, rng))
        return phases

    def _static_phase(self, context: Context) -> Phase:
        assert self.walk is not None
        facts = self._directed(context.facts)
        chances = jump_chances(context.history, facts)

        def jumping(rows: Ints, rng: np.random.Generator) -> tuple[TimedQueries, Floats]:
            return _undated(queries_of(facts[rows])), chances[rows]

        return walk_phase(self.walk, self.config, context.history, facts, jumping)

    def adapt(self, history: History, facts: Ints) -> None:
        """Fit all that needs no gradient.

        Time scales and leads come from `facts`, and the statistics from all of `history`.
        """
        self.time_scales.fit(facts)
        traces = self._traces(history)
        directed = with_inverses(facts[-_ADAPTING_FACTS:], self.num_relations)
        self.policy.choose_leads(
            traces, self.time_scales.asked(history, queries_of(directed)), directed[:, OBJECT]
        )
        self.policy.gather(traces, self.time_scales, self._directed(history.facts()), _ADAPTING_REPLAYS)

    def correct(self, history: History, facts: Ints) -> None:
        """Once it is adapted, correct the pretrained policy by how it would have done on `facts`.

        They are sampled from the later half. A shorter stretch can be all one burst, which misleads.
        """
        if len(facts) >= _FEWEST_CORRECTING:
            later = facts[len(facts) // 2 :]
            rows = np.linspace(0, len(later) - 1, min(len(later), _CORRECTING_FACTS)).astype(np.int64)
            directed = with_inverses(later[rows], self.num_relations)
            asked = self.time_scales.asked(history, queries_of(directed))
            self.policy.fit_correction(self._traces(history), asked, directed[:, OBJECT])

    def choices(self, history: History, queries: Ints) -> Choices:
        """The policy's first actions for `queries` [Q, 3], which may be of any steps."""
        asked = self.time_scales.asked(history, queries)
        choices, inputs = self.policy.features(self._traces(history), asked)
        if self.known_from is not None:
            choices.actions[0].jump_targets = np.searchsorted(self.known_from, asked.before, side="right")
        return self.policy.weigh(choices, inputs)

    @across_steps
    def score(self, history: History, queries: Ints) -> Floats:
        if self._is_static:
            shares = jump_distribution(history, queries[:, RELATION])
        else:
            shares, threads = (
                np.empty((len(queries), self.num_entities), np.float32),
                threads_for(self.device),
            )

            def fill(rows: Ints) -> None:
                shares[rows] = self._by_routes(history, queries[rows])

            most = max(math.ceil(len(queries) / threads), _FEWEST_A_THREAD)
            side_by_side(fill, close_in_time(history, queries[:, QUERY_STEP], most), threads)
        for rows, walked in self._walked_in_parts(history, queries):
            walked.distribution(shares[rows])
        return torch.from_numpy(shares).log_().numpy()

    def _by_routes(self, history: History, queries: Ints) -> Floats:
        """[Q, entities]: the policy's distribution, after any review."""
        choices = self.choices(history, queries)
        shares = choices.distribution()
        if self.review is not None and self.review.trained:
            self.review.revise(choices, shares)
        return shares

    def search_limits(self) -> SearchLimits:
        return (limits_of_merged_walk if self._walks else limits_of_routes)(self.config)

    @across_steps
    @torch.no_grad()
    def walks_reach(self, history: History, queries: Ints) -> Bools:
        with locked(self):
            if self._is_static:
                reached = np.zeros((len(queries), self.num_entities), dtype=bool)
            else:
                reached = reached_by_routes(self.choices(history, queries), self.config.hops)
            for rows, walked in self._walked_in_parts(history, queries):
                for level in walked.levels[1:]:
                    reached[rows][owners(level.offsets), level.entity] = True
        return reached

    def _walked_in_parts(self, history: History, queries: Ints) -> Iterator[tuple[slice, Walked]]:
        """Any merged walk, for as many `queries` at a time as training took."""
        size = self.config.walk_batch_size
        for start in range(0, len(queries) if self._walks else 0, size):
            yield slice(start, start + size), self.walked(history, queries[start : start + size])

    @torch.no_grad()
    def walked(self, history: History, queries: Ints) -> Walked:
        """The merged walk of `queries` [Q, 3]."""
        assert self.walk is not None
        return self.walk(
            history, _undated(queries) if self._is_static else self.time_scales.asked(history, queries)
        )

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        if self._is_static:
            supports = jump_supports(history, int(query[RELATION]), answers)
        else:
            choices = self.choices(history, query[None])
            supports = [support(choices, answer, limit) for answer in answers.tolist()]
        if not self._walks:
            return supports
        paths = WalkPaths(self.walked(history, query[None]))
        return [
            paths.beside(other, answer, limit)
            for other, answer in zip(supports, answers.tolist(), strict=True)
        ]

    def score_relations(self, history: History, pairs: Ints) -> Floats:
        return np.log(
            RelationWalk(self._traces(history), int(pairs[0, QUERY_STEP])).distribution(pairs[:, :2])
        )

    def support_relations(self, history: History, pair: Ints, answers: Ints, limit: int) -> list[Support]:
        return RelationWalk(self._traces(history), int(pair[QUERY_STEP])).support(pair[:2], answers)

    def score_like(self, history: History, queries: Ints, supports: Ints) -> Floats:
        relations, weights = stand_ins(self._traces(history), supports, int(queries[0, RELATION]))
        shares = np.zeros((len(queries), self.num_entities))
        for relation, weight in zip(relations.T, weights.T, strict=True):
            shares += weight[:, None] * np.exp(self.score(history, np.insert(queries, 1, relation, axis=1)))
        return np.log(shares)

    def support_like(
        self, history: History, query: Ints, example: Ints, answers: Ints, limit: int
    ) -> list[Support]:
        [relations], [weights] = stand_ins(self._traces(history), example[None], int(query[RELATION]))
        each = [self.support(history, np.insert(query, 1, r), answers, 2 * limit) for r in relations]
        return [mixed_support(list(supports), weights) for supports in zip(*each, strict=True)]

    def grown(self, growth: Growth) -> Self:
        """Entities have no weights. A new relation is its own lead, and has no statistics of its own.

        Beside statistics its weights are zero, as all were at the start. Otherwise they are the mean.
        """
        model, names = growth.copied(self), growth.new.entities
        grouped = self.attributes.informative
        model.attributes = Attributes.of_entities(names, 0) if grouped else Attributes.none(len(names))
        for network in (module for module in model.modules() if isinstance(module, Network)):
            row = 0.0 if isinstance(network, PortableNetwork) else None
            growth.add_relations(network, "relations", row)
            for bag in range(len(network.bag_relations)):
                growth.add_relations(network.bag_relations, str(bag), row)
        for layer in model.walk.layers if model.walk is not None else ():
            for table in RELATION_TABLES:
                growth.add_relations(layer, table)
        all_relations = torch.arange(2 * model.num_relations, device=self.device)
        model.policy.leads = all_relations.repeat(len(self.policy.leads), 1)
        old = torch.arange(2 * self.num_relations, device=self.device)
        model.policy.leads[:, growth.relation_ids(old)] = growth.relation_ids(self.policy.leads)
        if model.policy.statistics is not None:
            model.policy.statistics.renumber(growth.relation_ids, 2 * model.num_relations)
        return model

    @property
    def _is_static(self) -> bool:
        """Traces count dated facts, so in a static graph the merged walk is all that learns."""
        return self.names.timeline.static

    @property
    def _walks(self) -> bool:
        return self.walk is not None and bool(self.walk.trained)

    def _directed(self, facts: Ints) -> Ints:
        """With their inverses, in half the memory. Rows that are drawn from these must be widened again."""
        return with_inverses(facts.astype(np.int32), self.num_relations)

    def _traces(self, history: History) -> Traces:
        return traces_of(history, self.time_scales.scheme(self.attributes, self.config.count_rows))


def _undated(queries: Ints) -> TimedQueries:
    """For a static graph, where a query's step says only which fact is hidden from it."""
    subject, relation, step = queries.T.astype(np.int64, order="C")
    return TimedQueries(subject, relation, step, step)
