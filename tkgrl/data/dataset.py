"""A temporal knowledge graph, split into training, validation and test facts."""

import hashlib
import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Bools, Ints, run_starts, sorting_order, unique_rows
from tkgrl._utils.errors import UserError, choose, spelled
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.kept import KeptCells
from tkgrl.data.record import TableRecord
from tkgrl.data.strays import before_stray_tail
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary

SPLITS = ("train", "valid", "test")
LEAST_STEPS = len(SPLITS)  # With facts, since a step is never cut in two.


def checked_rows(rows: Any, name: str, bounds: dict[str, int]) -> Ints:
    """`rows` as an int64 array with one column for each key of `bounds`, every value within its bound."""
    expected = f"{name} must be whole numbers of shape [rows, {len(bounds)}]: {', '.join(bounds)}"
    try:
        array = np.asarray(rows)
    except ValueError:
        raise UserError(f"{expected}; the rows differ in length.") from None
    if array.ndim and not len(array):
        return np.empty((0, len(bounds)), dtype=np.int64)
    if array.dtype.kind not in "iu" or array.ndim != 2 or array.shape[1] != len(bounds):
        raise UserError(f"{expected}; got {array.dtype} of shape {list(array.shape)}.")
    for column, (part, bound) in zip(array.T, bounds.items(), strict=True):
        if column.min() < 0 or column.max() >= bound:
            row = np.flatnonzero((column < 0) | (column >= bound))[0]
            raise UserError(f"Row {row} of {name} has {part} {column[row]}, outside 0 to {bound - 1}.")
    return array.astype(np.int64, copy=False)


def in_time_order(facts: Ints) -> Ints:
    """`facts` in one fixed order, time first, so that nothing depends on the order of a file's rows."""
    subject, relation, object_, step = facts.astype(np.int64, copy=False).T
    sizes = [int(column.max(initial=0)) + 1 for column in (step, subject, relation, object_)]
    if math.prod(sizes) >= 2**63:
        return facts[sorting_order(object_, relation, subject, step)]
    # Sorting one number a fact is several times as fast.
    keys = np.sort(np.ravel_multi_index((step, subject, relation, object_), sizes))
    ordered = np.empty((len(keys), 4), dtype=np.int64)
    for column, size in zip((2, 1, 0, 3), reversed(sizes), strict=True):
        np.divmod(keys, size, out=(keys, ordered[:, column]))
    return ordered


def with_inverses(facts: Ints, num_relations: int) -> Ints:
    """`facts` [F, 4], then each of them read from its object, with a relation id `num_relations` higher.

    Any further columns are copied.
    """
    both = np.concatenate([facts, facts])
    inverses = both[len(facts) :]
    inverses[:, SUBJECT], inverses[:, OBJECT] = facts[:, OBJECT], facts[:, SUBJECT]
    inverses[:, RELATION] += num_relations
    return both


def mirrored(facts: Ints) -> Ints:
    """`facts`, then each that joins two entities with their places changed. Further columns are copied."""
    mirrors = facts[facts[:, SUBJECT] != facts[:, OBJECT]]
    mirrors[:, ENDS] = mirrors[:, [OBJECT, SUBJECT]]
    return np.concatenate([facts, mirrors])


def among(facts: Ints, others: Ints) -> Bools:
    """Which rows of `facts` are also rows of `others`. Only those of the steps that they share are sorted."""
    is_shared = np.isin(facts[:, STEP], others[:, STEP])
    overlap = others[np.isin(others[:, STEP], facts[:, STEP])]
    numbers = unique_rows(np.concatenate([overlap, facts[is_shared]]))[1]
    is_shared[is_shared] = np.isin(numbers[len(overlap) :], numbers[: len(overlap)])
    return is_shared


