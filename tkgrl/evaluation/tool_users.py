"""Ranking a function that plays the tool environment, such as a language model, with the one evaluator."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.plugins import code_name
from tkgrl._utils.progress import bar, showing
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.envs.tools.env import TOOLS, ToolEnv
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.policies import PolicyResult
from tkgrl.evaluation.ranks import Ranks
from tkgrl.evaluation.report import data_cautions

ToolUser = Callable[[str, Mapping[str, Callable[..., str]]], object]


def evaluate_tool_user(
    play: ToolUser,
    dataset: DatasetSource = "demo",
    split: str = "test",
    sample: int | None = None,
    anonymous: bool = False,
    max_calls: int = 12,
    progress: bool = False,
) -> dict[str, Any]:
    """Rank a split by a function that plays one episode of a `ToolEnv` for each question.

    The result is shaped like `Run.evaluate`'s, with how the `episodes` went, and `compare_runs` takes it.
    No question is dropped: an answer that was not named ties with all other entities that were not.

    Args:
        play: A function of the question and of the tools by name. It must end by calling `answer`.
        dataset: Whatever `load_dataset` takes.
        split: `valid` or `test`.
        sample: Ask only so many of the split's facts, from both ends. They are the same for every player.
        anonymous: As in `ToolEnv`.
        max_calls: As there.
        progress: Report on standard error.
    """
    if not callable(play):
        raise UserError(f"play must be a function of a question and its tools, not {quoted(play)}.")
    data = load_dataset(dataset)
    evaluator, env = Evaluator(data, split), ToolEnv(data, split, anonymous, max_calls)
    rows = sampled_rows(len(evaluator.asked) // 2, sample)
    tools = {name: getattr(env, name) for name in TOOLS}
    outcomes, higher, equal = [], [], []
    with showing(progress), bar(split, len(rows), " questions") as shown:
        for row in rows.tolist():
            play(env.reset(row), dict(tools))
            outcomes.append(outcome := env.outcome)
            rivals = data.num_entities - len(np.unique(env._questions.true_answers(row)))
            higher.append(outcome.rivals if outcome.rank is None else outcome.rank - 1)
            equal.append(rivals - outcome.rivals if outcome.rank is None else 0)
            shown.update()

    ranks = Ranks(evaluator.asked[rows], np.array(higher), np.array(equal))
    totals = {
        key: sum(asdict(each)[key] for each in outcomes)
        for key in ("calls", "answered", "cited", "real", "linked")
    }
    episodes = {
        "answered": totals["answered"] / len(rows),
        "calls": totals["calls"] / len(rows),
        "cited": totals["cited"] / len(rows),
        "real": totals["real"] / totals["cited"] if totals["cited"] else None,
        "linked": totals["linked"] / len(rows),
    }
    is_sample = len(rows) < len(evaluator.asked)
    result = {
        split: split_metrics(ranks, data),
        "agent": "a user of tools",
        "protocol": evaluator.describe() | ({"sample": len(rows) // 2} if is_sample else {}),
        "episodes": episodes,
        "ranked": {"split": split, "anonymous": anonymous, "max_calls": max_calls},
    }
    name = code_name(play).partition(":")[2]
    return PolicyResult(result | data_cautions(data), name, data, ranks.mean, rows if is_sample else None)


def sampled_rows(facts: int, sample: int | None) -> Ints:
    """The questions of a `sample` of so many `facts`: those for their objects, then for their subjects."""
    if sample is not None:
        limits.check_count("sample", sample, 1, limits.ROWS)
    drawn = np.sort(np.random.default_rng(0).permutation(facts)[:sample])
    return np.append(drawn, drawn + facts)
