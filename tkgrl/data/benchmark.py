"""Loading a benchmark folder: `train.txt`, `test.txt`, and whatever else it has."""

import warnings
from pathlib import Path

import numpy as np

from tkgrl.core import limits
from tkgrl.core.arrays import Ints
from tkgrl.core.errors import DataWarning, UserError, quoted
from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.dates import NotADate, parse_dates
from tkgrl.data.fact_files import FactFiles
from tkgrl.data.name_files import is_id, read_counts, read_names
from tkgrl.data.timeline import Time, Timeline, whole_number
from tkgrl.data.vocabulary import Vocabulary

_SUFFIXES = (".txt", ".tsv", ".csv", "")
_VALID_SHARE = 0.1


def _find(folder: Path, stem: str) -> Path | None:
    files = {path.name.casefold(): path for path in sorted(folder.iterdir()) if path.is_file()}
    return next((files[stem + suffix] for suffix in _SUFFIXES if stem + suffix in files), None)


def read_benchmark(folder: Path) -> Dataset:
    """The dataset in `folder`, which keeps its own ids."""
    table = FactFiles()
    for split in SPLITS:
        path = _find(folder, split)
        if path:
            table.read(path)
        elif split != "valid":
            raise UserError(f"{folder} has no {split}.txt. A benchmark folder needs train.txt and test.txt.")
    stat = _find(folder, "stat")
    counts = read_counts(stat) if stat else (None, None)
    entities, entity_ids = _vocabulary(table, "entity", _find(folder, "entity2id"), counts[0])
    relations, relation_ids = _vocabulary(table, "relation", _find(folder, "relation2id"), counts[1])
    timeline, steps = _timeline(table)
    meanings = (entity_ids, relation_ids, entity_ids, steps)
    splits = [
        np.stack([values[codes] for values, codes in zip(meanings, file.codes.T, strict=True)], axis=1)
        for file in table.files
    ]
    cautions = [f"skipped {table.skipped:,} row(s) with an empty subject or object"] if table.skipped else []
    if len(splits) == 2:
        splits[:1] = _cut_validation(splits[0], folder)
        start = timeline.label(splits[1][:, 3].min())
        cautions.append(f"no valid.txt, so the training facts from {start} on are the validation split")
    for caution in cautions:
        warnings.warn(f"{folder}: {caution}", DataWarning, stacklevel=3)
    train, valid, test = splits
    notes = (*table.notes, *cautions)
    return Dataset(folder.resolve().name, entities, relations, timeline, train, valid, test, notes=notes)


def _vocabulary(table: FactFiles, kind: str, path: Path | None, count: int | None) -> tuple[Vocabulary, Ints]:
    """The names of one kind, and the id of each of its texts in the fact files."""
    texts, columns, limit = (
        (list(table.entities), [0, 2], limits.ENTITIES)
        if kind == "entity"
        else (list(table.relations), [1], limits.RELATIONS)
    )
    if max(count or 0, len(texts)) > limit:
        raise UserError(
            f"The folder has {max(count or 0, len(texts)):,} {kind} names; the limit is {limit:,}."
        )
    names = read_names(path, limit) if path else {}
    ids_by_name = {name: id_ for id_, name in names.items()}
    numbers = [text for text in texts if is_id(text)]
    codes_as_names = (
        all(text in ids_by_name for text in texts) and not all(is_id(t) and int(t) in names for t in texts)
        if names
        else any(text != str(int(text)) for text in numbers)  # An id has no leading zero.
    )
    if len(numbers) > 0.8 * len(texts) and not codes_as_names:
        ids_by_name = {text: int(text) for text in numbers}
        missing = f"is not an id like the other rows'. Mend it, or list all names in {kind}2id.txt."
    elif names:
        missing = f"is not in {kind}2id.txt. Add it there."
    else:
        table.notes.append(f"the {kind} columns hold names, numbered in sorted order")
        ids_by_name = {name: id_ for id_, name in enumerate(sorted(texts))}
        names, count, missing = dict(enumerate(ids_by_name)), None, ""

    for code, text in enumerate(texts):
        id_ = ids_by_name.get(text)
        if id_ is None:
            raise table.error(columns, code, f"the {kind} {quoted(text)} {missing}")
        if id_ >= limit:
            raise table.error(columns, code, f"the {kind} id {id_} is past the limit of {limit:,}.")
        if names and id_ not in names:
            cause = f"the {kind} id {id_} is not in {kind}2id.txt. Mend the row, or copy that file again."
            raise table.error(columns, code, cause)
        if not names and count is not None and id_ > count:  # Equal to it where ids start at 1.
            raise table.error(
                columns, code, f"the {kind} id {id_} is past the {count:,} that stat.txt counts."
            )
    ids = np.array([ids_by_name[text] for text in texts])
    size = max(count or 0, int(ids.max()) + 1, max(names, default=-1) + 1)
    if not names:
        table.notes.append(f"no {kind}2id.txt, so {kind} ids serve as names")
        return Vocabulary(kind, map(str, range(size))), ids
    return Vocabulary(kind, (names.get(id_, f"({kind} {id_})") for id_ in range(size))), ids


def _timeline(table: FactFiles) -> tuple[Timeline, Ints]:
    """The timeline of the fact files, and the step of each of their time texts."""
    texts = list(table.times)
    numbers = [whole_number(text) for text in texts]
    times: list[Time]
    if 2 * numbers.count(None) <= len(numbers) and not _compact_dates(texts):
        if None in numbers:
            code = numbers.index(None)
            raise table.error(
                [3], code, f"the time {quoted(texts[code])} is not a whole number like the others."
            )
        whole = [number for number in numbers if number is not None]
        timeline, times = Timeline.of_numbers(whole), list(whole)
    else:
        try:
            dates = parse_dates(texts)
        except NotADate as error:
            raise table.error([3], table.times[error.text], str(error)) from None
        timeline, times = Timeline.of_dates(dates), list(dates)
    steps = np.empty(len(times), dtype=np.int64)
    for code, time in enumerate(times):
        try:
            steps[code] = timeline.step(time)
        except UserError as error:
            raise table.error([3], code, str(error)) from None
    return timeline, steps


def _compact_dates(texts: list[str]) -> bool:
    """Whether the times are dates written as 20140218, whose gaps as numbers would be wrong."""
    try:
        return all(len(text) == 8 and text.isdigit() for text in texts) and bool(parse_dates(texts))
    except UserError:
        return False


def _cut_validation(facts: Ints, folder: Path) -> list[Ints]:
    """`facts` in two at a whole step, with about the last tenth in the second part."""
    steps = np.sort(facts[:, 3])
    if steps[0] == steps[-1]:
        raise UserError(f"{folder} has no valid.txt, and train.txt has one time only. Add a valid.txt.")
    start = max(steps[int(len(steps) * (1 - _VALID_SHARE))], steps[0] + 1)
    return [facts[facts[:, 3] < start], facts[facts[:, 3] >= start]]
