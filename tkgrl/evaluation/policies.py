"""Ranking a policy from an outside library with the one evaluator."""

from typing import Any

from tkgrl import limits
from tkgrl.agents.outside import BeamScorer, ObservationPolicy
from tkgrl.envs.episodes import Episodes
from tkgrl.errors import UserError
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import Filter, HistoryMode, Protocol


def evaluate_policy(
    policy: ObservationPolicy,
    env: Any,
    split: str = "test",
    filter: Filter = "time-aware",
    history: HistoryMode = "single-step",
    beam: int = 100,
    progress: bool = False,
) -> dict[str, Any]:
    """As `Run.evaluate`, for a function from a batch of observations to logits [batch, actions].

    `env` is an environment like those that it was trained on. Its dataset and its rules are used.
    """
    limits.check_count("beam", beam, 1, limits.BEAM)
    episodes = getattr(getattr(env, "unwrapped", env), "episodes", None)
    if not isinstance(episodes, Episodes):
        raise UserError("env must be one of tkgrl's environments, as gymnasium.make or make_vec gives it.")
    evaluator = Evaluator(episodes.dataset, split, Protocol(filter, history))
    metrics = evaluator.metrics(BeamScorer(policy, episodes.walker.rules, beam), progress)
    return {split: metrics, "agent": f"a policy, with a beam of {beam}", "protocol": evaluator.describe()}
