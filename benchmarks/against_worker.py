"""One side of `against.py`. Each line of its input names a job, whose seconds it then prints."""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch  # noqa: F401  As in most programs, it comes before tkgrl.

import tkgrl

_FACTS = 15_000
_SETTINGS: dict[str, dict[str, Any]] = {
    "titer": {},
    "pathsum": {"epoch_queries": 8_000, "review_queries": 3_000},
    "cygnet": {},
}


class Jobs:
    def __init__(self, scratch: Path, dataset: str) -> None:
        data = tkgrl.load_dataset(dataset)
        # A slice of it, since many short rounds cancel the machine's drift better than a few long ones.
        self._data = replace(data, train=data.train[-_FACTS:], valid=data.valid[:100], test=data.test[:100])
        self._scratch, self._queries = scratch, data.test[:1000, [0, 1, 3]]
        self._runs: dict[str, tkgrl.Run] = {}

    def train_titer(self) -> float:
        return self._train("titer").metrics["train_seconds"]

    def train_pathsum(self) -> float:
        return self._train("pathsum").metrics["train_seconds"]

    def fit_titer(self) -> float:
        return _timed(lambda: self._train("titer", 10_000))

    def fit_pathsum(self) -> float:
        return _timed(lambda: self._train("pathsum", 5_000, epoch_queries=1_200, review_queries=500))

    def fit_cygnet(self) -> float:
        return _timed(lambda: self._train("cygnet", 4_000, width=64))

    def train_command(self) -> float:
        flags = ["--agent", "titer", "--epochs", "2", "--no-baselines", "--out", mkdtemp(dir=self._scratch)]
        command = [sys.executable, "-P", "-m", "tkgrl.train", *flags]
        return _timed(lambda: subprocess.run(command, check=True, capture_output=True))

    def beam_search(self) -> float:
        run = self._run("titer")
        return _timed(lambda: run.score(self._queries))

    def explain_titer(self) -> float:
        return self._explain(self._run("titer"))

    def explain_pathsum(self) -> float:
        return self._explain(self._run("pathsum"))

    def explain_command(self) -> float:
        (subject, relation), run = self._questions()[0], self._run("pathsum")
        command = [
            sys.executable,
            "-P",
            "-m",
            "tkgrl.explain",
            str(run.path),
            "--subject",
            subject,
            "--relation",
            relation,
        ]
        return _timed(lambda: subprocess.run(command, check=True, capture_output=True))

    def _train(self, agent: str, facts: int = _FACTS, **settings: Any) -> tkgrl.Run:
        out, settings = mkdtemp(dir=self._scratch), _SETTINGS[agent] | settings
        data = replace(self._data, train=self._data.train[-facts:])
        self._runs[agent] = tkgrl.fit(
            agent, data, out=out, epochs=1, device="cpu", progress=False, **settings
        )
        return self._runs[agent]

    def _run(self, agent: str) -> tkgrl.Run:
        return self._runs.get(agent) or self._train(agent)

    def _questions(self) -> list[tuple[str, str]]:
        data = self._data
        return [(data.entities[s], data.relations[r]) for s, r, _, _ in data.test[::2]]

    def _explain(self, run: tkgrl.Run) -> float:
        return _timed(lambda: [run.explain(*question) for question in self._questions()])


def _timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main(source: Path, scratch: Path, dataset: str) -> None:
    if not Path(tkgrl.__file__).resolve().is_relative_to(source.resolve()):
        raise SystemExit(f"tkgrl came from {tkgrl.__file__}, not from {source}.")
    warnings.simplefilter("ignore", tkgrl.DataWarning)
    scratch.mkdir(exist_ok=True)
    jobs = Jobs(scratch, dataset)
    for line in sys.stdin:
        print(getattr(jobs, line.strip())(), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
