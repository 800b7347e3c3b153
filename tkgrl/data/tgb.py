"""The `tkgl-*`, `tgbl-*` and `thgl-*` datasets of the Temporal Graph Benchmark, through py-tgb."""

import os
import pickle
import sys
import tempfile
from contextlib import redirect_stdout
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.cache import cache_folder
from tkgrl._utils.errors import UserError, extra
from tkgrl.data.columns import ENDS, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.events import ONLY_RELATION
from tkgrl.data.timeline import Timeline, local_days
from tkgrl.data.vocabulary import Vocabulary, check_name_counts

# Without inverses, as TGB's papers count them.
PUBLISHED_FACTS = {
    "tkgl-smallpedia": 550_376,
    "tkgl-polecat": 1_779_610,
    "tkgl-icews": 15_513_446,
    "tkgl-wikidata": 9_856_203,
    "tgbl-wiki": 157_474,
    "tgbl-review": 4_873_540,
    "tgbl-coin": 22_809_486,
    "tgbl-comment": 44_314_507,
    "tgbl-flight": 67_169_570,
    "thgl-software": 1_489_806,
    "thgl-forum": 23_757_707,
    "thgl-github": 17_499_577,
    "thgl-myket": 53_632_788,
}
_MANY_ENTITIES = {"thgl-github": 5_856_765}
# py-tgb numbers their objects apart from their subjects.
_TWO_SIDED = ("tgbl-wiki", "tgbl-subreddit", "tgbl-lastfm", "tgbl-uci", "tgbl-enron")
NAMES = tuple(dict.fromkeys([*PUBLISHED_FACTS, "tkgl-yago", *_TWO_SIDED]))
_ARRAY_PARTS = {"ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"}


class _ArraysOnly(pickle.Unpickler):
    """The negative sets are pickles that come without a checksum, and a pickle can run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, and not only arrays")
        return super().find_class(module, name)


def asked_sides(name: str) -> Literal["object", "both"]:
    """Only the knowledge graphs have inverse facts, and negative sets for their subjects."""
    return "both" if name.startswith("tkgl") else "object"


class TGBSource:
    """One dataset as py-tgb reads it. Entities and relations go by its ids."""

    def __init__(self, name: str, by_day: bool = True) -> None:
        """Without `by_day`, local midnights stay plain numbers, as saved runs may have them."""
        self._name, self._by_day = name, by_day
        for what, counts, most in (
            ("facts", PUBLISHED_FACTS, limits.ROWS),
            ("entities", _MANY_ENTITIES, limits.ENTITIES),
        ):
            if counts.get(name, 0) > most:
                raise UserError(f"{name} has {counts[name]:,} {what}, and the limit is {most:,}.")
        folder = _folder(name)
        self._folder = folder or cache_folder() / name
        try:
            self._loaded = _loader(name, self._folder, download=folder is None)
        except UserError:
            raise
        except (ValueError, IndexError, KeyError) as error:
            raise UserError(f"py-tgb could not read {self._folder}: {error}. Download it again.") from None

    def dataset(self) -> Dataset:
        loaded, rows = self._loaded, self._loaded.full_data
        has_inverses = asked_sides(self._name) == "both"
        stated = slice(len(rows["sources"]) // 2 if has_inverses else None)  # The inverses follow.
        kinds = rows.get("edge_type", np.zeros_like(rows["sources"]))
        columns = rows["sources"], kinds, rows["destinations"], rows["timestamps"]
        facts = np.column_stack([column[stated] for column in columns])
        if len(facts) != (published := PUBLISHED_FACTS.get(self._name, len(facts))):
            raise UserError(
                f"{self._folder} has {len(facts):,} facts where {self._name} has {published:,}: it is "
                "truncated or another variant. Download it again, or load its edge list as a table."
            )
        used = np.unique(facts[:, RELATION])
        if used[0] < 0 or (has_inverses and used[-1] != len(used) - 1):
            raise UserError(
                f"The relations of {self._name} must be numbered from 0 without gaps, as TGB assumes."
            )
        check_name_counts(self._name, int(facts[:, ENDS].max()) + 1, int(used[-1]) + 1)
        relations = map(str, range(used[-1] + 1)) if "edge_type" in rows else [ONLY_RELATION]
        timeline, steps = self._timeline()
        facts[:, STEP] = steps[np.searchsorted(self._stamps, facts[:, STEP])]
        train, valid, test = (
            facts[mask[stated]] for mask in (loaded.train_mask, loaded.val_mask, loaded.test_mask)
        )
        names = self._entities(facts), Vocabulary("relation", relations)
        notes = () if self._name in PUBLISHED_FACTS else ("no published count is known to check it against",)
        return Dataset(self._name, *names, timeline, train, valid, test, notes=notes)

    def _entities(self, facts: Ints) -> Vocabulary:
        ids, sides, types = range(int(facts[:, ENDS].max()) + 1), None, None
        if self._name in _TWO_SIDED:
            last_subject = int(facts[:, SUBJECT].max())
            sides = ["subject" if id_ <= last_subject else "object" for id_ in ids]
        if self._loaded.node_type is not None:
            types = [f"type {kind:.0f}" for kind in self._loaded.node_type.tolist()]
        return Vocabulary("entity", map(str, ids), sides, types)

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
        path = Path(self._loaded.meta_dict[f"{split}_ns"])
        sampler = self._loaded.negative_sampler
        try:
            with path.open("rb") as file:
                sampler.eval_set[split] = _ArraysOnly(file).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise UserError(f"{path} is not a negative set: {error}. Download it again.") from None
        return sampler


def _folder(name: str) -> Path | None:
    """Where its files are, unless they have yet to be downloaded."""
    version = extra("tgb.utils.info", "tgb").DATA_VERSION_DICT[name]
    edges = f"{name}_edgelist{f'_v{version}' if version > 1 else ''}.csv"
    roots = [Path(root).expanduser() for root in [os.environ.get("TKGRL_DATA")] if root] + [cache_folder()]
    folders = (root / spelling for root in roots for spelling in (name, name.replace("-", "_")))
    return next((folder for folder in folders if (folder / edges).is_file()), None)


def _loader(name: str, folder: Path, download: bool) -> Any:
    """py-tgb's dataset of the files in `folder`."""
    theirs: Any = extra("tgb.linkproppred.dataset", "tgb").LinkPropPredDataset

    class ParsedAfresh(theirs):
        """It would save what it parses beside the data, which may be read-only, and never recheck it."""

        def generate_processed_files(self) -> Any:
            with tempfile.TemporaryDirectory() as self.root:
                return super().generate_processed_files()

    # It puts its own folder in front of a root, which may be on another drive. A whole path as the name wins.
    with redirect_stdout(sys.stderr):
        return ParsedAfresh(name, "", {"dir_name": str(folder.resolve())}, download=download)
