"""Ranking a policy from an outside library with the one evaluator."""

from typing import Any

from tkgrl.agents.outside import BeamScorer, ObservationPolicy
from tkgrl.core import limits
from tkgrl.core.errors import UserError, quoted
from tkgrl.envs.episodes import Episodes
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Filter, Protocol
from tkgrl.graph.history import HistoryMode


def evaluate_policy(
    policy: ObservationPolicy,
    env: Any,
    split: str = "test",
    filter: Filter = "time-aware",
    history: HistoryMode = "single-step",
    beam: int = 100,
    progress: bool = False,
) -> dict[str, Any]:
    """Rank a split by a beam search under a policy of your own. The result is shaped like `Run.evaluate`'s.

    Args:
        policy: A function from a batch of observations to logits [batch, actions].
        env: An environment like those that it was trained on. Its dataset and its rules are used.
        split: `valid` or `test`.
        filter: Which other true answers are removed: `time-aware`, `static`, `raw` or `tgb`.
        history: `single-step` shows all earlier facts, `multi-step` only those before the split.
        beam: The walks that are kept after each hop.
        progress: Report on standard error.
    """
    limits.check_count("beam", beam, 1, limits.BEAM)
    if not callable(policy):
        raise UserError(f"policy must be a function of observations, not {quoted(policy)}.")
    episodes = getattr(getattr(env, "unwrapped", env), "episodes", None)
    if not isinstance(episodes, Episodes):
        raise UserError("env must be one of tkgrl's environments, as gymnasium.make or make_vec gives it.")
    evaluator = Evaluator(episodes.dataset, split, Protocol(filter, history))
    metrics = evaluator.metrics(BeamScorer(policy, episodes.walker.rules, beam), progress)
    return {split: metrics, "agent": f"a policy, with a beam of {beam}", "protocol": evaluator.describe()}
