"""A trained agent's paths as the tool calls that would have found them, to fine-tune a language model on."""

import os
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, quoted
from tkgrl._utils.progress import bar, showing
from tkgrl.data.columns import ALWAYS, QUERY_STEP, RELATION, queries_of
from tkgrl.envs.tools.env import ToolEnv
from tkgrl.envs.tools.files import checked_lines_file, write_records
from tkgrl.forecasts.explaining import check_gives, evidence_of
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import GivesPaths, Hop, as_stated
from tkgrl.registry import DEFAULT_TASK
from tkgrl.runs.run import Run

_NAMES = 10
_MOST_CALLS = 12


def write_transcripts(
    run: Run,
    file: str | os.PathLike[str],
    split: str = "train",
    sample: int = 1000,
    anonymous: bool = False,
    progress: bool = False,
) -> None:
    """Write episodes of a `ToolEnv` that follow an agent's best path, and end with its top ten answers.

    Each line has the question's `index`, the chat `messages`, and the `reward` that the episode earned.
    Every reply is the environment's own.

    Args:
        run: A run whose model gives paths.
        file: A `.jsonl` file. Only one of questions or transcripts is replaced.
        split: Whose questions: `train`, `valid` or `test`.
        sample: How many of them, drawn at random.
        anonymous: As in `ToolEnv`.
        progress: Report on standard error.
    """
    if not isinstance(run, Run):
        raise UserError(f"run must be a Run, as fit and load_run give it, not {quoted(run)}.")
    limits.check_count("sample", sample, 1, limits.QUERIES)
    run, target = run.without_events, checked_lines_file(file)
    run.check_task(DEFAULT_TASK)
    check_gives(run.model, GivesPaths, "Train an agent.")
    env, records = ToolEnv(run.dataset, split, anonymous, _MOST_CALLS), []
    indices = np.random.default_rng(0).permutation(env.num_questions)[:sample].tolist()
    with showing(progress), bar("transcripts", len(indices), " questions") as shown:
        for index in indices:
            records.append(
                {"index": index, "messages": _episode(env, run.model, index), "reward": env.get_reward()}
            )
            shown.update()
    write_records(target, records)


def _episode(env: ToolEnv, model: Forecaster, index: int) -> list[dict[str, Any]]:
    questions, wording = env._questions, env._questions.wording
    query = queries_of(questions.asked[index])
    history = questions.history.until(query[QUERY_STEP])
    scores = model.log_probabilities(history, query[None])[0]
    # A model may rank a name that has yet to appear, which no transcript should teach.
    known = np.flatnonzero((questions.first_steps["entity"] < query[QUERY_STEP]) & (scores > -np.inf))
    best: Ints = known[np.argsort(-scores[known], kind="stable")[:_NAMES]] if len(known) else query[:1]
    [(paths, _)] = evidence_of(model, history, query, best[:1], scores, 1)

    messages: list[dict[str, Any]] = [{"role": "user", "content": env.reset(index)}]

    def call(tool: str, **arguments: Any) -> str:
        reply: str = getattr(env, tool)(**arguments)
        calls = [{"type": "function", "function": {"name": tool, "arguments": arguments}}]
        messages.append({"role": "assistant", "content": "", "tool_calls": calls})
        messages.append({"role": "tool", "name": tool, "content": reply})
        return reply

    def shown_facts(hop: Hop) -> list[str]:
        """Look up what `hop` stands on, and return its fact if that came up."""
        backwards, relation = divmod(int(hop.edges[0][RELATION]), model.num_relations)
        roles = ("object", "subject") if backwards else ("subject", "object")
        if hop.kind != "fact":
            call("counts", role=roles[1], relation=wording.relations[relation])
            return []
        here, _, there, step = hop.edges[0]
        line = wording.line(*as_stated(hop.edges[0], model.num_relations))
        asking = {"entity": wording.entities[here], "relation": wording.relations[relation], "role": roles[0]}
        if line in call("facts", **asking).splitlines():
            return [line]
        before = {} if step == ALWAYS else {"before": wording.date(step + 1)}
        return (
            [line]
            if line in call("facts", **asking, other=wording.entities[there], **before).splitlines()
            else []
        )

    cited = [line for path in paths for hop in path.hops if hop.edges for line in shown_facts(hop)]
    call("answer", names=[wording.entities[entity] for entity in best], facts=cited)
    return messages
