"""Whether planted rules in pretraining give depth to a table without a run."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import tkgrl
from benchmarks.depth import PLANTED_SEED
from benchmarks.ledger import markdown_table

_WORLDS, _PLANTED_WORLDS = 16, 8


def validation_mrrs(start: str | Path) -> list[str]:
    """For each rule of the planted benchmark, without training."""
    graph = tkgrl.plant_rules(seed=PLANTED_SEED)
    table = tkgrl.without_training(graph.dataset, start, relations=list(graph.chains))
    parts = {
        part["part"]: part["mrr"]
        for part in table.evaluate("valid", by="relation")["valid"]["by"]["relation"]
    }
    return [f"{100 * parts[relation]:.1f}" for relation in graph.chains]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=1500, help="of each pretraining (default: 1500)")
    settings: dict[str, Any] = {"updates": parser.parse_args().updates, "worlds": _WORLDS, "world_share": 0.5}
    # With little noise and no hubs, so that the rules are a large part of what is learnt.
    planted = [tkgrl.plant_rules(noise=1, hub_share=0, seed=seed).dataset for seed in range(_PLANTED_WORLDS)]
    rows = [
        ["Weights", "2-hop rule", "3-hop rule", "4-hop rule"],
        ["Shipped", *validation_mrrs("pretrained")],
    ]
    for label, tables in ((f"{_WORLDS} worlds", []), (f"Those and {_PLANTED_WORLDS} planted ones", planted)):
        with tempfile.TemporaryDirectory() as folder:
            tkgrl.pretrain_weights(tables, out=(file := Path(folder, "weights.safetensors")), **settings)
            rows.append([label, *validation_mrrs(file)])
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
