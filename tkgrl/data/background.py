"""Adding facts that always hold, such as who owns whom, to a dataset."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.columns import ENDS
from tkgrl.data.dataset import Dataset
from tkgrl.data.kept import renumbered
from tkgrl.data.renaming import in_sorted_order
from tkgrl.data.tables import naming
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.opening import files_named, open_tables
from tkgrl.data.tables.options import ROLES, TableOptions
from tkgrl.data.tables.source import Layout, Source, filled_with
from tkgrl.data.tables.top import Top
from tkgrl.data.tables.triples import triple_layout
from tkgrl.data.vocabulary import SIDES, Vocabulary, check_name_counts

_ONLY_RELATION = "background"  # Of pairs that come from no file.


def with_background(data: Dataset, options: TableOptions) -> Dataset:
    """`data` with the facts of `options.background`, and with the names that only those have."""
    rows = _rows(data, options)
    ends, kinds = (naming.in_order(rows.column(*roles)) for roles in (SIDES, ["relation"]))
    subjects, objects = np.split(ends.codes, 2)
    is_subject = np.isin(np.arange(len(ends.texts)), subjects)
    entities, entity_ids = data.entities.with_any_new(
        ends.texts, _sides(data.entities, ends.texts, is_subject)
    )
    relations, relation_ids = data.relations.with_any_new(kinds.texts)
    check_name_counts(rows.name, len(entities), len(relations))
    if not (shared := int((entity_ids < data.num_entities).sum())):
        raise UserError(
            f"{rows.name} has none of the entities of {data.name}, such as {quoted(data.entities[0])}. "
            "Spell the names alike."
        )

    triples = renumbered(np.column_stack([subjects, kinds.codes, objects]), entity_ids, relation_ids)
    subject, relation, object_ = (quoted(rows.cell(role, int(rows.used.argmax()))) for role in ROLES[:3])
    notes = [each for each in rows.notes if "--delimiter" not in each]
    for name in entities.names[data.num_entities :]:
        if alike := data.entities.alike(name):
            notes.append(f"the background's {quoted(name)} is taken for another entity than {quoted(alike)}")
            break
    note = (
        f"{rows.name} has {len(triples):,} background fact(s), on {shared:,} of the {data.num_entities:,} "
        f"entities and {len(entities) - data.num_entities:,} more. They count as known from the start. "
        f"The first is {relation} from {subject} to {object_}"
    )
    grown = replace(
        data,
        entities=entities,
        relations=relations,
        background=np.concatenate([data.background, triples]),
        notes=(*data.notes, *notes, note),
        left_out=(*data.left_out, *rows.left_out),
    )
    _check_no_answers(grown, rows.name)
    return in_sorted_order(grown) if data.table else grown


def _rows(data: Dataset, options: TableOptions) -> Rows:
    """Without the rows that lack a part, if those may be skipped. Pairs get their file's name as relation."""
    known = data.entities

    def is_entity(name: str) -> bool:
        return any(known.ids_of([name], [side]) != [None] for side in (SIDES if known.sides else [""]))

    def layout(source: Source) -> Layout:
        return triple_layout(Top(source, None, in_folder=False), is_entity)

    rows = Rows(open_tables(options.background, TableOptions(encoding=options.encoding), 2, layout))
    if "relation" not in rows.columns:
        files = files_named(options.background) or [Path(_ONLY_RELATION)]
        if len(files) > 1:
            raise UserError(
                f"{rows.name} have no relation column. Add one, so that their facts can be told apart."
            )
        name = files[0].name.partition(".")[0] or _ONLY_RELATION
        rows.columns["relation"] = filled_with(name, rows.total)
        rows.notes.append(f"{rows.name} has no relation, so its facts are called {quoted(name)}")
    for role in ROLES[:3]:
        texts, marks = rows.columns[role].texts, options.missing_marks
        names = known if role in SIDES else data.relations
        empty = ["", *(naming.missing_marks(texts, names.names) if marks is None else marks)]
        rows.reject(rows.holding(role, empty), f"no {role}", partial(_emptiness, role))
    rows.settle(options.skip_bad_rows)
    if not rows.used.any():
        raise UserError(f"{rows.name} holds no facts. Check the file, or leave out --background.")
    return rows


def _emptiness(role: str, row: int) -> str:
    return f"the {role} is empty"


def _sides(known: Vocabulary, names: list[str], is_subject: np.ndarray) -> list[str] | None:
    """In two-sided data, the side that has each name. A new one goes by where it stands in the background."""
    if not known.sides:
        return None
    sides = []
    as_subject, as_object = (known.ids_of(names, [side] * len(names)) for side in SIDES)
    for name, subject, object_, acts in zip(names, as_subject, as_object, is_subject, strict=True):
        if subject is not None and object_ is not None:
            raise UserError(
                f"The background has {quoted(name)}, which is both a subject and an object of the events. "
                "Give the two sides different names."
            )
        is_new = subject is None and object_ is None
        sides.append("subject" if subject is not None or (is_new and acts) else "object")
    return sides


def _check_no_answers(data: Dataset, name: str) -> None:
    """In a static graph, a background that holds held-out facts would give them away."""
    if not data.static:
        return
    background = set(map(tuple, data.background.tolist()))
    for fact in np.concatenate([data.valid, data.test])[:, :3].tolist():
        if tuple(fact) in background:
            subject, object_ = (quoted(data.entities[fact[end]]) for end in ENDS)
            raise UserError(
                f"{name} has facts that {data.name} holds out, such as one from {subject} to {object_}. "
                "Remove those, or they would be their own answers."
            )
