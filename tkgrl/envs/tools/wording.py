"""The names and dates that a language model is shown, and reading them back."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tkgrl._utils.errors import UserError, printable
from tkgrl.data.columns import ALWAYS
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import MEAN_MINUTES
from tkgrl.data.vocabulary import plain_name

SEPARATOR = " | "
NO_DATE = "always"

_LONGEST_NAME = 200
_CODES = 36**6  # Anonymous names are drawn from so many, so that the gaps between them tell nothing.
_SHIFT_YEARS, _SHIFT_STEPS = (3, 30), (1_000, 9_000)


class Wording:
    """If `anonymous`, entities get random codes and all times move by one amount, both fixed by the data."""

    def __init__(self, data: Dataset, anonymous: bool) -> None:
        self._timeline, self._shift = data.timeline, 0
        names = list(data.entities)
        if anonymous:
            rng = np.random.default_rng(0)
            names = [
                f"E{np.base_repr(code, 36):0>6}" for code in rng.choice(_CODES, len(names), replace=False)
            ]
            minutes = data.timeline.step_minutes
            years = rng.uniform(*_SHIFT_YEARS) * MEAN_MINUTES["year"]
            self._shift = int(rng.integers(*_SHIFT_STEPS)) if minutes is None else math.ceil(years / minutes)
        if data.entities.sides:  # One name may be on both.
            names = [f"{name} ({side})" for name, side in zip(names, data.entities.sides, strict=True)]
        self.entities, self.relations = (list(map(_shown, each)) for each in (names, data.relations))
        self._ids = {"entity": _by_plain_name(self.entities), "relation": _by_plain_name(self.relations)}
        self._dates = {ALWAYS: NO_DATE}

    def date(self, step: int) -> str:
        if step not in self._dates:
            self._dates[step] = str(self._timeline.label(step + self._shift))
        return self._dates[step]

    def step(self, date: str) -> int | None:
        """That of a `date` as it is shown, or None if it is no date, or lies before the data."""
        try:
            step = self._timeline.step(date) - self._shift
        except UserError:
            return None
        return step if step >= 0 else None

    def line(self, subject: int, relation: int, object_: int, step: int) -> str:
        """A fact as tools list it, and as it is cited."""
        parts = self.date(step), self.entities[subject], self.relations[relation], self.entities[object_]
        return SEPARATOR.join(parts)

    def ids(self, kind: str, name: str) -> list[int]:
        """Those of the `entity` or `relation` names that differ from `name` in no more than case or spacing.

        Any that is spelled exactly comes first.
        """
        names = self.entities if kind == "entity" else self.relations
        return sorted(self._ids[kind].get(plain_name(name), ()), key=lambda id_: names[id_] != name.strip())

    def holding(self, kind: str, text: str) -> Iterable[int]:
        """The ids of all names that have `text` in them."""
        sought = plain_name(text)
        return (id_ for name, ids in self._ids[kind].items() if sought in name for id_ in ids)


def _shown(name: str) -> str:
    """On one line, short enough to bound a reply, and without the mark that separates a fact's parts."""
    return printable(name).replace("|", "\N{BROKEN BAR}")[:_LONGEST_NAME]


def _by_plain_name(names: list[str]) -> dict[str, list[int]]:
    ids = defaultdict[str, list[int]](list)
    for id_, name in enumerate(names):
        ids[plain_name(name)].append(id_)
    return dict(ids)
