"""TITer on `icews14` with a wrapper that changes nothing, and with each feature that is shipped.

Each run is added to observations.csv, and one that is there already is not trained again.
"""

import argparse
import re
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium.vector import VectorObservationWrapper

import tkgrl
from benchmarks.ledger import Ledger, markdown_table
from benchmarks.targets import Target, Verdicts

LEDGER = Ledger("observations")
CASES = {
    "wrapped": 1,
    "pair-counts": 3,
    "entity-similarity": 3,
    "entity-columns": 3,
}  # Their seeds.

_VECTOR_WIDTH, _COLUMNS = 64, 8


class Unchanged(VectorObservationWrapper):
    def observations(self, observations: Any) -> Any:
        return observations


def numbers_from_names(as_vectors: bool) -> list[dict[str, str]]:
    """`icews14` has no numbers of its own, so these come from the words of each name.

    A vector is the sum of a random one for each word. A column tells whether a name has a common word.
    """
    names = list(tkgrl.load_dataset("icews14").entities)
    words = [re.findall(r"[^\W_]+", name.lower()) for name in names]
    if as_vectors:
        draws = (
            [np.random.default_rng(zlib.crc32(word.encode())).normal(size=_VECTOR_WIDTH) for word in each]
            for each in words
        )
        return [
            {"name": name, "words": str(np.sum(each, axis=0).tolist())}
            for name, each in zip(names, draws, strict=True)
        ]
    common = [word for word, _ in Counter(word for each in words for word in each).most_common(_COLUMNS)]
    return [
        {"name": name, **{f"has {word}": str(int(word in each)) for word in common}}
        for name, each in zip(names, words, strict=True)
    ]


def measure(case: str, seed: int) -> None:
    """Train `case`, and add it to the ledger. The minutes are those of the whole `fit`."""
    settings: dict[str, Any] = {"wrappers": [Unchanged]} if case == "wrapped" else {"features": case}
    if case.startswith("entity"):
        settings["entities"] = numbers_from_names(as_vectors=case == "entity-similarity")
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = tkgrl.fit("titer", "icews14", out=Path(folder, "run"), seed=seed, **settings)
        LEDGER.add(
            {"case": case, "seed": seed}, run.metrics, minutes=f"{(time.perf_counter() - started) / 60:.1f}"
        )


def markdown() -> list[str]:
    table = [["TITer", "Seeds", "Valid MRR", "**Test MRR**", "By seed", "Minutes, at least"]]
    for case in CASES:
        if rows := sorted(LEDGER.rows(case=case), key=lambda row: row["seed"]):
            valid, test = (fmean(float(row[key]) for row in rows) for key in ("valid_mrr", "test_mrr"))
            by_seed = ", ".join(row["test_mrr"] for row in rows)
            minutes = min((row["minutes"] for row in rows), key=float)
            label = "Within a wrapper that changes nothing" if case == "wrapped" else f"`--features {case}`"
            table.append([label, str(len(rows)), f"{valid:.2f}", f"**{test:.2f}**", by_seed, minutes])
    return [markdown_table(table)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    cases, verdicts = parser.parse_args().cases or list(CASES), Verdicts()
    for case in cases:
        if case not in CASES:
            parser.error(f"no case is called {case}")
    for case in cases:
        for seed in range(CASES[case]):
            if not LEDGER.rows(case=case, seed=seed):
                measure(case, seed)
    print(*markdown())
    if "wrapped" in cases:
        [row] = LEDGER.rows(case="wrapped")
        verdicts.report("test MRR within the wrapper", float(row["test_mrr"]), Target(46.0, 46.3))
        verdicts.report("minutes", float(row["minutes"]), Target(10, 3, lower=True))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
