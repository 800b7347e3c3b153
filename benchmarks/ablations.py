"""PathSum's validation MRR with one setting changed at a time."""

import argparse
from pathlib import Path

import tkgrl
from benchmarks.accuracy import measure

_CHANGES = {
    "defaults": "",
    "no-review": "--no-review",
    "no-groups": "--no-review --no-groups",
    "few-partners": "--no-review --partners 12",
    "nothing-hidden": "--no-review --hidden-share 0",
    "reinforce": "--no-review --estimator reinforce",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", default=_CHANGES, metavar="CHANGE", help=", ".join(_CHANGES))
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="where the runs are kept")
    options = parser.parse_args()
    for name in options.changes:
        out = options.out / f"pathsum-{name}-0"
        single = measure(f"--dataset icews14 {_CHANGES[name]}", 0, out)["valid"]["mrr"]
        multi = tkgrl.load_run(out).evaluate("valid", history="multi-step")["valid"]["mrr"]
        print(
            f"{_CHANGES[name] or 'defaults':<36}{100 * single:.2f}, multi-step {100 * multi:.2f}", flush=True
        )


if __name__ == "__main__":
    main()
