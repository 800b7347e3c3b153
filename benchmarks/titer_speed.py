"""Time TITer's training and beam search beside its authors' code, on icews14-titer with their settings.

Give it your own checkout of JHL-HUST/TITer, with `preprocess_data.py --data_dir data/ICEWS14` already run.
That checkout's code and its pickle are executed. Theirs trains without reward shaping, and ours with it.
"""

import argparse
import pickle
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl.data.columns import queries_of
from tkgrl.data.dataset import with_inverses

_ROUNDS = 7
_THEIR_TRAINING_QUERIES = 20 * 512
_THEIR_BEAM_QUERIES = 192


def _rate(queries: int, work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return queries / (time.perf_counter() - started)


class Theirs:
    """The authors' trainer and beam search, set up as their main.py does."""

    def __init__(self, checkout: Path) -> None:
        sys.path.insert(0, str(checkout))
        code, folder = import_module("main"), checkout / "data" / "ICEWS14"
        settings = code.parse_args([])
        data = code.baseDataset(*(str(folder / f"{name}.txt") for name in ("train", "test", "stat", "valid")))
        config = code.get_model_config(settings, data.num_e, data.num_r)
        with (folder / settings.state_actions_path).open("rb") as file:
            environment = code.Env(data.allQuadruples, config, pickle.load(file))
        self.episode = code.Episode(environment, code.Agent(config), config)
        adam = torch.optim.Adam(self.episode.parameters(), lr=settings.lr, weight_decay=1e-5)
        self.trainer = code.Trainer(self.episode, code.PG(config), adam, settings)
        self.train, self.test = (
            code.QuadruplesDataset(facts, data.num_r) for facts in (data.trainQuadruples, data.testQuadruples)
        )

    def training_rate(self, rng: np.random.Generator) -> float:
        sample = Subset(
            self.train, rng.choice(len(self.train), _THEIR_TRAINING_QUERIES, replace=False).tolist()
        )
        return _rate(len(sample), lambda: self.trainer.train_epoch(DataLoader(sample, 512), len(sample)))

    @torch.no_grad()
    def beam_rate(self, rng: np.random.Generator, batch_size: int) -> float:
        """Their search alone, without the ranking that their tester adds."""
        sample = Subset(self.test, rng.choice(len(self.test), _THEIR_BEAM_QUERIES, replace=False).tolist())
        batches, search = list(DataLoader(sample, batch_size)), self.episode.eval().beam_search
        return _rate(len(sample), lambda: [search(s, t, r) for s, r, _, t in batches])


def our_rates(data: tkgrl.Dataset, seed: int) -> tuple[float, float]:
    """Queries a second in a first epoch, and in scoring every distinct test query against all entities."""
    with TemporaryDirectory() as out:
        run = tkgrl.fit(dataset=data, config="titer-paper", epochs=1, seed=seed, out=out, device="cpu")
        distinct = len(np.unique(queries_of(with_inverses(data.test, data.num_relations)), axis=0))
        return 2 * len(data.train) / run.metrics["train_seconds"], _rate(distinct, run.evaluate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    theirs, data = Theirs(parser.parse_args().checkout), tkgrl.load_dataset("icews14-titer")
    rng, rounds = np.random.default_rng(0), []
    for seed in range(_ROUNDS):  # In turns, so that a drift in the machine's speed falls on both.
        their_rates = theirs.training_rate(rng), *(theirs.beam_rate(rng, size) for size in (1, 8, 64))
        rounds.append((*our_rates(data, seed), *their_rates))
    training, beam, their_training, *their_beams = map(median, zip(*rounds, strict=True))
    verdicts = Verdicts()
    print(f"Queries a second, median of {_ROUNDS} rounds, {torch.get_num_threads()} threads")
    verdicts.report("training, ours", training, None)
    verdicts.report("training, theirs", their_training, None)
    verdicts.report("training, ratio", training / their_training, Target(18, 30))
    verdicts.report("beam search, ours", beam, None)
    for size, rate in zip((1, 8, 64), their_beams, strict=True):
        verdicts.report(f"beam search, theirs at batch size {size}", rate, None)
    verdicts.report("beam search, ratio", beam / max(their_beams), Target(28, 50))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