def digest(facts: Ints) -> str:
    """A short checksum of facts that is the same on every machine."""
    return hashlib.sha256(np.ascontiguousarray(facts, dtype="<i8").ravel().data).hexdigest()[:16]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Names, a timeline, and read-only facts `(subject, relation, object, step)` without inverses.

    Attributes:
        name: What it is called in reports.
        entities: The names by id. `entities.find(name)` gives an id.
        relations: The same for relations.
        timeline: `timeline.step(time)` and `timeline.label(step)` convert between dates and steps.
        train: The training facts [F, 4], in time order.
        valid: The validation facts.
        test: The test facts.
        synthetic: Whether it was generated.
        notes: What was guessed or skipped while reading.
        table: How it was read, if it came from an event table.
        kept: The cells of the columns that `keep` named. `kept.of(fact)` gives those of a fact's rows.
        left_out: A sentence for each kind of row that was read and is no fact.
        latest_place: The file and line of the latest fact, for a message about it.
        undirected: Whether each fact is there from both of its ends, since their order means nothing.
        background: The triples [B, 3] that hold at all times. They are walked, and never asked for.
        asked_relations: The ids of the only relations to train and to measure on, or none for all.
    """

    name: str
    entities: Vocabulary
    relations: Vocabulary
    timeline: Timeline
    train: Ints
    valid: Ints
    test: Ints
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    table: TableRecord | None = None
    kept: KeptCells | None = None
    left_out: tuple[str, ...] = ()
    latest_place: str | None = None
    undirected: bool = False
    background: Ints = field(default_factory=lambda: np.empty((0, 3), dtype=np.int64))
    asked_relations: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        background = unique_rows(checked_rows(self.background, "the background", self._bounds))[0]
        background.setflags(write=False)
        object.__setattr__(self, "background", background)
        for split in SPLITS:
            facts = in_time_order(self.checked_facts(getattr(self, split), f"the {split} facts"))
            facts.setflags(write=False)
            object.__setattr__(self, split, facts)

    def __repr__(self) -> str:
        counts = " / ".join(f"{len(self.split(split)):,}" for split in SPLITS)
        return f"Dataset({self.name!r}, {counts} facts, {self.num_entities:,} entities)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Immutable, and Gymnasium deep-copies the keywords of `make`.

    @property
    def label(self) -> str:
        """Its name for people, which says if it is synthetic."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    @property
    def static(self) -> bool:
        """Whether its facts have no times. A model then sees the training facts, and is asked for others."""
        return self.timeline.static

    @property
    def num_entities(self) -> int:
        """The number of entities."""
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        """The number of relations, not counting inverses."""
        return len(self.relations)

    @cached_property
    def only_relation(self) -> str | None:
        """The relation that goes without saying, if there is just one besides any of the background."""
        others = np.setdiff1d(np.arange(self.num_relations), self.background[:, RELATION])
        if len(self.background):
            others = np.union1d(others, self.facts[:, RELATION])
        return self.relations[others[0]] if len(others) == 1 else None

    @property
    def num_facts(self) -> int:
        """The number of facts in all three splits."""
        return sum(len(self.split(split)) for split in SPLITS)

    @property
    def num_steps(self) -> int:
        """The step after the last fact."""
        return 1 + max((int(facts[-1, STEP]) for facts in map(self.split, SPLITS) if len(facts)), default=-1)

    @cached_property
    def forecast_step(self) -> int:
        """The step that is forecast by default: the one after the last fact whose time is no stray."""
        steps = np.concatenate([self.split(split)[:, STEP] for split in SPLITS])
        if not len(steps):
            return 0
        if not self.split_by_time:
            steps.sort()
        starts = run_starts(steps)
        return before_stray_tail(steps[starts], np.diff(starts, append=len(steps))) + 1

    @property
    def cautions(self) -> tuple[str, ...]:
        """What every report on this data says: which rows were left out, and which facts are strays."""
        if self.forecast_step == self.num_steps:
            return self.left_out
        strays = facts_from(self, self.forecast_step)[:, STEP]
        place = f" (see {self.latest_place})" if self.latest_place else ""
        return (
            *self.left_out,
            f"{len(strays):,} fact(s) from {self.timeline.label(strays.min())} on{place} lie far past all "
            f"others, so forecasts go on from {self.timeline.label(self.forecast_step - 1)}. Mend the time "
            f"if it is a slip, or else name a later one with {spelled('--time', 'time=')}.",
        )

    @property
    def facts(self) -> Ints:
        """The facts of all three splits."""
        return np.concatenate([self.split(split) for split in SPLITS])

    @property
    def split_by_time(self) -> bool:
        """Whether each split starts after the one before it has ended, as forecasting needs."""
        splits = [facts for facts in map(self.split, SPLITS) if len(facts)]
        return all(earlier[-1, STEP] < later[0, STEP] for earlier, later in pairwise(splits))

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of the facts, splits, names and timeline, whatever the files looked like."""
        # Fields are named one by one, so that a new one does not change the fingerprints of saved runs.
        times = (
            self.timeline.origin,
            self.timeline.unit,
            self.timeline.stride,
            *filter(None, [self.timeline.decimals]),
        )
        parts = [self.entities.names, self.relations.names, times, *filter(None, [self.entities.details])]
        if self.static or len(self.background):
            parts.append((self.static, digest(self.background)))
        text = json.dumps([*parts, [digest(self.split(split)) for split in SPLITS]])
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def split(self, name: str) -> Ints:
        """The facts of the split `name`, which is `train`, `valid` or `test`, in time order."""
        choose("split", name, SPLITS)
        return getattr(self, name)

    def checked_facts(self, facts: Any, name: str) -> Ints:
        """`facts` as ints [F, 4], refused if an id is not one of this dataset's."""
        return checked_rows(facts, name, self._bounds | {"step": limits.STEPS})

    @property
    def _bounds(self) -> dict[str, int]:
        return {"subject": self.num_entities, "relation": self.num_relations, "object": self.num_entities}

    def checked_queries(self, queries: Any) -> Ints:
        """`queries` as ints [Q, 3], refused if an id is not one of this dataset's."""
        bounds = {"subject": self.num_entities, "relation": 2 * self.num_relations, "step": limits.STEPS}
        return checked_rows(queries, "queries", bounds)


