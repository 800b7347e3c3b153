"""What a critic adds to an agent in training, against the same settings and seeds without it.

python -m benchmarks.critic_uses CRITIC_RUN [CASE...] measures each use for TITer on icews14. It trains what
`critic_uses.csv` lacks, and prints it all.
python -m benchmarks.critic_uses --poor [AGENT...] checks on the demo that poor critics do no harm by default.
"""

import argparse
import pickle
import tempfile
from dataclasses import astuple, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any
from unittest.mock import patch

import numpy as np

import tkgrl
from benchmarks.ledger import WALK, Ledger
from benchmarks.targets import Target, Verdicts
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.splits import split_history
from tkgrl.envs.critic import CriticPredictions
from tkgrl.evaluation.critics import top_predictions
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.interfaces.forecaster import build_model
from tkgrl.runs.checkpoint import load_checkpoint
from tkgrl.runs.folder import RunFolder
from tkgrl.training import critics

LEDGER = Ledger("critic_uses")
_BRIEF = {"epochs": 2}
_REINFORCE = {"algorithm": "reinforce", "rollouts": 4, **_BRIEF}
CONTROLS: dict[str, dict[str, Any]] = {
    "alone": {},
    "alone-long": {"epochs": 10},
    "alone-brief": _BRIEF,
    "alone-brief-unguided": {"guided": False, **_BRIEF},
    "alone-reinforce": _REINFORCE,
}
# Each case's control, and the one thing that it changes.
USES: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("default-control", {}),  # Such a run trains its own control.
    "teacher": ("alone", {"critic_use": "teacher"}),
    "teacher-half": ("alone", {"critic_use": "teacher", "teacher_share": 0.5}),
    "teacher-all": ("alone", {"critic_use": "teacher", "teacher_share": 1.0}),
    "teacher-unseen": ("alone", {"critic_use": "teacher"}),
    "teacher-long": ("alone-long", {"critic_use": "teacher", "teacher_share": 1.0}),
    "teacher-brief": ("alone-brief", {"critic_use": "teacher"}),
    "reward": ("alone-brief-unguided", {"critic_use": "reward"}),
    "teacher-reinforce": ("alone-reinforce", {"critic_use": "teacher"}),
    "baseline": ("alone-reinforce", {"critic_use": "baseline"}),
    "potential": ("alone-reinforce", {"critic_use": "potential"}),
}
AGENTS = ("titer", "cluster", "pathsum")
# On the demo: one that is far worse than any agent, one that has learnt its training queries by heart, and
# one that is a little worse than the agents or about as good.
POOR_CRITICS: dict[str, dict[str, Any]] = {
    "weak": {"agent": "cygnet", "epochs": 2},
    "overfitted": {"agent": "cygnet", "epochs": 40, "learning_rate": 0.01, "validate_every": 40},
    "near": {"agent": "titer", "epochs": 2, "seed": 99},
}


def unseen_predictions(critic: tkgrl.Run, config: Any, data: tkgrl.Dataset) -> tuple[Any, dict[str, float]]:
    """Beliefs about the queries of each half of the training period, by a model that learnt on the other."""
    late, parts = data.train[:, STEP] >= np.median(data.train[:, STEP]), []
    for half in (late, ~late):
        brief: dict[str, Any] = {"valid": data.valid[:1000], "test": data.test[:100]}
        with tempfile.TemporaryDirectory() as out:
            other = replace(data, train=data.train[~half], **brief)
            model = tkgrl.fit(critic.agent, other, out=out, progress=False, baselines=False).model
        asked, history = with_inverses(data.train[half], data.num_relations), split_history(data, "train")
        parts.append(astuple(top_predictions(model.log_probabilities, history, asked, config.critic_top)))
    return CriticPredictions(*map(np.concatenate, zip(*parts, strict=True))), {}


def control_metrics(run: tkgrl.Run) -> dict[str, Any]:
    """Of the TITer that `run` trained without its critic. That training's last checkpoint has its weights."""
    model = build_model(type(run.model), run.config, run.dataset, "auto").eval()
    end, _ = load_checkpoint(RunFolder(run.path), model)
    test = Evaluator(run.dataset, "test").measure(model)
    return {"valid": end.best, "test": test, "train_seconds": end.train_seconds}


