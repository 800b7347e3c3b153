"""A dataset's rows before some step as series: by their names, or by the table's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Floats, Ints, items_of, unique_rows
from tkgrl._utils.errors import UserError, quoted, spelled
from tkgrl.data.columns import LAST_STEP, OBJECT, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import Dataset
from tkgrl.data.tables.naming import missing_marks
from tkgrl.data.tables.options import listed
from tkgrl.data.timeline import NUMBER
from tkgrl.data.vocabulary import plain_name
from tkgrl.outlooks.totals.series import Series

PARTS = {"subject": SUBJECT, "relation": RELATION, "object": OBJECT}
MOST_GROUPS = 100_000

_ALMOST_UNIQUE, _FEW_ROWS = 0.8, 30


@dataclass(frozen=True)
class Grouped:
    """Rows in an order that their names and cells decide, and no id or file does.

    Attributes:
        series: Their steps and groups.
        labels: For each column that they are grouped by, each group's text.
        triples: [rows, 3], as the dataset's ids.
        amounts: That of each row, or NaN where it is unknown, if a column is summed.
        notes: What was left out of that.
    """

    series: Series
    labels: dict[str, list[str]]
    triples: Ints
    amounts: Floats | None
    notes: list[str]


def group_columns(by: Any) -> list[str]:
    """The names in `by`, which is a list or has commas between them. `all` stands for none."""
    names = [] if by is None else listed(by)
    if not all(isinstance(name, str) and name.strip() for name in names) or (by is not None and not names):
        raise UserError(
            f"by must name subject, relation, object, all or columns of the table, not {quoted(by)}."
        )
    if "all" in names and len(names) > 1:
        raise UserError("To group by all is to have one total, so name nothing beside it.")
    return [name for name in dict.fromkeys(names) if name != "all"]


def own_columns(by: Any, amount: str | None) -> list[str]:
    """The table's columns that must have been kept."""
    return list(
        dict.fromkeys([*(name for name in group_columns(by) if name not in PARTS), *filter(None, [amount])])
    )


def grouped(data: Dataset, end: int, by: Sequence[str], amount: str | None) -> Grouped:
    """The rows of `data` before the step `end`, of which there must be some."""
    own = [name for name in by if name not in PARTS] + ([] if amount is None else [amount])
    facts, cells = _rows_with_cells(data, own) if own else (data.facts, {})
    is_read = facts[:, STEP] < end
    if data.undirected and not {"subject", "object"} & set(by):  # Each row is there from both of its ends.
        is_read &= facts[:, SUBJECT] <= facts[:, OBJECT]
    facts, cells = facts[is_read], {name: codes[is_read] for name, codes in cells.items()}

    texts, codes = {}, list[Ints]([np.zeros(len(facts), dtype=np.int64)])
    for name in by:
        vocabulary = data.relations if name == "relation" else data.entities
        source = (vocabulary.names, facts[:, PARTS[name]]) if name in PARTS else (_texts(data), cells[name])
        texts[name], ranks = _in_sorted_order(*source)
        codes.append(ranks)
        if name not in PARTS and len(facts) >= _FEW_ROWS and len(texts[name]) > _ALMOST_UNIQUE * len(facts):
            raise UserError(
                f"The column {quoted(name)} has {len(texts[name]):,} values in {len(facts):,} rows, so it "
                "forms no "
                "groups. Name one whose values recur, such as a place."
            )
    groups, group_of = unique_rows(np.column_stack(codes))
    if len(groups) > MOST_GROUPS:
        raise UserError(
            f"That makes {len(groups):,} groups; the limit is {MOST_GROUPS:,}. Group by fewer columns."
        )
    labels = {
        name: [texts[name][code] for code in column]
        for name, column in zip(by, groups.T[1:].tolist(), strict=True)
    }

    amounts, notes = (
        (None, []) if amount is None else _amounts(amount, *_in_sorted_order(_texts(data), cells[amount]))
    )
    order = np.lexsort((*([] if amounts is None else [amounts]), group_of, facts[:, STEP]))
    series = Series(facts[order, STEP], group_of[order], len(groups), int(facts[:, STEP].min()))
    return Grouped(series, labels, facts[order, :STEP], None if amounts is None else amounts[order], notes)


def _texts(data: Dataset) -> list[str]:
    assert data.kept is not None
    return data.kept.texts


def _in_sorted_order(texts: Sequence[str], codes: Ints) -> tuple[list[str], Ints]:
    """The distinct texts that `codes` stand for, and the place of each among those."""
    used, places = np.unique(codes, return_inverse=True)
    distinct = sorted({texts[code] for code in used.tolist()})
    rank = {text: number for number, text in enumerate(distinct)}
    return distinct, np.array([rank[texts[code]] for code in used.tolist()], dtype=np.int64)[places]


def _rows_with_cells(data: Dataset, names: Sequence[str]) -> tuple[Ints, dict[str, Ints]]:
    """A spell is a row at each of its steps."""
    kept = data.kept
    known = [plain_name(column) for column in kept.columns] if kept else []
    for name in names:
        if kept is None or plain_name(name) not in known:
            has = f" It has {', '.join(map(quoted, kept.columns))}." if kept else ""
            raise UserError(
                f"{data.name} was read without a column {quoted(name)}.{has} Give the table itself, or "
                "train with "
                f"{spelled('--keep', 'keep=')} for that column."
            )
    assert kept is not None
    rows, steps = items_of(kept.spans[:, STEP], kept.spans[:, LAST_STEP] + 1)
    if len(rows) < data.num_facts:
        raise UserError(
            f"{data.num_facts - len(rows):,} of the rows of {data.name} came without the column "
            f"{quoted(names[0])}, so its totals would be too low. Give every table that column."
        )
    facts = np.column_stack([kept.spans[rows, :STEP], steps]).astype(np.int64)
    return facts, {name: kept.cells[rows, known.index(plain_name(name))] for name in names}


def _amounts(column: str, texts: list[str], codes: Ints) -> tuple[Floats, list[str]]:
    is_missing = np.isin(texts, ["", *missing_marks(texts, ())])
    values = np.array(
        [
            float(text) if NUMBER.fullmatch(text.replace(".", "0.", text.startswith("."))) else np.nan
            for text in texts
        ]
    )
    faults = {"empty": is_missing, "no number": np.isnan(values) & ~is_missing, "negative": values < 0}
    rows = np.bincount(codes, minlength=len(texts))
    counted = []
    for fault, holds in faults.items():
        if holds.any():
            example = "" if fault == "empty" else f", such as {quoted(texts[int((rows * holds).argmax())])}"
            counted.append(f"{fault} in {rows[holds].sum():,}{example}")
    found = f"Of the {len(codes):,} rows, {quoted(column)} is {'; '.join(counted)}."
    values[values < 0] = np.nan
    if 2 * rows[faults["no number"] | faults["negative"]].sum() > len(codes) or np.isnan(values).all():
        raise UserError(
            f"{found} Sum a column of numbers from 0 up, with a point for decimals and no other marks."
        )
    note = f"{found} Those count as events of an unknown amount, and add nothing to the history of the sums."
    return values[codes], [note] if counted else []