class Named(Protocol):
    """A dataset, or only its names."""

    @property
    def entities(self) -> Vocabulary: ...
    @property
    def relations(self) -> Vocabulary: ...
    @property
    def timeline(self) -> Timeline: ...


def both_ways(data: Dataset) -> Dataset:
    """`data` as an undirected graph."""
    if data.entities.sides:
        raise UserError(f"{data.name} is two-sided, so it cannot be undirected.")
    if data.undirected:
        return data
    splits: dict[str, Any] = {split: mirrored(data.split(split)) for split in SPLITS}
    notes = (*data.notes, "each event is a fact from both of its ends (--undirected)")
    return replace(data, undirected=True, notes=notes, kept=data.kept and data.kept.both_ways(), **splits)


def asked_among(data: Dataset, facts: Ints) -> Ints:
    """Those of `facts` whose relation is to be trained and measured on."""
    return facts[np.isin(facts[:, RELATION], data.asked_relations)] if data.asked_relations else facts


def check_dated(data: Dataset, what: str, remedy: str = "") -> None:
    """Refuse a static graph to `what`, which needs times."""
    if data.static:
        raise UserError(f"{what} needs times, and {data.name} is a static graph, which has none.{remedy}")


def facts_from(data: Dataset, step: int) -> Ints:
    """The facts of all splits at `step` and after it."""
    return np.concatenate(
        [facts[np.searchsorted(facts[:, STEP], step) :] for facts in map(data.split, SPLITS)]
    )


def rewritten_from(data: Dataset, step: int, facts: Ints, **changes: Any) -> Dataset:
    """The facts of `data` before `step` and then `facts`, as one split. Only the latter are sorted."""
    earlier = [split[: np.searchsorted(split[:, STEP], step)] for split in map(data.split, SPLITS)]
    none = facts[:0]
    if not data.split_by_time:
        earlier, facts = [], np.concatenate([*earlier, facts])
    rewritten = replace(data, train=facts, valid=none, test=none, **changes)
    return _with_sorted(rewritten, train=np.concatenate([*earlier, rewritten.train]))


def with_more_names(data: Dataset, entities: Vocabulary, relations: Vocabulary) -> Dataset:
    """`data` under names that go on from its own. Its facts are neither checked nor sorted again."""
    none = data.train[:0]
    named = replace(data, entities=entities, relations=relations, train=none, valid=none, test=none)
    return _with_sorted(named, **{split: data.split(split) for split in SPLITS})


def _with_sorted(new: Dataset, **splits: Ints) -> Dataset:
    """Put facts that are already checked and in order into a dataset that nothing has read yet."""
    for split, facts in splits.items():
        facts.setflags(write=False)
        object.__setattr__(new, split, facts)
    return new


def mostly_lasting(facts: Ints) -> bool:
    """Whether most `facts` also held one step earlier, as states do and events do not."""
    return bool(among(facts - np.array([0, 0, 0, 1]), facts).mean() > 0.5)
