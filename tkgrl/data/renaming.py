"""Giving a dataset's names other ids."""

from dataclasses import replace
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.kept import renumbered
from tkgrl.data.vocabulary import Vocabulary


def in_sorted_order(data: Dataset) -> Dataset:
    """`data` with its names numbered as an event table's are, so that no id tells which are in any event."""
    (entities, entity_ids), (relations, relation_ids) = map(_sorted, (data.entities, data.relations))
    tables: dict[str, Any] = {
        name: renumbered(getattr(data, name), entity_ids, relation_ids) for name in (*SPLITS, "background")
    }
    return replace(
        data,
        entities=entities,
        relations=relations,
        kept=data.kept and data.kept.renumbered(entity_ids, relation_ids),
        asked_relations=tuple(sorted(relation_ids[list(data.asked_relations)].tolist())),
        **tables,
    )


def _sorted(names: Vocabulary) -> tuple[Vocabulary, Ints]:
    """The names in order, with any subjects before any objects, and the new id of each."""
    sides = names.sides or [""] * len(names)
    order = np.array(sorted(range(len(names)), key=lambda id_: (sides[id_] == "object", names[id_])))
    return names.only(order.tolist()), np.argsort(order)
