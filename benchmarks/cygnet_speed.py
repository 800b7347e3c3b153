"""Time CyGNet's training epoch on icews14 beside its authors' code.

Give it your own checkout of CunchaoZ/CyGNet, whose code is executed. Their network and optimiser take the
steps of every tenth snapshot. Their loading of vocabulary files is left out, which favours them.
"""

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

import tkgrl
from benchmarks.targets import Target, Verdicts
from tkgrl._utils.arrays import owners
from tkgrl.data.columns import RELATION, STEP, by_step
from tkgrl.data.graph.splits import split_history

_EVERY = 10


def their_seconds(checkout: Path, data: tkgrl.Dataset) -> float:
    sys.path.insert(0, str(checkout))
    with patch("sys.argv", ["train.py", "--alpha", "0.8"]):
        network = import_module("link_prediction").link_prediction
    snapshots, history, seconds = by_step(data.train), split_history(data, "train"), 0.0
    for asked, given, wanted, shift in (("object", 0, 2, 0), ("subject", 2, 0, data.num_relations)):
        model = network(data.num_entities, 200, data.num_relations, data.num_steps)
        adam = torch.optim.Adam(model.parameters(), lr=1e-3, amsgrad=True)
        for facts in snapshots[::_EVERY]:
            past = history.until(facts[0, STEP]).past_answers(facts[:, given], facts[:, RELATION] + shift)
            vocabulary = torch.zeros(len(facts), data.num_entities)
            vocabulary[owners(past.offsets), past.entity] = 1
            started = time.perf_counter()
            with patch.object(torch.Tensor, "to", lambda tensor, _: tensor):  # They move one table to CUDA.
                scores = model(facts, vocabulary, entity=asked)
            loss = torch.nn.functional.nll_loss(scores, torch.from_numpy(np.array(facts[:, wanted])))
            (loss + model.regularization_loss(reg_param=0.01)).backward()
            adam.step()
            adam.zero_grad()
            seconds += time.perf_counter() - started
    return seconds * len(snapshots) / len(snapshots[::_EVERY])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    data, verdicts = tkgrl.load_dataset("icews14"), Verdicts()
    theirs = their_seconds(parser.parse_args().checkout, data)
    with TemporaryDirectory() as out:
        ours = tkgrl.fit(dataset=data, config="cygnet-paper", epochs=1, out=out, device="cpu").metrics
    verdicts.report("seconds an epoch, ours", ours["train_seconds"], None)
    verdicts.report("seconds an epoch, theirs", theirs, None)
    verdicts.report("ratio", theirs / ours["train_seconds"], Target(3, 10))
    return verdicts.exit_status


if __name__ == "__main__":
    raise SystemExit(main())
