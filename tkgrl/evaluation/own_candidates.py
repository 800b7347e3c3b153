"""Ranking each answer among candidates that the user lists: the same for all queries, or some for each."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.columns import RELATION
from tkgrl.data.dataset import digest
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.opening import files_named, open_tables
from tkgrl.data.tables.options import TableOptions
from tkgrl.data.tables.source import Layout, Source
from tkgrl.data.vocabulary import SIDES
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.query_rows import check_none_lacking, finder, keyed_layout, named_queries
from tkgrl.forecasts.watchlist import read_names
from tkgrl.registry import DEFAULT_TASK


def narrow_to_candidates(evaluator: Evaluator, source: Any) -> None:
    """Make `evaluator` rank among those of `source`: a list of names, or a table of either kind."""
    if evaluator.protocol.task != DEFAULT_TASK or evaluator.protocol.filter == "tgb":
        raise UserError(f"--candidates is for the {DEFAULT_TASK} task, and not for TGB's own negative sets.")
    each = (
        _for_each_query(evaluator, source) if _names_queries(source) else _for_all_queries(evaluator, source)
    )
    shown = {id(listed): listed for listed in each}  # A list that many queries share is read once.
    checksum = digest(np.concatenate([list(map(len, each)), *shown.values()]))
    evaluator.narrow(each, f"own candidates ({checksum[:8]})")


def _names_queries(source: Any) -> bool:
    """Whether it is a table with a column `candidate`."""
    if hasattr(source, "columns"):
        return "candidate" in source.columns
    if not isinstance(source, str | os.PathLike) or not files_named(source):
        return False
    headers = [top[0][1] for _, top in open_tables(source, TableOptions(), 1, lambda table: table.top) if top]
    return any(len(header) > 1 and "candidate" in map(str.lower, header) for header in headers)


def _for_all_queries(evaluator: Evaluator, source: Any) -> Sequence[Ints]:
    data = evaluator.dataset
    names = read_names(source)
    if data.entities.sides:  # A name stands for whichever side is asked for.
        by_side = [data.entities.ids_of(names, [side] * len(names)) for side in ("object", "subject")]
        data.entities.find_all(
            [name for name, *ids in zip(names, *by_side, strict=True) if ids == [None] * 2]
        )
        lists = [np.unique([id_ for id_ in ids if id_ is not None]).astype(np.int64) for ids in by_side]
    else:
        lists = [np.unique(data.entities.find_all(names))] * 2
    return [lists[backwards] for backwards in (evaluator.asked[:, RELATION] // data.num_relations).tolist()]


def _for_each_query(evaluator: Evaluator, source: Any) -> Sequence[Ints]:
    def layout(table: Source) -> Layout:
        return keyed_layout(table, "candidate", "A table of candidates for each query")

    data, asked = evaluator.dataset, evaluator.asked
    rows = Rows(open_tables(source, TableOptions(), 1, layout))
    if rows.bad:
        raise rows.doubt(f"{rows.name} cannot be read whole.")
    as_subject, as_object = (finder(data.entities, side) for side in SIDES)
    listed: list[list[int]] = [[] for _ in asked]
    for row, places, cell in named_queries(rows, "candidate", asked, data):
        try:
            if not places:
                raise UserError(f"The {evaluator.split} split has no such query.")
            candidate = (as_object if asked[places[0], RELATION] < data.num_relations else as_subject)(cell)
        except UserError as error:
            raise UserError(f"{rows.place(row)}: {error}") from None
        for place in places:
            listed[place].append(candidate)
    check_none_lacking(rows.name, np.flatnonzero([not each for each in listed]), asked, data)
    return [np.unique(each) for each in listed]
