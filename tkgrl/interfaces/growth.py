"""Giving a trained forecaster more names than it was built with."""

import copy
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

import torch
from torch import nn

from tkgrl._utils.errors import UserError, quoted
from tkgrl.interfaces.admissible import admissible_answers
from tkgrl.interfaces.forecaster import Forecaster, Names, locked

_Model = TypeVar("_Model", bound=Forecaster)


@dataclass(frozen=True)
class Growth:
    """What a forecaster's `grown(growth)` is handed, to return a copy of itself that has more names.

    Attributes:
        old: The names that it has.
        new: The same and then some. Inverse relations move up to make room.
    """

    old: Names
    new: Names

    def copied(self, model: _Model) -> _Model:
        """A copy of `model` that has the new names, and tables that have yet to grow."""
        shared = {id(model.names): self.new}
        grown = copy.deepcopy(model, shared)
        grown.num_entities = len(self.new.entities)
        grown.num_relations = len(self.new.relations)
        grown._admissible = admissible_answers(self.new.entities)
        if not model.normalised:
            self.add_relations(grown, "relation_temperatures", 1.0)
        return grown

    def add_entities(self, module: nn.Module, table: str, row: Any = None) -> None:
        """Give each new entity a `row`, by default the mean, in the weights named `table` of `module`."""
        rows = getattr(module, table)
        _replace(module, table, _padded(rows, len(self.new.entities) - len(self.old.entities), row))

    def add_relations(self, module: nn.Module, table: str, row: Any = None) -> None:
        """Give each new relation and its inverse a `row`, by default the mean, in `table` of `module`.

        The table has the relations, then their inverses, then any other rows.
        """
        rows, count = getattr(module, table), len(self.old.relations)
        halves = (_padded(half, len(self.new.relations) - count, row) for half in rows[: 2 * count].chunk(2))
        _replace(module, table, torch.cat([*halves, rows[2 * count :]]))

    def relation_ids(self, ids: torch.Tensor) -> torch.Tensor:
        """The new ids of the relations or inverses whose old `ids` these are."""
        count = len(self.old.relations)
        return ids + (ids >= count) * (len(self.new.relations) - count)


@runtime_checkable
class TakesNewNames(Protocol):
    """The extra interface of a forecaster that needs no training to answer about a new name."""

    def grown(self, growth: Growth) -> Self:
        """A copy for `growth.new`. The original stays as it is."""


def with_names(model: Forecaster, names: Names) -> Forecaster:
    """`model` for `names`, which start with its own. Refused if there are more and it cannot take them in."""
    new = [*names.entities.names[model.num_entities :], *names.relations.names[model.num_relations :]]
    if not new:
        return model
    if not isinstance(model, TakesNewNames):
        raise UserError(
            f"{type(model).__name__} cannot take in a new name such as {quoted(new[0])}. Leave out those "
            "rows, train again with them, or use --agent pathsum."
        )
    with locked(model):
        return model.grown(Growth(model.names, names))


def _padded(rows: torch.Tensor, count: int, row: Any) -> torch.Tensor:
    filler = rows.mean(dim=0) if row is None else rows.new_tensor(row)
    return torch.cat([rows, filler.expand(count, *rows.shape[1:])])


def _replace(module: nn.Module, table: str, rows: torch.Tensor) -> None:
    is_parameter = isinstance(getattr(module, table), nn.Parameter)
    setattr(module, table, nn.Parameter(rows.detach()) if is_parameter else rows)
