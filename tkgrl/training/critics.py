"""What `fit` does about a critic: before training, as its reward, and after it."""

import json
import time
from pathlib import Path
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl._utils.progress import report
from tkgrl._utils.tensor_files import checksum
from tkgrl.agents.base_config import CriticConfig, critic_use
from tkgrl.agents.reranked import SHARES, Reranked
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.splits import split_history
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.critics import check_critic, top_predictions
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import standard_error
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.checkpoint import TrainingState
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.runs.storage import read_tensors


def _reranks(config: Config) -> bool:
    return isinstance(config, CriticConfig) and config.rerank


def paid_answers(config: Config) -> int:
    """For how many of its likeliest answers to each query a critic is asked in training."""
    return config.critic_top if isinstance(config, CriticConfig) and critic_use(config) != "none" else 0


def admit_critic(critic: Run | None, agent: str, config: Config, data: Dataset) -> None:
    """Refuse a critic, or the lack of one, with which this new run could not be trained or trusted."""
    if critic is None:
        if _reranks(config):
            raise UserError("Re-ranking needs a critic. Name a trained run with --critic.")
        if isinstance(config, CriticConfig) and config.critic_use not in ("auto", "none"):
            raise UserError(
                f"There is no critic to use as a {config.critic_use}. Name a trained run with --critic."
            )
        return
    if not isinstance(config, CriticConfig):
        raise UserError(f"{agent} takes no walks, so a critic has nothing to pay for. Leave out --critic.")
    if not RunFolder(critic.path).finished:
        raise UserError(f"The critic {critic.path} is unfinished. Finish it with --resume first.")
    check_usable(critic, data)


def check_usable(critic: Run, data: Dataset) -> None:
    """Refuse a critic that was trained for other splits, other names or a later period than `data` allows."""
    critic.check_task(DEFAULT_TASK)
    check_critic(critic.dataset, data, str(critic.path))


def _contents(weights: Path) -> str:
    """Not its bytes, since safetensors writes its notes in any order."""
    tensors, notes = read_tensors(weights)
    return checksum(tensors, json.dumps(notes))


def check_same_critic(folder: RunFolder, critic: Run) -> None:
    """Refuse to resume the run in `folder` with a critic that is not its own."""
    kept, named = (RunFolder(path).weights_file for path in (folder.critic_path, critic.path))
    if not (kept.is_file() and _contents(kept) == _contents(named)):
        raise UserError(
            f"{folder.path} was not started with the critic {critic.path}. Leave that out to resume, "
            "or start a new run."
        )


def training_predictions(
    critic: Run | None, config: Config, data: Dataset
) -> tuple[CriticPredictions | None, dict[str, float]]:
    """What the critic pays for, if anything, and how long that took to compute, for `metrics.json`."""
    if critic is None or not (top := paid_answers(config)):
        return None, {}
    started = time.perf_counter()
    directed = with_inverses(data.train, data.num_relations)
    predictions = top_predictions(
        critic.model.log_probabilities_on_device, split_history(data, "train"), directed, top
    )
    seconds = time.perf_counter() - started
    report(f"The critic's predictions took {seconds:.1f} s")
    return predictions, {"critic_seconds": seconds}


def trial_outcome(alone: TrainingState, helped: TrainingState) -> dict[str, Any]:
    """Judge the training that a critic `helped` against the one without it, for `metrics.json`.

    Only the agent's own validation counts. A critic may score well on the queries that it was trained on, or
    even beat the agent, and still teach it nothing. It loses a tie.
    """
    mrr_without, mrr_with = (end.best["mrr"] if end.best else None for end in (alone, helped))
    if mrr_without is None or mrr_with is None:
        kept = False
        report("The critic is left out of training, which had no epochs")
    else:
        kept = mrr_with > mrr_without
        report(
            f"The critic is {'kept in' if kept else 'left out of'} training: validation MRR is "
            f"{100 * mrr_with:.2f} with it and {100 * mrr_without:.2f} without"
        )
    return {"kept": kept, "valid_mrr_with": mrr_with, "valid_mrr_without": mrr_without}


def refit_predictions(critic: Run | None, config: Config, data: Dataset) -> CriticPredictions | None:
    """What the critic pays for in a refit, if anything: its likeliest answers about all facts."""
    if critic is None or not (top := paid_answers(config)):
        return None
    directed = with_inverses(data.facts, data.num_relations)
    return top_predictions(
        critic.model.log_probabilities_on_device, split_history(data, "test"), directed, top
    )


def best_pair(agent: Forecaster, critic: Forecaster, data: Dataset) -> Reranked:
    """The `agent` and its `critic` as one forecaster, with the least share that validates best.

    The critic gets none unless its gain is above the gain's standard error.
    """
    pair = Reranked(agent, critic, SHARES[0]).eval()
    validator = Evaluator(data, "valid")
    each = validator.reciprocal_ranks(pair.mixtures)
    best = int(each.mean(axis=1).argmax())
    gains = each[best] - each[0]
    if gains.mean() > (standard_error(gains) or 0.0):
        pair.share = SHARES[best]
    return pair


def paired(folder: RunFolder, agent: Forecaster, critic: Run | None, data: Dataset) -> Forecaster:
    """What forecasts for the trained `agent`: itself, or it and its critic."""
    if critic is None or not _reranks(agent.config):
        return agent
    if not folder.finished:
        share = best_pair(agent, critic.model, data).share
        report(f"Validation gives the critic {share:.0%} of each forecast")
        folder.save_critic_share(share)
    return Reranked(agent, critic.model, folder.critic_share())
