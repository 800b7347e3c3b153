"""PathSum and TITer where depth matters: planted rules, `wn18rr` and `kinship`.

Each run is added to depth.csv, and one that is there already is not trained again.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import tkgrl
from benchmarks.ledger import Ledger, markdown_table
from benchmarks.targets import Target, Verdicts

LEDGER = Ledger("depth")
GRAPHS = ("planted", "wn18rr", "kinship")

PLANTED_SEED = 2026  # Of the planted graph. No setting was chosen on it, and pretraining has no such world.
_SHORT = {"epochs": 1, "walk_queries": 20_000}
# For each case, its agent, its graph and its settings.
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    **{f"pathsum-{graph}": ("pathsum", graph, {}) for graph in GRAPHS},
    **{f"titer-{graph}": ("titer", graph, {}) for graph in GRAPHS},
    "titer-planted-told": (
        "titer",
        "planted",
        {"hops": 4, "relations": [f"{n} hops, result" for n in (2, 3, 4)]},
    ),
    "titer-wn18rr-told": ("titer", "wn18rr", {"hops": 3}),
    **{f"wn18rr-{hops}": ("pathsum", "wn18rr", {"hops": hops, **_SHORT}) for hops in (1, 2, 3, 4, 6, 8)},
}
_TARGETS = {  # For the MRR, and for the minutes.
    "pathsum-planted": (Target(90, 99), Target(10, lower=True)),
    "pathsum-wn18rr": (Target(48, 56), Target(20, lower=True)),
    "pathsum-kinship": (Target(72, 88), Target(20, lower=True)),
}
_TOP_PATH = Target(95)


def measure(case: str) -> None:
    """Train `case`, and add it to the ledger. The minutes are those of the whole `fit`."""
    agent, name, settings = CASES[case]
    graph = tkgrl.plant_rules(seed=PLANTED_SEED) if name == "planted" else None
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        run = tkgrl.fit(agent, graph.dataset if graph else name, out=Path(folder, "run"), **settings)
        minutes = (time.perf_counter() - started) / 60
        by_rule = top_path = ""
        if graph is not None:
            parts = {
                part["part"]: part["mrr"] for part in run.evaluate(by="relation")["test"]["by"]["relation"]
            }
            by_rule = " ".join(f"{100 * parts[relation]:.1f}" for relation in graph.chains)
            top_path = f"{100 * share_with_chain_on_top(run, graph):.1f}"
        more = {"minutes": f"{minutes:.1f}", "by_rule": by_rule, "top_path": top_path}
        LEDGER.add({"case": case, "hops": vars(run.config)["hops"]}, run.metrics, **more)


def share_with_chain_on_top(run: tkgrl.Run, graph: tkgrl.PlantedGraph) -> float:
    """Of the rules' test queries in both directions, those whose true answer's first path is its chain."""
    data, verdicts = graph.dataset, []
    for relation, chains in graph.chains.items():
        for *chain, (subject, _, object_, step) in chains[chains[:, -1, 3] >= data.test[0, 3]].tolist():
            facts = [(data.entities[s], data.relations[r], data.entities[o], t) for s, r, o, t in chain]
            ends = data.entities[subject], data.entities[object_]
            for forecast, expected in (
                (run.explain(ends[0], relation, time=step, answer=ends[1]), facts),
                (run.explain(None, relation, ends[1], time=step, answer=ends[0]), facts[::-1]),
            ):
                leads = [step.lead for path in (forecast.answers[0].paths or [])[:1] for step in path.steps]
                verdicts.append([lead and tuple(vars(lead).values()) for lead in leads] == expected)
    return float(np.mean(verdicts))


def markdown() -> list[str]:
    """The tables of docs/results.md: the planted rules, the static graphs, and the cost of depth."""
    rows = {row["case"]: row for row in LEDGER.rows()}

    def label(case: str) -> str:
        agent, _, settings = CASES[case]
        flags = "".join(
            f" --{name}" + ("" if name == "relations" else f" {value}") for name, value in settings.items()
        )
        return f"`{agent}{flags}`"

    planted = [
        ["Agent", "Hops", "2-hop rule", "3-hop rule", "4-hop rule", "Top path is the chain, %", "Minutes"]
    ]
    static = [["Data", "Agent", "Hops", "Valid MRR", "**Test MRR**", "Minutes"]]
    by_depth = [["Hops"], ["Valid MRR"], ["Test MRR"], ["Seconds of training"]]
    for case, (_, graph, _) in CASES.items():
        if (row := rows.get(case)) is None:
            continue
        if graph == "planted":
            planted.append(
                [label(case), row["hops"], *row["by_rule"].split(), row["top_path"], row["minutes"]]
            )
        elif case.startswith(graph):
            for line, key in zip(by_depth, ("hops", "valid_mrr", "test_mrr", "train_seconds"), strict=True):
                line.append(row[key])
        else:
            figures = row["hops"], row["valid_mrr"], f"**{row['test_mrr']}**", row["minutes"]
            static.append([f"`{graph}`", label(case), *figures])
    return list(map(markdown_table, (planted, static, by_depth)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    cases, verdicts = parser.parse_args().cases or list(CASES), Verdicts()
    for case in cases:
        if case not in CASES:
            parser.error(f"no case is called {case}")
    for case in cases:
        if not LEDGER.rows(case=case):
            measure(case)
    print(*markdown(), sep="\n\n")
    for case in filter(_TARGETS.__contains__, cases):
        [row], (mrr, minutes) = LEDGER.rows(case=case), _TARGETS[case]
        print(f"\n{case}")
        if row["by_rule"]:
            verdicts.report("test MRR of the worst rule", min(map(float, row["by_rule"].split())), mrr)
            verdicts.report("top path is the chain, %", float(row["top_path"]), _TOP_PATH)
        else:
            verdicts.report("test MRR", float(row["test_mrr"]), mrr)
        verdicts.report("minutes", float(row["minutes"]), minutes)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
