"""PathSum without training beside recurrency, which is tuned on validation, on every table and benchmark.

Both rank a benchmark's whole test split, and the same sample of a table's. It runs what `untrained.csv`
lacks, and then prints that.
"""

import argparse
import os
import warnings
from pathlib import Path

import numpy as np

import tkgrl
from benchmarks.ledger import Ledger, markdown_table
from benchmarks.targets import Target, Verdicts
from benchmarks.totals import sources
from tkgrl._utils.tensor_files import unpacked_tensors
from tkgrl.agents.pathsum.start import SHIPPED
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.splits import split_history
from tkgrl.evaluation.baselines import tuned_recurrency
from tkgrl.evaluation.ranks import Ranker
from tkgrl.evaluation.resampling import errors_by_step

LEDGER = Ledger("untrained")
_BENCHMARKS = ("icews14", "icews18", "yago", "wiki")
_MOST_FACTS = 10_000  # Of any other table.


def measured(table: tkgrl.Untrained, most_facts: int | None) -> dict[str, str]:
    data = table.dataset
    sample = np.random.default_rng(0).permutation(data.test)[:most_facts]
    asked, true = (with_inverses(facts, data.num_relations) for facts in (sample, data.test))
    ranker, history = Ranker(asked, true, "time-aware"), split_history(data, "test")
    models = table._as_forecaster(data.num_steps - 1), tuned_recurrency(data)
    ours, theirs = (1 / ranker.rank(model.checked_score, history).mean for model in models)
    steps = asked[:, STEP]
    # The queries of a single step are the only lots that it has.
    [error] = errors_by_step((ours - theirs)[None], steps if np.ptp(steps) else np.arange(len(steps)))
    figures = {
        "untrained": ours.mean(),
        "recurrency": theirs.mean(),
        "lead": (ours - theirs).mean(),
        "error": error,
    }
    return {name: f"{100 * figure:.2f}" for name, figure in figures.items()}


def main() -> int:
    edits = Path(os.environ["TKGRL_DATA"], "unlicensed/wikipedia-edits.txt")
    known = {name: (name, dict[str, object]()) for name in _BENCHMARKS}
    chosen = known | sources() | {"wikipedia-edits": (edits, {"two_sided": True})}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(chosen))
    names, verdicts = parser.parse_args().tables, Verdicts()
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    for name in (name for name in names if not LEDGER.rows(data=name)):
        source, options = chosen[name]
        table = tkgrl.without_training(source, **options)
        LEDGER.add_row({"data": name} | measured(table, None if name in _BENCHMARKS else _MOST_FACTS))
    rows = [LEDGER.rows(data=name)[0] for name in names]
    seen = {file.partition(".")[0] for file, _ in unpacked_tensors(SHIPPED)[1]["tables"]}
    lines = [
        [
            f"`{row['data']}`" + " (seen)" * (row["data"] in seen),
            row["untrained"],
            row["recurrency"],
            f"{float(row['lead']):+.2f} ± {row['error']}",
        ]
        for row in rows
    ]
    print(markdown_table([["Data", "Untrained", "Recurrency", "Lead"], *lines]))
    worst = min(float(row["lead"]) / max(float(row["error"]), 0.01) for row in rows)
    verdicts.report("the least lead, in standard errors", worst, Target(-2))
    verdicts.report("the least lead (the aim is 3)", min(float(row["lead"]) for row in rows), None)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
