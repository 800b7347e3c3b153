"""The `tkgl-*` datasets of the Temporal Graph Benchmark, through py-tgb."""

import os
import pickle
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.cache import cache_folder
from tkgrl._utils.errors import UserError, extra
from tkgrl.data.columns import ENDS, RELATION, STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Timeline, local_days
from tkgrl.data.vocabulary import Vocabulary

NAMES = ("tkgl-smallpedia", "tkgl-polecat", "tkgl-icews", "tkgl-wikidata", "tkgl-yago")
# Without inverses, as the TGB 2.0 paper counts them. It does not cover tkgl-yago.
PUBLISHED_FACTS = {
    "tkgl-smallpedia": 550_376,
    "tkgl-polecat": 1_779_610,
    "tkgl-icews": 15_513_446,
    "tkgl-wikidata": 9_856_203,
}
_ARRAY_PARTS = {"ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"}


class _ArraysOnly(pickle.Unpickler):
    """The negative sets are pickles that come without a checksum, and a pickle can run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and not only arrays")
        return super().find_class(module, name)


class TGBSource:
    """One dataset as py-tgb reads it. Entities and relations go by its ids."""

    def __init__(self, name: str, by_day: bool = True) -> None:
        """Without `by_day`, local midnights stay plain numbers, as saved runs may have them."""
        self._name = name
        self._folder = _folder(name)
        self._by_day = by_day
        # It writes what it has parsed beside the data, which may be read-only, and never checks that again.
        with tempfile.TemporaryDirectory() as scratch:
            files = {"fname": str(self._folder / f"{name}_edgelist.csv"), "nodefile": None}
            try:
                self._loaded = _loader(name, Path(scratch), files)
            except (ValueError, IndexError, KeyError) as error:
                raise UserError(
                    f"py-tgb could not read {files['fname']}: {error}. Download it again."
                ) from None

    def dataset(self) -> Dataset:
        loaded, rows = self._loaded, self._loaded.full_data
        stated = slice(len(rows["sources"]) // 2)  # The inverses follow.
        facts = np.column_stack(
            [rows[key][stated] for key in ("sources", "edge_type", "destinations", "timestamps")]
        )
        if len(facts) != (published := PUBLISHED_FACTS.get(self._name, len(facts))):
            raise UserError(
                f"{self._folder} has {len(facts):,} facts where {self._name} has {published:,}: it is "
                "truncated or another variant. Download it again, or load its edge list as a table."
            )
        entities = int(facts[:, ENDS].max()) + 1
        relations = len(np.unique(facts[:, RELATION]))
        if facts[:, RELATION].min() != 0 or facts[:, RELATION].max() != relations - 1:
            raise UserError(
                f"The relations of {self._name} must be numbered from 0 without gaps, as TGB assumes."
            )
        limits.check_count("entities", entities, 1, limits.ENTITIES)
        timeline, steps = self._timeline()
        facts[:, STEP] = steps[np.searchsorted(self._stamps, facts[:, STEP])]
        train, valid, test = (
            facts[mask[stated]] for mask in (loaded.train_mask, loaded.val_mask, loaded.test_mask)
        )
        names = (
            Vocabulary("entity", map(str, range(entities))),
            Vocabulary("relation", map(str, range(relations))),
        )
        notes = () if self._name in PUBLISHED_FACTS else ("no published count is known to check it against",)
        return Dataset(self._name, *names, timeline, train, valid, test, notes=notes)

    def stamps(self) -> dict[int, int]:
        """TGB's own time for each step that has facts."""
        return dict(zip(self._timeline()[1].tolist(), self._stamps.tolist(), strict=True))

    @cached_property
    def _stamps(self) -> Ints:
        return np.unique(self._loaded.full_data["timestamps"]).astype(np.int64)

    def _timeline(self) -> tuple[Timeline, Ints]:
        """And the step of each of `_stamps`, which in the event datasets are local midnights in seconds."""
        days = local_days(self._stamps // 60) if self._by_day and not (self._stamps % 60).any() else None
        timeline = (
            Timeline.of_numbers(self._stamps.tolist()) if days is None else Timeline.of_minutes(days, "day")
        )
        return timeline, timeline.steps(self._stamps if days is None else days)

    def negative_sampler(self, split: str) -> Any:
        """TGB's own, with the sets of its `split`, `val` or `test`."""
        path = self._folder / f"{self._name}_{split}_ns.pkl"
        sampler = self._loaded.negative_sampler
        try:
            with path.open("rb") as file:
                sampler.eval_set[split] = _ArraysOnly(file).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise UserError(f"{path} is not a negative set: {error}. Download it again.") from None
        return sampler


def _folder(name: str) -> Path:
    roots = [Path(root).expanduser() for root in [os.environ.get("TKGRL_DATA")] if root] + [cache_folder()]
    for folder in (root / spelling for root in roots for spelling in (name, name.replace("-", "_"))):
        if (folder / f"{name}_edgelist.csv").is_file():
            return folder
    _loader(name, cache_folder() / name, None)
    return cache_folder() / name


def _loader(name: str, folder: Path, files: dict[str, Any] | None) -> Any:
    """Without `files`, it downloads them into `folder`."""
    module = extra("tgb.linkproppred.dataset", "tgb")
    # It puts its own folder in front of a root, which may be on another drive. A whole path as the name wins.
    settings = {"dir_name": str(folder.resolve()), **(files or {})}
    with redirect_stdout(sys.stderr):
        return module.LinkPropPredDataset(name, "", settings, download=not files)
