"""What a model may see while it answers the queries of one split."""

import weakref
from typing import get_args

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, choose
from tkgrl.data.columns import ALWAYS, STEP
from tkgrl.data.dataset import LEAST_STEPS, SPLITS, Dataset, asked_among
from tkgrl.data.graph.appended import continued
from tkgrl.data.graph.background import Background, numbered
from tkgrl.data.graph.history import History, HistoryMode
from tkgrl.data.graph.index import FactIndex

# From so many training facts, the later splits are a tail to them. That is slower to read, but saves memory.
_MANY_FACTS = 2_000_000
_IN_USE: weakref.WeakValueDictionary[tuple[int, int, str], FactIndex] = weakref.WeakValueDictionary()


def check_forecastable(dataset: Dataset) -> None:
    """Refuse a dataset on which forecasting would leak or could not be measured."""
    if not all(map(len, (dataset.train, dataset.valid, dataset.test))):
        times = len(np.unique(dataset.facts[:, STEP]))
        if times < LEAST_STEPS and not dataset.static:
            raise UserError(
                f"{dataset.name} has too little history: its events fall in {times} time step(s), and at "
                f"least {LEAST_STEPS} are needed, to train, validate and test. Add a longer period, or give "
                "a finer --time-unit."
            )
        raise UserError(f"{dataset.name} has an empty split. It needs training, validation and test facts.")
    if not (dataset.split_by_time or dataset.static):
        raise UserError(
            f"The splits of {dataset.name} overlap in time, so training would see the future. "
            "Split the facts again by time with --split 80,10,10, or give --task interpolation."
        )


def without_strays(dataset: Dataset, split: str) -> Ints:
    """The facts of `split`, less any strays that would stretch its period. If it has no others, all."""
    facts = dataset.split(split)
    return facts[: np.searchsorted(facts[:, STEP], dataset.forecast_step) or len(facts)]


def asked_facts(dataset: Dataset, split: str) -> Ints:
    """The facts of `split` that are asked for. Those that train on a static graph are `numbered`."""
    facts = dataset.split(split)
    if dataset.static and split == "train":
        facts = numbered(facts, dataset.undirected)
        facts = facts[np.argsort(facts[:, STEP], kind="stable")]
    return asked_among(dataset, facts)


def background_of(dataset: Dataset, known: Ints | None = None) -> Background | None:
    """The undated facts. In a static graph they include `known` [F, 4]: by default the training facts."""
    facts = np.insert(dataset.background, STEP, ALWAYS, axis=1)
    if dataset.static:
        facts = np.concatenate([facts, _undated(dataset.train) if known is None else known])
    return Background(facts, dataset.num_entities, dataset.num_relations) if len(facts) else None


def view_of(dataset: Dataset, facts: Ints, lasting: bool = False) -> History:
    """A view of `facts` [F, 4] in place of the dataset's own, beside its background."""
    sizes = dataset.num_entities, dataset.num_relations
    history = History(FactIndex(facts[:0] if dataset.static else facts, *sizes, lasting))
    return history.with_background(background_of(dataset, _undated(facts) if dataset.static else None))


def _undated(facts: Ints) -> Ints:
    return np.insert(facts[:, :STEP], STEP, ALWAYS, axis=1)


def common_base(dataset: Dataset) -> History | None:
    """Of a large dataset, the training facts that all splits' views go on from. Kept while it is held."""
    if len(dataset.train) < _MANY_FACTS or not dataset.split_by_time:
        return None
    sizes = dataset.num_entities, dataset.num_relations
    if (index := _IN_USE.get(key := (*sizes, dataset.fingerprint))) is None:
        index = _IN_USE[key] = FactIndex(dataset.train, *sizes, lasting=True)
    return History(index)


def split_history(dataset: Dataset, split: str, mode: HistoryMode = "single-step") -> History:
    """The view for `split`. Later splits are not even in its index; `multi-step` hides the split itself."""
    choose("split", split, SPLITS)
    choose("history", mode, get_args(HistoryMode))
    check_forecastable(dataset)
    if split == "train" and mode == "multi-step":
        raise UserError("No fact comes before the training split. Use multi-step history on valid or test.")
    if dataset.static:
        return _static_history(dataset, split, mode)
    train, *later = (dataset.split(name) for name in SPLITS[: SPLITS.index(split) + 1])
    sizes = dataset.num_entities, dataset.num_relations
    if (history := common_base(dataset)) is None:
        history = History(FactIndex(np.concatenate([train, *later]), *sizes, lasting=True))
    elif later:
        history = continued(history, int(later[0][0, STEP]), np.concatenate(later), *sizes)
    history = history.with_background(background_of(dataset))
    return history.until(dataset.split(split)[0, STEP]) if mode == "multi-step" else history


def _static_history(dataset: Dataset, split: str, mode: HistoryMode) -> History:
    """Every split sees the training facts, and each training query all of them but its own."""
    if mode == "multi-step":
        raise UserError(f"{dataset.name} is a static graph, so it has no multi-step history. Leave that out.")
    known = numbered(dataset.train, dataset.undirected) if split == "train" else None
    return view_of(dataset, dataset.train[:0]).with_background(background_of(dataset, known))
