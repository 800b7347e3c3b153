"""Whether a forecast rests on the facts that it shows: delete them, or all others, and score it again."""

import math
from typing import Any

import numpy as np
import torch

from tkgrl._utils import progress
from tkgrl._utils.arrays import Ints, run_starts
from tkgrl.data.columns import ALWAYS, ENDS, QUERY_STEP, STEP, SUBJECT, queries_of
from tkgrl.data.dataset import among
from tkgrl.data.graph.background import Background
from tkgrl.data.graph.history import History
from tkgrl.evaluation.resampling import errors_by_step
from tkgrl.forecasts.explaining import evidence_of, facts_of
from tkgrl.interfaces.forecaster import Forecaster

PATHS = 3
DELETIONS = {
    "evidence": f"without the facts of its top {PATHS} paths",
    "random": "without as many others, at random",
    "latest": "without as many others, the latest",
}
KEEPINGS = {
    "only_evidence": "with only the facts of those paths",
    "only_latest": "with only as many others, the latest",
}


@torch.no_grad()
def faithfulness(
    model: Forecaster,
    history: History,
    test_facts: Ints,
    sample: int,
    facts: int | None = None,
) -> dict[str, Any]:
    """The first answer's probability under `DELETIONS` and `KEEPINGS`, for a `sample` of `test_facts` [Q, 4].

    The evidence is so many `facts` of each step, or all. Other facts are the subject's own, and when those
    run out anyone's. No query is left out.
    """
    rng, rows = np.random.default_rng(0), []
    queries = queries_of(test_facts[rng.permutation(len(test_facts))[:sample]])
    with progress.bar("faithfulness", len(queries), " queries") as bar:
        for query in queries:
            rows.append(_measured(model, history.until(query[QUERY_STEP]), query, facts, rng))
            bar.update()
    counts, before, *afters = np.array(rows).T
    result: dict[str, Any] = {"queries": len(rows), "left_out": 0, "median_facts": float(np.median(counts))}
    result["probability"] = float(before.mean())
    # In a static graph, whose queries share one step, each is resampled by itself.
    lots = np.arange(len(queries)) if model.names.timeline.static else queries[:, QUERY_STEP]
    for name, after in zip(DELETIONS | KEEPINGS, afters, strict=True):
        falls = 1 - after / before
        [error] = errors_by_step(falls[None], lots)
        result[name] = {"probability": float(after.mean()), "fall": float(falls.mean()), "fall_error": error}
    return result | {"evidence_matters_most": float(np.mean(afters[0] < np.minimum(*afters[1:3])))}


def _measured(
    model: Forecaster, history: History, query: Ints, most: int | None, rng: np.random.Generator
) -> list[float]:
    """The size of the evidence, and the first answer's probability as it is and after each change."""
    scores = model.log_probabilities(history, query[None])[0]
    rows = history.all_facts()
    answer = int(scores.argmax())
    relations = history.num_relations
    [(paths, _)] = evidence_of(model, history, query, np.array([answer]), scores, PATHS)
    evidence = facts_of(paths, relations, most)
    facts = rows[run_starts(*rows.T)]
    others = rng.permutation(facts[~among(facts, evidence)])
    anyones = (others[:, ENDS] != query[SUBJECT]).all(axis=1)
    random, latest = (
        others[np.lexsort((key, anyones))[: len(evidence)]] for key in (anyones, -others[:, STEP])
    )
    chosen = [among(rows, subset) for subset in (evidence, random, latest)]
    figures = [len(evidence), math.exp(scores[answer])]
    for kept in (*(~is_chosen for is_chosen in chosen), chosen[0], chosen[2]):
        sizes, is_undated = (history.num_entities, relations), rows[:, STEP] == ALWAYS
        view = History.of(rows[kept & ~is_undated], *sizes).until(query[QUERY_STEP])
        if history.background is not None:
            view = view.with_background(Background(rows[kept & is_undated], *sizes))
        figures.append(math.exp(model.log_probabilities(view, query[None])[0, answer]))
    return figures


def faithfulness_text(result: dict[str, Any]) -> str:
    lines = [
        f"Faithfulness: the first answer to {result['queries']:,} queries, whose evidence is a median of "
        f"{result['median_facts']:,.0f} facts",
        f"  {'':<44}{'probability':>12}{'mean fall':>11}{'std. error':>12}",
        f"  {'with all facts':<44}{result['probability']:>12.1%}",
    ]
    for name, label in (DELETIONS | KEEPINGS).items():
        row = result[name]
        error = "-" if row["fall_error"] is None else f"{row['fall_error']:.1%}"
        lines.append(f"  {label:<44}{row['probability']:>12.1%}{row['fall']:>11.1%}{error:>12}")
    share = result["evidence_matters_most"]
    return "\n".join(
        [*lines, f"  Deleting the evidence cost more than either control in {share:.0%} of them."]
    )