def train(case: str, seed: int, critic: tkgrl.Run, kept: Path) -> None:
    """Add a run to the ledger. The critic's predictions are the same for all, so they are `kept`."""
    compute: Any = critics.training_predictions
    if case == "teacher-unseen":
        compute, kept = unseen_predictions, kept.with_stem(f"{kept.stem}-unseen")

    def predictions(judge: tkgrl.Run | None, *given: Any) -> Any:
        if judge is None:
            return critics.training_predictions(judge, *given)
        if not kept.exists():
            kept.write_bytes(pickle.dumps(compute(judge, *given)))
        return pickle.loads(kept.read_bytes())

    control, change = USES.get(case, (case, {}))
    settings: dict[str, Any] = (
        WALK | CONTROLS.get(control, {}) | change | ({"critic": critic} if case in USES else {})
    )
    with (
        tempfile.TemporaryDirectory() as out,
        patch("tkgrl.training.execution.training_predictions", predictions),
    ):
        run = tkgrl.fit("titer", "icews14", out=out, seed=seed, validate_every=99, progress=False, **settings)
        if "critic_trial" in run.metrics:
            LEDGER.add({"case": control, "critic": "", "seed": seed}, control_metrics(run))
        LEDGER.add(ledger_key(case, seed, critic), run.metrics)


def ledger_key(case: str, seed: int, critic: tkgrl.Run) -> dict[str, Any]:
    return {"case": case, "critic": critic.path.name if case in USES else "", "seed": seed}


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


def demo_metrics(agent: str, seed: int, critic: tkgrl.Run | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        return tkgrl.fit(agent, out=out, seed=seed, critic=critic, progress=False, baselines=False).metrics


def report_poor_critics(agents: list[str], names: list[str], seeds: list[int]) -> int:
    """With each critic, an agent's mean test MRR may fall by at most its standard deviation over seeds."""
    verdicts = Verdicts()
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            name: tkgrl.fit(out=Path(folder, name), progress=False, **POOR_CRITICS[name]) for name in names
        }
        for name, critic in runs.items():
            print(f"The {name} critic has a test MRR of {100 * critic.metrics['test']['mrr']:.2f}")
        for agent in agents:
            alone = [100 * demo_metrics(agent, seed, None)["test"]["mrr"] for seed in seeds]
            print(f"{agent} alone has {fmean(alone):.2f} ± {stdev(alone):.2f}, over {len(seeds)} seeds")
            for name, critic in runs.items():
                results = [demo_metrics(agent, seed, critic) for seed in seeds]
                trials = [result["critic_trial"] for result in results]
                print(f" The {name} critic was kept in {sum(trial['kept'] for trial in trials)} of them")
                leads = [trial["valid_mrr_with"] - trial["valid_mrr_without"] for trial in trials]
                verdicts.report("gain in valid MRR, were it always kept", 100 * fmean(leads), None)
                gain = 100 * fmean(result["test"]["mrr"] for result in results) - fmean(alone)
                verdicts.report("gain in test MRR", gain, Target(-round(stdev(alone), 2)))
    return verdicts.exit_status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "critic", type=Path, nargs="?", help="a run on icews14; the name of its folder goes in the ledger"
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join([*CONTROLS, *USES]))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--poor", nargs="*", choices=AGENTS, help="these agents, or all, with poor critics")
    parser.add_argument("--critics", nargs="+", choices=POOR_CRITICS, default=list(POOR_CRITICS))
    options = parser.parse_args()
    if options.poor is not None:
        if len(options.seeds) < 2:
            parser.error("--poor needs two seeds or more, to measure their spread")
        return report_poor_critics(options.poor or list(AGENTS), options.critics, options.seeds)
    if options.critic is None:
        parser.error("name a critic's run, or give --poor")
    critic = tkgrl.load_run(options.critic)
    kept = options.critic.with_name(f"{options.critic.name}-{RunFolder(critic.path).checksum()[:8]}.pickle")
    for case in options.cases:
        for seed in options.seeds:
            if not LEDGER.rows(**ledger_key(case, seed, critic)):
                train(case, seed, critic, kept)
    return report(options.critic.name)


if __name__ == "__main__":
    raise SystemExit(main())
