"""Ranking a policy from an outside library with the one evaluator."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import DataWarning, UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl._utils.progress import showing
from tkgrl.agents.agent import BeamScorer
from tkgrl.agents.observing import ObservationPolicy
from tkgrl.data.dataset import Dataset
from tkgrl.data.graph.history import HistoryMode
from tkgrl.envs.episodes import Episodes
from tkgrl.envs.own_functions import OwnOffer
from tkgrl.envs.wrapped import WrappedPolicy
from tkgrl.evaluation.details import Details
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import Breakdown, split_metrics
from tkgrl.evaluation.protocol import Filter, Protocol
from tkgrl.evaluation.report import data_cautions


class PolicyResult(dict[str, Any]):
    """The result of an outside policy. Beside its plain data, it keeps what `compare_runs` needs.

    `rows` are the queries that have the `ranks`, if those are only a sample.
    """

    def __init__(
        self, result: Mapping[str, Any], name: str, dataset: Dataset, ranks: Floats, rows: Ints | None = None
    ) -> None:
        super().__init__(result)
        self.name, self.dataset, self.ranks, self.rows = name, dataset, ranks, rows


def evaluate_policy(
    policy: ObservationPolicy,
    env: Any,
    split: str = "test",
    filter: Filter = "time-aware",
    history: HistoryMode | None = None,
    beam: int = 100,
    progress: bool = False,
    by: Breakdown | Sequence[Breakdown] = (),
    per_query: str | os.PathLike[str] | None = None,
    misses: bool = False,
) -> dict[str, Any]:
    """Rank a split by a beam search under a policy of your own.

    The result is shaped like `Run.evaluate`'s, with what was `ranked`, and `compare_runs` takes it.

    Args:
        policy: A function from a batch of observations to logits [batch, actions].
        env: An environment like those that it was trained on. Its data, rules and wrappers are used.
        split: `valid` or `test`.
        filter: Which other true answers are removed: `time-aware`, `static`, `raw` or `tgb`.
        history: `single-step` shows all earlier facts, `multi-step` only those before the split.
            By default the environment's own.
        beam: The walks that are kept after each hop.
        progress: Report on standard error.
        by: Breakdowns to add under `by`: `relation`, `repeated`, `month` or `horizon`.
        per_query: A `.csv` or `.parquet` file to write, with the rank and probability of each answer.
        misses: Add why the answers that are not ranked first were missed.
    """
    limits.check_count("beam", beam, 1, limits.BEAM)
    if not callable(policy):
        raise UserError(f"policy must be a function of observations, not {quoted(policy)}.")
    episodes = getattr(getattr(env, "unwrapped", env), "episodes", None)
    if not isinstance(episodes, Episodes):
        raise UserError("env must be one of tkgrl's environments, as gymnasium.make or make_vec gives it.")
    if history is None:
        history = episodes.history if isinstance(episodes.history, str) else "single-step"
    evaluator = Evaluator(episodes.dataset, split, Protocol(filter, history))
    if getattr(policy, "history", history) == "single-step" != history:
        raise UserError('This policy reads all facts before each query. Make it with history="multi-step".')
    details = Details.of(evaluator, by, per_query, misses)
    if episodes.split not in (split, "train"):
        warnings.warn(
            f"The environment has the split {episodes.split!r}, but {split!r} is ranked. "
            f"For its own, give split={episodes.split!r}.",
            DataWarning,
            stacklevel=2,
        )
    wrapped = WrappedPolicy(policy, env)
    with showing(progress):
        ranks = evaluator.ranks_in_detail(scorer := BeamScorer(wrapped, episodes.walker, beam), _log_shares)
        metrics = split_metrics(ranks, episodes.dataset) | details.of_ranks(ranks, scorer)
    rules = dict(vars(episodes.walker.rules))
    if isinstance(rules["offer"], OwnOffer):
        rules["offer"] = code_name(rules["offer"].function)
    search = {"split": split, "beam": beam, "rules": rules, "wrappers": wrapped.names}
    result = {split: metrics, "agent": f"a policy, with a beam of {beam}", "protocol": evaluator.describe()}
    return PolicyResult(
        result | data_cautions(episodes.dataset) | {"ranked": search},
        code_name(policy).partition(":")[2],
        episodes.dataset,
        ranks.mean,
    )


def _log_shares(weights: Any) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.sum(axis=1, keepdims=True))
