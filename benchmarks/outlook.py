"""The outlook without training: its chances and its order beside simple rules, and the time that it takes.

python -m benchmarks.outlook chances [TABLE...] [--earlier 12]
python -m benchmarks.outlook order [TABLE...]
python -m benchmarks.outlook loading
python -m benchmarks.outlook speed

The tables are those of `benchmarks.totals`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

import numpy as np

import tkgrl
from benchmarks.ledger import markdown_table
from benchmarks.scale import synthetic_facts
from benchmarks.targets import Target, Verdicts
from benchmarks.totals import marked_if_seen, tables, window_of
from tkgrl.data.columns import STEP

_WINDOWS, _BAND_EVENTS = 12, 100
_Tables = Iterable[tuple[str, tkgrl.Untrained]]

# Average precision x 100 at ba7520a, for windows of a quarter of the test period.
_RELEASED = {
    "bird-strikes": 31.46,
    "club-football": 38.69,
    "copenhagen-messages": 32.81,
    "enron": 41.36,
    "formula-1": 43.98,
    "grocery": 1.22,
    "movie-ratings": 0.02,
    "nfl": 44.82,
    "ny-philharmonic": 9.96,
    "nyc-flights": 29.94,
    "online-retail": 6.28,
    "sepsis": 6.40,
    "token-trades": 22.02,
    "treaties": 13.84,
    "un-votes-issues": 97.37,
    "us-polls": 17.99,
}


def chances(chosen: _Tables, earlier: int, verdicts: Verdicts) -> None:
    """From the last 12 origins, once so many `earlier` windows at the end are left out."""
    header = ["Data", "Window", "Brier score over the rule's", "Said, and happened"]
    lines, ratios, gaps = [[*header, "Average precision", "The rule's"]], [], []
    for name, table in chosen:
        within = window_of(table.dataset)
        if earlier:
            table = _before(table, table.dataset.forecast_step - earlier * table.totals(within).within)
        metrics = table.backtest_outlook(within, "all", latest=_WINDOWS)["all"]
        ratios.append(metrics["brier"] / metrics["rules"][metrics["best_rule"]])
        bands = [band for band in metrics["reliability"] if band["events"] >= _BAND_EVENTS]
        worst = max(bands, key=lambda band: abs(band["chance"] - band["happened"]), default=None)
        gaps += [100 * abs(worst["chance"] - worst["happened"])] if worst else []
        ours = 100 * metrics["average_precision"]
        by_rules = {rule: 100 * own["average_precision"] for rule, own in metrics["baselines"].items()}
        said = f"{worst['chance']:.0%}, {worst['happened']:.0%}" if worst else ""
        figures = f"{ratios[-1]:.3f}", said, f"{ours:.2f}"
        lines.append([marked_if_seen(name), within, *figures, f"{max(by_rules.values()):.2f}"])
        print(*lines[-1], file=sys.stderr, flush=True)
        if name == "icews14":
            over_count = ours / max(by_rules["exponential"], by_rules["power-law"])
            verdicts.report("icews14: average precision over a count's", over_count, Target(1, 1.5))
    print(markdown_table(lines))
    verdicts.report("Brier score over the rule's, at worst", max(ratios), Target(1.02, 1, lower=True))
    verdicts.report("on the median table", median(ratios), Target(0.97, 0.85, lower=True))
    held = 100 * sum(gap <= 8 for gap in gaps) / len(gaps)
    verdicts.report("tables whose worst band is within 8 points, in %", held, Target(80))


def order(chosen: _Tables, verdicts: Verdicts) -> None:
    """Average precision as a share of the release's, in its own windows."""
    for name, table in chosen:
        if name in _RELEASED:
            within = max((int(np.ptp(table.dataset.test[:, STEP])) + 1) // 4, 1)
            ours = 100 * table.backtest_outlook(within)["test"]["average_precision"]
            verdicts.report(f"{name}: {ours:.2f}", round(ours, 2) / _RELEASED[name], Target(0.97))


def loading(chosen: _Tables, verdicts: Verdicts) -> None:
    """All rows at once, against the last window's as newer events in reverse order, with another split."""
    for name, table in chosen:
        within, data = window_of(table.dataset), table.dataset
        cut = data.forecast_step - table.totals(within).within
        rows = _rows(data)
        is_late = data.facts[:, STEP] >= cut
        in_parts = tkgrl.without_training(rows[~is_late].tolist()).with_events(rows[is_late][::-1].tolist())
        first, second = (
            {(e.subject, e.relation, e.object): e.chance for e in each.outlook(within, top=200).events}
            for each in (tkgrl.without_training(rows.tolist()), in_parts)
        )
        largest = max(abs(first[event] - second[event]) for event in first.keys() & second.keys())
        verdicts.report(f"{name}: the largest difference, in points", 100 * largest, Target(1e-3, lower=True))


def speed(verdicts: Verdicts) -> None:
    """The whole command, for a week ahead. The median of three."""
    os.environ["TKGRL_CACHE_GB"] = "0"  # So that each round is a first outlook.
    for rows, target in ((100_000, Target(20, 5, lower=True)), (1_000_000, None)):
        with tempfile.TemporaryDirectory() as folder:
            file, seconds = Path(folder, "synthetic.csv"), []
            facts = synthetic_facts(rows, 10_000)
            np.savetxt(file, facts, "e%d,r%d,e%d,%d", header="subject,relation,object,time", comments="")
            for _ in range(3):
                started = time.perf_counter()
                command = [sys.executable, "-m", "tkgrl", "outlook", str(file), "--within", "7"]
                subprocess.run(command, check=True, capture_output=True)
                seconds.append(time.perf_counter() - started)
        verdicts.report(f"the first outlook of {rows:,} synthetic rows, s", median(seconds), target)


def _rows(data: tkgrl.Dataset) -> np.ndarray:
    entities, relations, label = data.entities, data.relations, data.timeline.label
    rows = [(entities[s], relations[r], entities[o], label(t)) for s, r, o, t in data.facts.tolist()]
    return np.array(rows, dtype=object)


def _before(table: tkgrl.Untrained, step: int) -> tkgrl.Untrained:
    return tkgrl.without_training(_rows(table.dataset)[table.dataset.facts[:, STEP] < step].tolist())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("chances", "order", "loading", "speed"))
    parser.add_argument("names", nargs="*", help="only these tables")
    parser.add_argument("--earlier", type=int, default=0, help="windows to leave out: 12 to validate")
    options, verdicts = parser.parse_args(), Verdicts()
    if options.what == "chances":
        chances(tables(options.names), options.earlier, verdicts)
    elif options.what == "order":
        order(tables(options.names), verdicts)
    elif options.what == "loading":
        loading(tables(options.names or ["ucdp", "football"]), verdicts)
    else:
        speed(verdicts)
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
