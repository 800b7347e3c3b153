"""What each use of a critic adds to TITer on icews14, against the same settings without it.

python -m benchmarks.critic_uses CRITIC_RUN [CASE...] trains what `critic_uses.csv` lacks, and prints it all.
"""

import argparse
import pickle
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import tkgrl
from benchmarks.ledger import Ledger
from benchmarks.targets import Target, Verdicts
from tkgrl.fitting import critics
from tkgrl.runs.folder import RunFolder

LEDGER = Ledger("critic_uses")
_BRIEF = {"epochs": 2}
_REINFORCE = {"algorithm": "reinforce", "rollouts": 4, **_BRIEF}
CONTROLS: dict[str, dict[str, Any]] = {
    "alone": {},
    "alone-brief": _BRIEF,
    "alone-brief-unguided": {"guided": False, **_BRIEF},
    "alone-reinforce": _REINFORCE,
}
# Each case's control, and the one thing that it changes.
USES: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("alone", {}),
    "teacher-half": ("alone", {"critic_use": "teacher", "teacher_share": 0.5}),
    "teacher-all": ("alone", {"critic_use": "teacher", "teacher_share": 1.0}),
    "teacher-brief": ("alone-brief", {"critic_use": "teacher"}),
    "reward": ("alone-brief-unguided", {"critic_use": "reward"}),
    "teacher-reinforce": ("alone-reinforce", {"critic_use": "teacher"}),
    "baseline": ("alone-reinforce", {"critic_use": "baseline"}),
    "potential": ("alone-reinforce", {"critic_use": "potential"}),
}


def train(case: str, seed: int, critic: tkgrl.Run, kept: Path) -> dict[str, Any]:
    """The critic's predictions are the same for every run, so they are computed once, and `kept`."""
    compute = critics.training_predictions

    def predictions(judge: tkgrl.Run | None, *given: Any) -> Any:
        if judge is None:
            return compute(judge, *given)
        if not kept.exists():
            kept.write_bytes(pickle.dumps(compute(judge, *given)))
        return pickle.loads(kept.read_bytes())

    control, change = USES.get(case, (case, {}))
    settings: dict[str, Any] = CONTROLS[control] | change | ({"critic": critic} if case in USES else {})
    with (
        tempfile.TemporaryDirectory() as out,
        patch("tkgrl.fitting.execution.training_predictions", predictions),
    ):
        return tkgrl.fit(
            "titer", "icews14", out=out, seed=seed, validate_every=99, progress=False, **settings
        ).metrics


def report(name: str) -> int:
    verdicts = Verdicts()
    for case, (control, _) in USES.items():
        pairs = [
            (row, alone)
            for row in LEDGER.rows(case=case, critic=name)
            for alone in LEDGER.rows(case=control, seed=row["seed"])
        ]
        print(f"{case} against {control}, {len(pairs)} seed(s)")
        for split in ("valid", "test") if pairs else ():
            gain = fmean(float(row[f"{split}_mrr"]) - float(alone[f"{split}_mrr"]) for row, alone in pairs)
            verdicts.report(
                f"gain in {split} MRR",
                gain,
                Target(0.3, 1.5) if (case, split) == ("default", "test") else None,
            )
    return verdicts.exit_status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "critic", type=Path, help="a run on icews14; the name of its folder goes in the ledger"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*CONTROLS, *USES]))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    critic = tkgrl.load_run(options.critic)
    kept = options.critic.with_name(f"{options.critic.name}-{RunFolder(critic.path).checksum()[:8]}.pickle")
    for case in options.cases:
        for seed in options.seeds:
            key = {"case": case, "critic": options.critic.name if case in USES else "", "seed": seed}
            if not LEDGER.rows(**key):
                LEDGER.add(key, train(case, seed, critic, kept))
    return report(options.critic.name)


if __name__ == "__main__":
    raise SystemExit(main())
