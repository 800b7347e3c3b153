"""PathSum as a `Forecaster`. docs/pathsum.md explains the method."""

from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl.agents.pathsum.choices import Choices
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.evidence import support
from tkgrl.agents.pathsum.network import Network, PortableNetwork
from tkgrl.agents.pathsum.phases import PathSumTraining
from tkgrl.agents.pathsum.policy import PathSumPolicy
from tkgrl.agents.pathsum.relations import RelationWalk, mixed_support, stand_ins
from tkgrl.agents.pathsum.review import Review
from tkgrl.agents.pathsum.start import start_weights
from tkgrl.agents.pathsum.time_scales import TimeScales
from tkgrl.agents.pathsum.traces.reading import Traces, traces_of
from tkgrl.data.attributes import Attributes
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, queries_of
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Support
from tkgrl.interfaces.training import Context, Phase

_ADAPTING_FACTS, _ADAPTING_REPLAYS = 10_000, 6_000  # Fewer than in training, since someone is waiting.


class PathSum(Forecaster):
    """Sums a walk policy of up to two hops over all of its paths, then reviews the top answers."""

    config_class = PathSumConfig
    search_space: ClassVar[Space] = {
        "learning_rate": (0.0003, 0.02),
        "partners": [24, 48, 96],
        "width": [32, 64, 128],
        "weight_decay": (0.01, 1),
        "hidden_share": (0, 0.4),
        "review_share": (0, 1),
    }
    normalised = shares_batches = True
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

    @classmethod
    def check_config(cls, agent: str, config: PathSumConfig) -> None:
        start_weights(config)

    def phases(self, context: Context) -> list[Phase]:
        facts, known = context.facts, context.history.facts()
        if not np.isin(
            facts[:, RELATION], known[:, RELATION]
        ).any():  # The one-shot task: only the background has traces.
            facts = known
        self.time_scales.fit(facts)
        facts = self._directed(facts)
        training = PathSumTraining(
            self.config, self.time_scales, self._traces(context.history), facts, context.beliefs
        )
        phases = [training.policy_phase(self.policy, context.rng)]
        if self.config.settled_start != "random":
            phases.insert(0, training.start_phase(self.policy))
        if self.review is not None:
            phases.append(training.review_phase(self.review, self.policy, context.rng))
        return phases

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

    def choices(self, history: History, queries: Ints) -> Choices:
        """The policy's first actions for `queries` [Q, 3], which may be of any steps."""
        traces = self._traces(history)
        if self.known_from is not None:
            traces.jump_targets = int(
                np.searchsorted(self.known_from, queries[:, QUERY_STEP].min(), side="right")
            )
        return self.policy(traces, self.time_scales.asked(history, queries))

    def score(self, history: History, queries: Ints) -> Floats:
        choices = self.choices(history, queries)
        shares = choices.distribution()
        if self.review is not None and self.review.trained:
            self.review.revise(choices, shares)
        return torch.from_numpy(shares).log_().numpy()

    @torch.no_grad()
    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        choices = self.choices(history, query[None])
        return [support(choices, answer, limit) for answer in answers.tolist()]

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
        all_relations = torch.arange(2 * model.num_relations, device=self.device)
        model.policy.leads = all_relations.repeat(len(self.policy.leads), 1)
        old = torch.arange(2 * self.num_relations, device=self.device)
        model.policy.leads[:, growth.relation_ids(old)] = growth.relation_ids(self.policy.leads)
        if model.policy.statistics is not None:
            model.policy.statistics.renumber(growth.relation_ids, 2 * model.num_relations)
        return model

    def _directed(self, facts: Ints) -> Ints:
        """With their inverses, in half the memory. Rows that are drawn from these must be widened again."""
        return with_inverses(facts.astype(np.int32), self.num_relations)

    def _traces(self, history: History) -> Traces:
        return traces_of(history, self.time_scales.scheme(self.attributes, self.config.count_rows))
