"""Refusing a graph that cannot fit in this machine's memory, before any time is spent on it."""

import math
import os
from contextlib import suppress
from pathlib import Path

from tkgrl.core.errors import UserError, quoted, spelled
from tkgrl.data.dataset import Dataset
from tkgrl.interfaces.forecaster import Config
from tkgrl.registry import FORECASTERS

# These are on the low side of what benchmarks/scale.py measures, so that nothing which fits is refused.
_LIBRARIES = 0.4e9
_BYTES_A_FACT = {"pathsum": 500, "titer": 250, "cluster": 250}
_BYTES_AN_INDEXED_FACT = 150
_BYTES_A_WEIGHT = 12  # Itself and Adam's two means, in float32.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """In bytes: `$TKGRL_MEMORY_GB`, or else the least of the machine's and its container's, where known."""
    if given := os.environ.get("TKGRL_MEMORY_GB"):
        with suppress(ValueError):
            if float(given) > 0:
                return float(given) * 1e9
        raise UserError(f"TKGRL_MEMORY_GB must be a positive number, such as 16, not {quoted(given)}.")
    found = [math.inf]
    if hasattr(os, "sysconf"):
        found.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # There is none, or it says `max`.
            found.append(int(Path(file).read_text(encoding="ascii")))
    return min(found)


def check_memory(agent: str, config: Config, data: Dataset) -> None:
    """Of a plug-in, only the index is known."""
    facts = data.num_facts
    for_facts = facts * _BYTES_A_FACT.get(agent, _BYTES_AN_INDEXED_FACT)
    widths = [name for name in ("entity_width", "width") if hasattr(config, name)]
    width = widths[0] if widths and agent in FORECASTERS and agent != "pathsum" else None
    for_weights = data.num_entities * getattr(config, width) * _BYTES_A_WEIGHT if width else 0
    if (needed := _LIBRARIES + for_facts + for_weights) <= (limit := memory_limit()):
        return
    remedies = [f"keep only the later events ({for_facts / 1e9:.1f} GB is for the facts)"]
    if width:
        flag = spelled(f"--{width.replace('_', '-')}", width)
        remedies.insert(
            for_weights < for_facts, f"lower {flag} ({for_weights / 1e9:.1f} GB is for the entities)"
        )
    if agent == "pathsum":
        remedies.append(f"train {spelled('--agent titer', 'titer')}, which needs half as much for each")
    raise UserError(
        f"{agent} needs at least {needed / 1e9:.1f} GB for {facts:,} facts and {data.num_entities:,} "
        f"entities, and there is {limit / 1e9:.1f} GB. To shrink it, {', or '.join(remedies)}. "
        "To try anyway, set TKGRL_MEMORY_GB higher."
    )
