"""Whether a forecast rests on the facts that it shows: delete them, and see how far it falls."""

import math
from typing import Any

import numpy as np
import torch

from tkgrl.core import progress
from tkgrl.core.arrays import Ints
from tkgrl.data.dataset import among
from tkgrl.evaluation.metrics import standard_error
from tkgrl.evidence.support import evidence_of
from tkgrl.graph.history import History
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import as_stated

PATHS = 3
DELETIONS = {
    "evidence": f"the facts of its top {PATHS} paths",
    "random": "as many others of the subject, at random",
    "latest": "as many others of the subject, the latest",
}


@torch.no_grad()
def faithfulness(
    model: Forecaster, history: History, asked: Ints, sample: int, show_progress: bool = False
) -> dict[str, Any]:
    """How the first answer's probability falls under each of `DELETIONS`, for a `sample` of `asked` [Q, 4].

    A query is left out if its paths show no fact, or its subject has too few others.
    """
    rng, rows = np.random.default_rng(0), []
    queries = asked[rng.permutation(len(asked))[:sample]][:, [0, 1, 3]]
    with progress.bar("faithfulness", len(queries), " queries", show_progress) as bar:
        for query in queries:
            rows += _probabilities(model, history.until(query[2]), query, rng)
            bar.update()
    result: dict[str, Any] = {"queries": len(rows), "left_out": len(queries) - len(rows)}
    if not rows:
        return result
    before, *afters = np.array(rows).T
    result["probability"] = float(before.mean())
    for name, after in zip(DELETIONS, afters, strict=True):
        falls = 1 - after / before
        error = standard_error(falls)
        result[name] = {"probability": float(after.mean()), "fall": float(falls.mean()), "fall_error": error}
    return result | {"evidence_matters_most": float(np.mean(afters[0] < np.minimum(*afters[1:])))}


def _probabilities(
    model: Forecaster, history: History, query: Ints, rng: np.random.Generator
) -> list[list[float]]:
    """One row, of the first answer's probability as it is and after each deletion, or none."""
    scores, facts, half = (
        model.log_probabilities(history, query[None])[0],
        history.facts(),
        history.num_relations,
    )
    answer = int(scores.argmax())
    [(paths, _)] = evidence_of(model, history, query, np.array([answer]), scores, PATHS)
    shown = {as_stated(edge, half) for path in paths for hop in path.hops for edge in hop.edges}
    own = set(map(tuple, facts[(facts[:, [0, 2]] == query[0]).any(axis=1)].tolist()))
    others = rng.permutation(np.array(sorted(own - shown), dtype=np.int64).reshape(-1, 4))
    if not 0 < len(shown) <= len(others):
        return []
    latest = others[np.argsort(-others[:, 3], kind="stable")]
    row = [math.exp(scores[answer])]
    for deleted in (np.array(list(shown)), others[: len(shown)], latest[: len(shown)]):
        without = History.of(facts[~among(facts, deleted)], history.num_entities, half).until(query[2])
        row.append(math.exp(model.log_probabilities(without, query[None])[0, answer]))
    return [row]


def faithfulness_text(result: dict[str, Any]) -> str:
    left_out = f"{result['left_out']:,} more showed no fact, or had too few others to compare"
    if not result["queries"]:
        return f"Faithfulness: no query could be tested; {left_out}."
    lines = [
        f"Faithfulness: the first answer to {result['queries']:,} queries ({left_out})",
        f"  {'deleted':<44}{'probability':>12}{'mean fall':>11}{'std. error':>12}",
        f"  {'nothing':<44}{result['probability']:>12.1%}",
    ]
    for name, label in DELETIONS.items():
        row = result[name]
        error = "-" if row["fall_error"] is None else f"{row['fall_error']:.1%}"
        lines.append(f"  {label:<44}{row['probability']:>12.1%}{row['fall']:>11.1%}{error:>12}")
    share = result["evidence_matters_most"]
    return "\n".join([*lines, f"  The evidence mattered more than either control in {share:.0%} of them."])
