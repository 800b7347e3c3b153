"""Compiling an agent's kernels in a second process, while a first command is still importing torch.

That process runs the parts of the agent that need no torch on a few made-up facts, which fills the cache.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tkgrl._kernels import row_sums, scans, walks
from tkgrl._kernels.compiling import kernels_enabled
from tkgrl._kernels.gated_loops import gated_loops
from tkgrl._kernels.lstm_loops import lstm_loops
from tkgrl._kernels.renumbering import compact
from tkgrl._kernels.rivals import count_rivals
from tkgrl.core.arrays import Ints
from tkgrl.graph.history import History

TITER_WIDTHS = 100, 80, 20, 100  # The defaults for a relation, an entity, a time and the state.


def _run_backward_passes() -> None:
    """On no walks. The command itself compiles the forward passes meanwhile."""
    table, vector, ids = np.zeros((0, 0), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32)
    tables, vectors, offsets = (table,) * 3, (vector,) * 4, np.zeros(1, dtype=np.int64)
    gated_loops(*TITER_WIDTHS[:3])[1](
        offsets, (ids,) * 3, table, tables, vectors, vector, table, tables, vectors
    )
    lstm_loops(TITER_WIDTHS[3])[1](np.zeros((4, 0), np.int32), *(table,) * 6, (table,) * 4)
    row_sums.add_rows(table, offsets[:0], table)
    row_sums.add_product_gradients(table, vector, vector, table, vector)


def _walk(history: History, ids: Ints) -> None:
    from tkgrl.envs.dirichlet import fit_gap_dirichlets

    fit_gap_dirichlets(history.facts(), 1, 2)
    edges = history.latest_edges(ids, 3, 2)
    compact(ids)
    history.are_partners(ids, 3, edges)
    walks.actions_reaching(edges.offsets, edges.entity, ids)
    chances, ones = np.ones(len(edges.gap), dtype=np.float32), np.ones(len(ids))
    walks.draw_actions(edges.offsets, chances, ones, ones / 2)
    _run_backward_passes()
    walks.largest(edges.offsets, chances, ids)
    walks.pool_paths(edges.offsets, edges.entity, chances, ids, chances, True, np.zeros((2, 2), np.float32))
    history.object_counts(ids)


def _trace(history: History, ids: Ints) -> None:
    from tkgrl._kernels.routes import bag_weights, route_scales
    from tkgrl.agents.pathsum.traces.reading import Traces
    from tkgrl.agents.pathsum.traces.tables import Scheme
    from tkgrl.data.attributes import Attributes

    traces = Traces(history, Scheme((1.0,) * 5, 1.0, Attributes.none(2)))
    probes = traces.probes(ids, ids, ids[::-1], ids + 3)
    found = traces.find("s e", probes)
    history.strongest_partners(ids, ids, ids + 3, 1, 1.0)
    parts, counts = traces.split("s e", "q", probes), traces.counts(found, probes.before)
    route_scales(counts, counts)
    bag_weights(parts.offsets, traces.read(parts, probes.before))
    history.past_answers(ids, ids)


_REHEARSALS = {"titer": _walk, "pathsum": _trace}


def rehearse(agent: str) -> None:
    facts, ids = np.array([[0, 0, 1, step] for step in range(3)]), np.arange(2)
    _REHEARSALS[agent](History.of(facts, 2, 1), ids)
    count_rivals(np.zeros((2, 2), np.float32), ids, ids, np.zeros((2, 2), np.int64), ids)


@contextmanager
def compiling_ahead(agent: object) -> Iterator[None]:
    """Rehearse `agent` beside this block, unless its kernels are cached or no core is free."""
    last = scans.matching_edges if agent == "pathsum" else walks.pool_paths
    alone = (os.cpu_count() or 1) > 1 and "WORLD_SIZE" not in os.environ
    if not (agent in list(_REHEARSALS) and alone and kernels_enabled() and last.awaits_caching()):
        yield
        return
    script = f"import gc, sys; gc.disable(); sys.path[:] = {sys.path!r}; from {__name__} import rehearse"
    command = [sys.executable, "-c", f"{script}; rehearse({agent!r})"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as helper:
        try:
            yield
        finally:
            helper.kill()  # Numba replaces each file of its cache whole.
