"""Totals beside the simple rules, in the last 12 windows of each table, and the time that they take.

$TKGRL_DATA must have `icews14`, `events/football-results.csv`, `events/ucdp-ged.csv.gz`, and the tables that
docs/results.md lists, in `open/` or `unlicensed/`. Nothing is trained.
"""

import argparse
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import tkgrl
from benchmarks.ledger import markdown_table
from benchmarks.targets import Target, Verdicts
from tkgrl._utils.tensor_files import unpacked_tensors
from tkgrl.data.timeline import MEAN_MINUTES
from tkgrl.outlooks.totals.network import SHIPPED

_UCDP = {"columns": "side_a,type_of_violence,side_b,year+month+day", "keep": "country,best_death"}
_FOOTBALL = "home_team,tournament,away_team,date"
_IN_SECONDS = ("enron", "copenhagen-messages")


def sources() -> dict[str, tuple[str | Path, dict[str, Any]]]:
    """Each table's place, and how to read it."""
    root = Path(os.environ["TKGRL_DATA"])
    found: dict[str, tuple[str | Path, dict[str, Any]]] = {
        "icews14": ("icews14", {}),
        "football": (root / "events/football-results.csv", {"columns": _FOOTBALL}),
        "ucdp": (root / "events/ucdp-ged.csv.gz", _UCDP),
    }
    files = [*root.glob("open/*.csv.gz"), *root.glob("unlicensed/*.csv.gz")]
    for file in sorted(files, key=lambda file: file.name):
        name = file.name.partition(".")[0]
        found[name] = file, {"date_format": "%s"} if name in _IN_SECONDS else {}
    return found


def tables(names: Sequence[str] = ()) -> Iterator[tuple[str, tkgrl.Untrained]]:
    """Those with these `names`, or else all."""
    for name in names or sources():
        source, options = sources()[name]
        yield name, tkgrl.without_training(source, **options)


def marked_if_seen(name: str) -> str:
    """The networks of chances and of totals learned from the same tables."""
    return f"`{name}`" + " (seen)" * (f"{name}.csv.gz" in unpacked_tensors(SHIPPED)[1]["tables"])


def window_of(data: tkgrl.Dataset) -> str:
    """The day, week, month or year that is nearest to a sixtieth of its span, or else one step."""
    if data.timeline.step_minutes is None:
        return "1"
    sixtieth = data.forecast_step * data.timeline.step_minutes / 60
    return "1" + min(("day", "week", "month", "year"), key=lambda unit: abs(MEAN_MINUTES[unit] - sixtieth))[0]


def judged(table: tkgrl.Untrained, within: str, earlier: int, **question: Any) -> dict[str, Any]:
    """The backtest, with its windows ending so many `earlier` than the table."""
    start = None
    if earlier:
        length = table.totals(within).within
        start = table.dataset.timeline.label(table.dataset.forecast_step - earlier * length)
    result = table.totals(within, time=start, top=1, **question).backtest
    assert result is not None
    return result


def ratio(scores: dict[str, Any]) -> float:
    return scores["crps"]["model"] / scores["crps"][scores["best_rule"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--earlier", type=int, default=0, help="windows to leave out at the end: 12 to validate"
    )
    earlier, verdicts = parser.parse_args().earlier, Verdicts()
    lines = [
        [
            "Data",
            "Window",
            "CRPS over the rule's: by subject",
            "By relation",
            "In all",
            "The interval held",
            "Seconds",
        ]
    ]
    ratios, coverages, deaths = [], [], {}
    for name, table in tables():
        within, started = window_of(table.dataset), time.perf_counter()
        by_subject = judged(table, within, earlier, by="subject")["events"]
        seconds = time.perf_counter() - started
        others = [judged(table, within, earlier, by=by)["events"] for by in ("relation", "all")]
        ratios.append(ratio(by_subject))
        cases = sum(scores["busy_cases"] for scores in (by_subject, *others))
        coverages.append(
            100 * sum(each["busy_cases"] * (each["coverage"] or 0) for each in (by_subject, *others)) / cases
        )
        figures = (f"{ratio(scores):.2f}" for scores in (by_subject, *others))
        lines.append(
            [
                marked_if_seen(name),
                within,
                *figures,
                f"{coverages[-1]:.0f}% of {cases:,}",
                f"{seconds:.1f}",
            ]
        )
        if name == "ucdp":
            deaths = judged(table, "1m", earlier, by="country", sum="best_death")["sum"]
    print(markdown_table(lines))
    verdicts.report(
        "CRPS over the rule's, on the median table", median(ratios), Target(0.98, 0.85, lower=True)
    )
    verdicts.report(
        "the same for UCDP's deaths by country and month", ratio(deaths), Target(1.0, 0.9, lower=True)
    )
    print(f"  their interval held {deaths['coverage']:.0%} of the time")
    held = 100 * sum(72 <= coverage <= 90 for coverage in coverages) / len(coverages)
    verdicts.report("tables whose interval held 72 to 90%, in %", held, Target(80))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
