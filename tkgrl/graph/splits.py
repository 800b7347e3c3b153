"""What a model may see while it answers the queries of one split."""

from typing import get_args

import numpy as np

from tkgrl.core.errors import UserError, choose
from tkgrl.data.dataset import LEAST_STEPS, SPLITS, Dataset
from tkgrl.graph.history import History, HistoryMode


def check_forecastable(dataset: Dataset) -> None:
    """Refuse a dataset on which forecasting would leak or could not be measured."""
    if not all(map(len, (dataset.train, dataset.valid, dataset.test))):
        if (times := len(np.unique(dataset.facts[:, 3]))) < LEAST_STEPS:
            raise UserError(
                f"{dataset.name} has too little history: its events fall in {times} time step(s), and at "
                f"least {LEAST_STEPS} are needed, to train, validate and test. Add a longer period, or give "
                "a finer --time-unit."
            )
        raise UserError(f"{dataset.name} has an empty split. It needs training, validation and test facts.")
    if not dataset.split_by_time:
        raise UserError(
            f"The splits of {dataset.name} overlap in time, so training would see the future. "
            "Split the facts again by time with --split 80,10,10, or give --task interpolation."
        )


def split_history(dataset: Dataset, split: str, mode: HistoryMode = "single-step") -> History:
    """The view for `split`. Later splits are not even in its index; `multi-step` hides the split itself."""
    choose("split", split, SPLITS)
    choose("history", mode, get_args(HistoryMode))
    check_forecastable(dataset)
    if split == "train" and mode == "multi-step":
        raise UserError("No fact comes before the training split. Use multi-step history on valid or test.")
    facts = np.concatenate([dataset.split(name) for name in SPLITS[: SPLITS.index(split) + 1]])
    history = History.of(facts, dataset.num_entities, dataset.num_relations)
    return history.until(dataset.split(split)[0, 3]) if mode == "multi-step" else history
