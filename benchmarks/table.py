"""Print the table of all models. A row that table.csv lacks is measured and added, reusing its runs."""

import argparse
import csv
import math
from pathlib import Path
from statistics import fmean

from benchmarks.accuracy import TABLE_DATASETS, runs_of
from benchmarks.ledger import markdown_table, processor_name
from tkgrl.evaluation.metrics import METRICS
from tkgrl.registry import FORECASTERS

LEDGER = Path(__file__).with_suffix(".csv")
_COLUMNS = ("config", "seeds", "valid_mrr", *METRICS, "seconds", "threads", "processor", "gigabytes")
# Test MRR under the default protocol. docs/results.md has the sources, and why some models have none.
_PUBLISHED = {
    "titer": ("40.8", "87.7"),
    "cluster": ("46.0", ""),
    "recurrency": ("37.2", "90.9"),
    "regcn": ("42.1", "82.2"),
    "cygnet": ("36.1, multi-step", "69.0, multi-step"),
    "lgh-hkf": ("44.0, for TiRGN", "88.2"),
}
Row = dict[str, str]


def finished_rows(ledger: Path) -> dict[str, Row]:
    with ledger.open(newline="", encoding="utf-8") as file:
        return {row["config"]: row for row in csv.DictReader(file)}


def measured_row(config: str, out: Path, processor: str) -> Row:
    """Metrics are means over the seeds. The time is that of the first."""
    runs = list(runs_of(config, out).values())
    row = {metric: f"{100 * fmean(run['test'][metric] for run in runs):.2f}" for metric in METRICS}
    return row | {
        "config": config,
        "seeds": str(len(runs)),
        "valid_mrr": f"{100 * fmean(run['valid']['mrr'] for run in runs):.2f}",
        "seconds": f"{runs[0]['seconds']:.0f}",
        "threads": str(runs[0]["threads"]),
        "processor": processor,
        "gigabytes": f"{max(run['gigabytes'] for run in runs):.2f}",
    }


def _minutes(row: Row) -> str:
    return str(math.ceil(int(row["seconds"]) / 60))


def markdown(rows: dict[str, Row]) -> str:
    head = ["Data", "Model", "Seeds", "Valid MRR", "**Test MRR**", "Hits@1", "Hits@3", "Hits@10"]
    head += ["Minutes, at most", "Peak GB", "Published MRR"]
    lines = [head]
    for column, data in enumerate(TABLE_DATASETS):
        own = {model: rows[name] for model in FORECASTERS if (name := f"{model}-{data}") in rows}
        for model, row in sorted(own.items(), key=lambda item: -float(item[1]["mrr"])):
            cells = [f"`{data}`", f"`{model}`", row["seeds"], row["valid_mrr"], f"**{row['mrr']}**"]
            cells += [*(row[metric] for metric in METRICS[1:]), _minutes(row), row["gigabytes"]]
            lines.append([*cells, _PUBLISHED.get(model, ("", ""))[column]])
    return markdown_table(lines)


def main() -> None:
    configs = [f"{model}-{data}" for data in TABLE_DATASETS for model in FORECASTERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--again",
        nargs="+",
        choices=configs,
        default=[],
        metavar="CONFIG",
        help="rows to take from --out anew",
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where the runs are kept")
    parser.add_argument("--processor", default=processor_name(), help="its name, for new rows")
    options, rows = parser.parse_args(), finished_rows(LEDGER)
    for config in configs:
        if config not in rows or config in options.again:
            rows[config] = measured_row(config, options.out, options.processor)
            with LEDGER.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows[name] for name in configs if name in rows)
    print(markdown(rows))


if __name__ == "__main__":
    main()
