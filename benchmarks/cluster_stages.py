"""For a trained CluSTeR run: the test MRR of each stage alone and of both, and the recall of its beam."""

import argparse
from collections.abc import Iterator

import numpy as np

import tkgrl
from tkgrl._utils.arrays import Floats, Ints
from tkgrl.agents.cluster.agent import Cluster
from tkgrl.data.graph.history import History
from tkgrl.evaluation.evaluator import Evaluator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    run = tkgrl.load_run(parser.parse_args().run)
    if not isinstance(model := run.model, Cluster):
        parser.error(f"that is a run of {run.agent}")
    evaluator, in_beam = Evaluator(run.dataset, "test"), set[tuple[int, ...]]()

    def scorings(history: History, queries: Ints) -> Iterator[Floats]:
        stages = model.stages(history, queries)
        rows, entities = stages.candidates.nonzero()
        in_beam.update(map(tuple, np.insert(queries[rows], 2, entities, axis=1).tolist()))
        yield from (stages.searched, stages.reasoned, model.combined(stages, model.reasoning_share.item()))

    for label, mrr in zip(
        ("Stage 1", "Stage 2", "both"), evaluator.reciprocal_ranks(scorings).mean(axis=1), strict=True
    ):
        print(f"{label}: test MRR {100 * mrr:.2f}")
    print(f"beam recall: {100 * np.mean([tuple(fact) in in_beam for fact in evaluator.asked.tolist()]):.2f}")


if __name__ == "__main__":
    main()
