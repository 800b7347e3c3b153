"""Refusing a graph that may not fit in this machine's memory, before any time is spent on it.

The numbers here are above what was measured. `benchmarks/memory.py` sets the estimate beside real peaks.
"""

import math
import os
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils.allowances import allowed_bytes
from tkgrl._utils.arrays import run_starts
from tkgrl._utils.distributed import processes_on_this_machine
from tkgrl._utils.errors import UserError, quoted, spelled
from tkgrl._utils.seeding import seeded
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.data.columns import ENDS, STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Names
from tkgrl.models.walk_memory import walk_bytes, walk_settings
from tkgrl.registry import FORECASTERS, forecaster_class


class _Costs(NamedTuple):
    """What a model needs, in bytes."""

    fixed: float = 0.9e9  # The libraries, a chunk of scores, and freed memory that the heap keeps.
    fact: int = 300
    relation: int = 0  # Besides its weights.
    weight: int = 52  # Itself and Adam's two means, and three copies of those as a checkpoint is saved.
    state: int = 0  # Of each number in the states that an update evolves.
    score: int = 0  # Of each candidate for each query of an update.


_COSTS = {
    "pathsum": _Costs(fixed=0.8e9, fact=620, relation=30_000),
    "titer": _Costs(fixed=0.8e9, fact=330),
    "cluster": _Costs(fixed=1.2e9, fact=330),
    "regcn": _Costs(fixed=1.1e9, state=80, score=24),
    "cygnet": _Costs(weight=68, score=32),  # AMSGrad keeps a third mean.
    "hip": _Costs(state=24, score=24),
    "lgh-hkf": _Costs(fixed=1e9, state=104, score=32),
    "know-evolve": _Costs(fixed=1.2e9),
}
_BYTES_A_REVIEWED_CANDIDATE, _BYTES_A_RELATION_PAIR = 100, 1000
_REPLAYS = 100_000  # Of PathSum's statistics, in all periods of a large graph.


class Estimate(NamedTuple):
    """The bytes that one process may need, by what they grow with."""

    fixed: float
    facts: float
    entities: float
    relations: float
    batch: float
    walks: float = 0


def memory_limit() -> float:
    """In bytes: `$TKGRL_MEMORY_GB`, or else the least of the machine's and its container's, where known."""
    if stated := os.environ.get("TKGRL_MEMORY_GB"):
        with suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise UserError(f"TKGRL_MEMORY_GB must be a positive number, such as 16, not {quoted(stated)}.")
    installed = (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    )
    return min(installed, allowed_bytes())


def estimate_memory(agent: str, config: Any, data: Dataset) -> Estimate:
    """Of a plug-in, only the index is known."""
    costs = _COSTS.get(agent, _Costs())
    fixed, facts = costs.fixed, costs.fact * (data.num_facts + len(data.background))
    if agent not in FORECASTERS:
        return Estimate(fixed, facts, 0, 0, 0)
    shared, per_entity, per_relation = (costs.weight * count for count in _weights(agent, config, data))
    per_relation += costs.relation
    if isinstance(config, PathSumConfig):
        reviewed = min(config.review_queries, 2 * len(data.train)) * config.review
        facts += reviewed * config.review_candidates * _BYTES_A_REVIEWED_CANDIDATE
        per_relation += _relation_pairs(config, data) * _BYTES_A_RELATION_PAIR // data.num_relations
    if costs.state:
        per_relation += costs.state * 2 * config.window * config.width
    batch = _batch_bytes(agent, costs, config, data) if costs.score else 0
    of_names = per_entity * data.num_entities, per_relation * data.num_relations
    return Estimate(fixed + shared, facts, *of_names, batch, walk_bytes(config, data))


def _weights(agent: str, config: Config, data: Dataset) -> tuple[int, int, int]:
    """How many are shared, and how many each entity and each relation adds, as three tiny models show."""

    def count(entities: int, relations: int) -> int:
        sizes = {"entity": entities, "relation": relations}
        of_entities, of_relations = (Vocabulary(what, map(str, range(size))) for what, size in sizes.items())
        with seeded(0, 0):
            model = forecaster_class(agent)(config, Names(of_entities, of_relations, data.timeline))
        return sum(tensor.numel() for tensor in model.state_dict().values())

    shared = count(2, 2)
    return shared, count(3, 2) - shared, count(2, 3) - shared


def _relation_pairs(config: PathSumConfig, data: Dataset) -> int:
    """PathSum's statistics pair the relation of each replayed query with those of its subject's partners."""
    degrees = np.bincount(data.train[:, ENDS].ravel())
    queries = max(2 * len(data.train), 1)
    each = degrees @ np.minimum(degrees / 2, config.partners) / queries  # A query sees half of the facts.
    return min(int(min(queries, _REPLAYS) * each), (2 * data.num_relations) ** 2) * config.statistics


def _batch_bytes(agent: str, costs: _Costs, config: Any, data: Dataset) -> float:
    """Of the largest update of a model that learns from one step at a time."""
    busiest = int(np.diff(run_starts(data.train[:, STEP]), append=len(data.train)).max(initial=0))
    queries = min(config.batch_size or busiest, busiest)
    if not costs.state:
        return costs.score * queries * data.num_entities
    sample = min(2 * busiest * (config.window + 1) + (config.idle_entities or math.inf), data.num_entities)
    rows = (sample + busiest) * config.window * config.layers + queries * config.channels
    candidates = (data.num_entities if agent == "hip" else sample) + 2 * data.num_relations
    # Twice, since updates differ in size, and the heap keeps what it cannot use again.
    return 2 * costs.state * rows * config.width + costs.score * 2 * queries * candidates


def check_memory(agent: str, config: Config, data: Dataset) -> None:
    """Each of `torchrun`'s processes on this machine is counted in full."""
    limit, processes = memory_limit(), processes_on_this_machine()
    estimate = estimate_memory(agent, config, data)
    if (needed := processes * sum(estimate)) <= limit:
        return
    width = "entity_width" if hasattr(config, "entity_width") else "width"
    remedies = {
        "facts": "keep only the later events",
        "entities": f"lower {_flag(width)}",
        "relations": "merge or leave out rare relations",
        "batch": f"lower {_flag('batch_size')}",
        "walks": f"lower {' or '.join(map(_flag, walk_settings(config)))}",
    }
    sizes = {part: processes * getattr(estimate, part) for part in remedies}
    largest = sorted(filter(sizes.__getitem__, sizes), key=sizes.__getitem__, reverse=True)[:2]
    advice = [f"{remedies[part]} ({sizes[part] / 1e9:.1f} GB is for the {part})" for part in largest]
    if processes > 1:
        advice.insert(0, f"start fewer than {processes} processes")
    if agent == "pathsum" and largest[0] != "walks":
        advice.append(f"train {spelled('--agent titer', 'titer')}, which needs half as much for each fact")
    raise UserError(
        f"{agent} may need {needed / 1e9:.1f} GB for {data.num_facts:,} facts, "
        f"{data.num_entities:,} entities and {data.num_relations:,} relations, "
        f"and there is {limit / 1e9:.1f} GB. To shrink it, {', or '.join(advice)}. "
        "To try anyway, set TKGRL_MEMORY_GB higher."
    )


def _flag(setting: str) -> str:
    return spelled(f"--{setting.replace('_', '-')}", setting)
