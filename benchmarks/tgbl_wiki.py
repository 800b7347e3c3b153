"""PathSum on TGB's tgbl-wiki over five seeds, beside a simple rule, under both ways to update the history.

It reads `$TKGRL_DATA/unlicensed/wikipedia-edits.txt`, which has user, page and seconds, without a header.
Each page is ranked among all 1,000, as in TGB's negative sets. It runs what `tgbl_wiki.csv` lacks.
"""

import os
import time
from pathlib import Path
from statistics import mean, stdev
from tempfile import TemporaryDirectory

import numpy as np

import tkgrl
from benchmarks.ledger import Ledger, markdown_table
from benchmarks.targets import Target, Verdicts

LEDGER = Ledger("tgbl_wiki")
_SEEDS = 5
_MODES = {"all": None, "200": 200}  # How often the history is updated.
_COLUMNS = [(split, mode) for mode in _MODES for split in ("valid", "test")]


def rule_mrr(data: tkgrl.Dataset, split: str, every: int | None) -> float:
    """The user's own pages, latest first, and then anyone's. It shares no code with the evaluator."""
    facts, ranked = data.facts.tolist(), data.split(split).tolist()
    pages = np.unique(data.facts[:, 2])
    of_anyone, of_user = np.full(data.num_entities, -1), dict[int, dict[int, int]]()
    true: dict[tuple[int, int], set[int]] = {}
    for user, _, page, second in ranked:
        true.setdefault((user, second), set()).add(page)
    known, reciprocals = 0, []
    for number, (user, _, page, second) in enumerate(ranked):
        cutoff = ranked[number // every * every][3] if every else second
        while facts[known][3] < cutoff:
            editor, _, edited, when = facts[known]
            of_anyone[edited] = of_user.setdefault(editor, {})[edited] = when
            known += 1
        scores = of_anyone.copy()
        for own, when in of_user.get(user, {}).items():
            scores[own] = data.num_steps + when
        rivals = scores[np.setdiff1d(pages, list(true[user, second]), assume_unique=True)]
        reciprocals.append(1 / (1 + (rivals > scores[page]).sum() + (rivals == scores[page]).sum() / 2))
    return float(np.mean(reciprocals))


def main() -> int:
    file, verdicts = Path(os.environ["TKGRL_DATA"], "unlicensed/wikipedia-edits.txt"), Verdicts()
    data = tkgrl.load_dataset(file, two_sided=True, split="70,15,15")
    for seed in (seed for seed in range(_SEEDS) if not LEDGER.rows(seed=seed)):
        with TemporaryDirectory() as out:
            started = time.process_time()
            run = tkgrl.fit(dataset=data, out=out, seed=seed, progress=False, baselines=False)
            row: dict[str, object] = {"seed": seed, "processor_seconds": round(time.process_time() - started)}
            for split, mode in _COLUMNS:
                result = run.evaluate(split, sides="object", history_every=_MODES[mode])
                row[f"{split}_{mode}"] = f"{100 * result[split]['mrr']:.2f}"
            LEDGER.add_row(row)

    ours = [[float(row[f"{split}_{mode}"]) for row in LEDGER.rows()] for split, mode in _COLUMNS]
    rows = [
        ["", *(f"{split}, {mode}" for split, mode in _COLUMNS)],
        ["PathSum", *(f"{mean(seeds):.2f} ± {stdev(seeds):.2f}" for seeds in ours)],
        ["The rule", *(f"{100 * rule_mrr(data, split, _MODES[mode]):.2f}" for split, mode in _COLUMNS)],
    ]
    print(markdown_table(rows))
    verdicts.report(
        "test MRR, from all earlier edges", mean(ours[_COLUMNS.index(("test", "all"))]), Target(82.8, 86)
    )
    slowest = max(float(row["processor_seconds"]) for row in LEDGER.rows())
    verdicts.report("processor minutes of the slowest fit", slowest / 60, Target(10, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
