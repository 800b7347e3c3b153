"""Print the figures of the papers' configs, of the larger datasets, and with multi-step history.

A CASE that configs.csv lacks is trained first, with seed 0. A paper's config is cut short before the epoch
that would pass a budget of processor time. It holds its learning rate, so `--epochs` gives the same run.
"""

import argparse
import resource
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import tkgrl
from benchmarks.accuracy import peak_gigabytes
from benchmarks.ledger import Ledger, markdown_table
from tkgrl.interfaces.training import Phase
from tkgrl.registry import FORECASTERS
from tkgrl.training.loop import Trainer

_BUDGET_SECONDS = 15 * 60


class Case(NamedTuple):
    config: str
    dataset: str
    epochs: int | None = None  # If fewer than the config's.


CASES = {
    "titer-wiki": Case("titer-yago", "wiki"),
    "cluster-wiki": Case("cluster-yago", "wiki"),
    "regcn-wiki": Case("regcn-yago", "wiki"),
    "cluster-icews18": Case("cluster-icews14", "icews18", epochs=1),
    "regcn-icews18": Case("regcn-icews14", "icews18", epochs=3),
    **{f"{model}-icews14": Case(f"{model}-icews14", "icews14") for model in FORECASTERS},
    **{
        f"{model}-paper": Case(f"{model}-paper", "icews14")
        for model in ("regcn", "cygnet", "hip", "know-evolve")
    },
    "lgh-hkf-paper-icews14": Case("lgh-hkf-paper-icews14", "icews14"),
    "lgh-hkf-paper": Case("lgh-hkf-paper", "yago"),
    "targcn-paper": Case("targcn-paper", "icews14-interpolation"),
    "ftag-paper": Case("ftag-paper", "icews14"),
}
OWN_TASKS = {"targcn-paper": "interpolation", "ftag-paper": "one-shot"}


def train(name: str, out: Path, ledger: Ledger) -> None:
    case, started, goes_on = CASES[name], time.process_time(), Trainer._goes_on
    reached: dict[str, Any] = {"epochs": 0, "cut_short": case.epochs is not None}

    def goes_on_within_budget(trainer: Trainer, phase: Phase) -> bool:
        done, spent = trainer._at.epoch, time.process_time() - started
        reached["epochs"] = max(reached["epochs"], done)
        if not goes_on(trainer, phase):
            return False
        over = "paper" in name and done > 0 and spent * (done + 1) / done > _BUDGET_SECONDS
        reached["cut_short"] |= over
        return not over

    given: dict[str, Any] = {"epochs": case.epochs, "task": OWN_TASKS.get(name)}
    given = {key: value for key, value in given.items() if value is not None}
    with patch.object(Trainer, "_goes_on", goes_on_within_budget):
        run = tkgrl.fit(config=case.config, dataset=case.dataset, out=out / name, progress=True, **given)
    minutes = (time.process_time() - started) / 60
    peak = peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    multi_step = None if name in OWN_TASKS else run.evaluate(history="multi-step")["test"]["mrr"]
    ledger.add(
        {"case": name},
        run.metrics,
        **{metric: f"{100 * run.metrics['test'][metric]:.2f}" for metric in ("hits@1", "hits@3", "hits@10")},
        multi_step_mrr="" if multi_step is None else f"{100 * multi_step:.2f}",
        **reached,
        processor_minutes=f"{minutes:.1f}",
        gigabytes=f"{peak:.2f}",
    )


def markdown(ledger: Ledger) -> tuple[str, str]:
    """The table of the cases that table.csv lacks, and that of multi-step history for its models."""
    head = ["`--config`", "`--dataset`", "Epochs", "Valid MRR", "**Test MRR**", "Hits@1", "Hits@10"]
    rows = [[*head, "Multi-step MRR", "Minutes", "Peak GB"]]
    multi_step = {}
    for name, case in CASES.items():
        for row in ledger.rows(case=name):
            if name.removesuffix("-icews14") in FORECASTERS:
                multi_step[name.removesuffix("-icews14")] = row["multi_step_mrr"]
                continue
            data = f"`{case.dataset}`" + (f", {OWN_TASKS[name]}" if name in OWN_TASKS else "")
            epochs = row["epochs"] + ", **cut short**" * (row["cut_short"] == "True")
            figures = (
                row[key] for key in ("hits@1", "hits@10", "multi_step_mrr", "processor_minutes", "gigabytes")
            )
            rows.append(
                [f"`{case.config}`", data, epochs, row["valid_mrr"], f"**{row['test_mrr']}**", *figures]
            )
    best_first = sorted(multi_step, key=lambda model: -float(multi_step[model]))
    return markdown_table(rows), markdown_table(
        [[f"`{model}`" for model in best_first], [multi_step[model] for model in best_first]]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/configs"), help="where the runs are kept")
    options, ledger = parser.parse_args(), Ledger("configs")
    if options.case and not ledger.rows(case=options.case):
        train(options.case, options.out, ledger)
    print(*markdown(ledger), sep="\n\n")
    if missing := [name for name in CASES if not ledger.rows(case=name)]:
        print(f"\nNot yet measured: {' '.join(missing)}")


if __name__ == "__main__":
    main()
