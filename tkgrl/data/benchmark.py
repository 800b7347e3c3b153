"""Loading a benchmark folder: `train.txt`, `test.txt`, and the files that map names to ids."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints, unique_rows
from tkgrl._utils.errors import UserError, quoted
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import SPLITS, Dataset
from tkgrl.data.dates import BadTime
from tkgrl.data.kept import renumbered
from tkgrl.data.splitting import split_facts
from tkgrl.data.tables.accounting import Rows
from tkgrl.data.tables.events import Events
from tkgrl.data.tables.guessing import holds_triples
from tkgrl.data.tables.layout import find_layout
from tkgrl.data.tables.options import EDGE_ROLES, TableOptions
from tkgrl.data.tables.source import Layout, Row, cell_text, filled_with
from tkgrl.data.tables.text import TextFile
from tkgrl.data.tables.top import Top
from tkgrl.data.tables.triples import triple_layout
from tkgrl.data.timeline import local_days, whole_number
from tkgrl.data.times import read_times
from tkgrl.data.vocabulary import Vocabulary

_ID = re.compile("[0-9]{1,18}")

_SUFFIXES = (".txt", ".tsv", ".csv", "", ".json")
_TIME_MAPS = ("time2id", "ts2id", "timestamp2id", "date2id")
_VALID_SHARE = 0.1
_USUAL = (
    "cells are separated by a tab",
    "subject, relation, object, time are the columns 1, 2, 3, 4",
    "no header (",
    "times are plain numbers",
)


class FolderFile(TextFile):
    """Published names have stray quotes, and one ends in a no-break space."""

    names_hold_quotes = True
    padding = " \t\r\n\ufeff"


def line_error(path: Path, line: int, cause: str) -> UserError:
    """The error for one line of a file."""
    return UserError(f"{path}, line {line}: {cause}")


def is_id(text: str) -> bool:
    """Whether `text` is a number that could be an id."""
    return _ID.fullmatch(text) is not None


def read_rows(path: Path, columns: int, encoding: str | None = None) -> list[Row]:
    """The line and the cells of each row. Spaces separate them if nothing else gives that many `columns`."""
    if path.suffix.lower() == ".json":
        try:
            pairs = json.loads(path.read_text(encoding=encoding or "utf-8-sig")).items()
        except (ValueError, AttributeError, RecursionError):
            raise UserError(f"{path} is no JSON object of names and their ids. Copy it again.") from None
        return list(enumerate(([key, cell_text(value)] for key, value in pairs), 1))
    with ExitStack() as opened:
        file = FolderFile(path, TableOptions(encoding=encoding), columns, opened)
        if 2 * sum(len(cells) >= columns for _, cells in file.top) < len(file.top):
            file = FolderFile(path, TableOptions(encoding=encoding, delimiter=" "), columns, opened)
        rows = list(file.rows())
    file.check_undamaged()
    return rows


def read_names(path: Path, limit: int, encoding: str | None = None) -> dict[int, str]:
    """The name of each id in a file of `name id` or `id name` rows. Further columns are ignored."""
    rows = read_rows(path, 2, encoding)
    # Above the names may stand a title, a header or their count: none pairs a name with an id.
    while len(rows) > 1 and rows[0][0] <= 3 and not (len(rows[0][1]) > 1 and any(map(is_id, rows[0][1][:2]))):
        del rows[0]
    if not rows:
        raise UserError(f"{path} holds no names. Copy it again, or remove it to use the ids as names.")
    ids_in = [sum(len(cells) > column and is_id(cells[column]) for _, cells in rows) for column in (0, 1)]
    id_column = 0 if ids_in[0] > ids_in[1] else 1
    names: dict[int, str] = {}
    seen: set[str] = set()
    for line, cells in rows:
        if len(cells) < 2 or not is_id(cells[id_column]) or not cells[1 - id_column]:
            raise line_error(path, line, "expected a name and its id, separated by a tab.")
        id_, name = int(cells[id_column]), cells[1 - id_column]
        if id_ >= limit:
            raise line_error(path, line, f"the id {id_} is past the limit of {limit:,}. Number them from 0.")
        if id_ in names or name in seen:
            repeated = f"id {id_}" if id_ in names else f"name {quoted(name)}"
            raise line_error(path, line, f"the {repeated} is listed twice. Give each name one id of its own.")
        names[id_] = name
        seen.add(name)
    return names


def read_counts(path: Path) -> tuple[int, int]:
    """The numbers of entities and relations in `stat.txt`. A third number means nothing."""
    for line, cells in read_rows(path, 2):
        if len(cells) < 2 or not all(map(is_id, cells[:2])):
            raise line_error(path, line, "expected the number of entities, then the number of relations.")
        return int(cells[0]), int(cells[1])
    raise UserError(f"{path} is empty. Copy it again, or remove it: it is optional.")


def _find(folder: Path, *stems: str) -> Path | None:
    files = {path.name.casefold(): path for path in sorted(folder.iterdir()) if path.is_file()}
    return next(
        (files[name] for stem in stems for suffix in _SUFFIXES if (name := stem + suffix) in files), None
    )


def read_benchmark(folder: Path, options: TableOptions | None = None) -> Dataset:
    """The dataset in `folder`, which keeps its own ids. Its own splits hold too, but for spells."""
    options = options or TableOptions()
    options.refuse("two_sided", "sheet", because="a folder has text files, with one list of entity ids")
    rows = Rows(_fact_files(folder, options))
    if is_static := _is_static(rows):
        options.refuse(
            "time_unit", "date_format", "end", because=f"{folder} is a static graph, without times"
        )
        rows.columns["time"] = filled_with("0", rows.total)
        rows.notes.append("the facts have no times, so this is a static graph")
        options = replace(options, date_format="number")
    if options.date_format is None and not _map_times(rows, _find(folder, *_TIME_MAPS), options):
        options = replace(options, date_format=_format(rows))
    events = Events(rows, options)
    sizes = [int(used.sum()) for used in np.split(rows.used, rows.starts[1:-1])]
    for (source, _), size in zip(rows.tables, sizes, strict=True):
        if not size:
            raise UserError(f"{source.name} holds no facts. Copy the file again if it is cut short.")
    stat = _find(folder, "stat")
    counts = read_counts(stat) if stat else (None, None)
    (entities, entity_ids), (relations, relation_ids) = (
        _vocabulary(events, kind, _find(folder, f"{kind}2id"), count, options.encoding)
        for kind, count in zip(("entity", "relation"), counts, strict=True)
    )
    timeline = events.stamps.timeline(options.time_unit, may_coarsen=False)
    facts = renumbered(events.facts(timeline), entity_ids, relation_ids)
    kept = events.kept(timeline)
    if events.are_spells:  # They reach across the folder's splits.
        splits, note = split_facts(facts, timeline, None)
        rows.notes.append(note)
    else:
        splits = np.split(facts, np.cumsum(sizes)[:-1])
    if len(splits) == 2 and is_static:
        splits[:1] = _draw_validation(splits[0])
        rows.warn(f"{folder}: no valid.txt, so a tenth of the training facts is drawn to validate on")
    elif len(splits) == 2:
        splits[:1] = _cut_validation(splits[0], folder)
        start = timeline.label(splits[1][:, STEP].min())
        rows.warn(f"{folder}: no valid.txt, so the training facts from {start} on are the validation split")
    # What a folder always has is no guess.
    notes = tuple(note for note in rows.notes if not note.startswith(_USUAL) and "--two-sided" not in note)
    kept = kept and kept.renumbered(entity_ids, relation_ids)
    train, valid, test = splits
    return Dataset(
        *(folder.resolve().name, entities, relations, replace(timeline, static=is_static)),
        *(train, valid, test),
        notes=notes,
        kept=kept,
        left_out=tuple(rows.left_out),
        latest_place=events.latest_place,
    )


def _fact_files(folder: Path, options: TableOptions) -> Iterator[tuple[FolderFile, Layout]]:
    paths = {split: _find(folder, split, *["dev"] * (split == "valid")) for split in SPLITS}
    if lacking := [split for split in ("train", "test") if paths[split] is None]:
        raise UserError(f"{folder} has no {lacking[0]}.txt. A benchmark folder needs train.txt and test.txt.")
    for path in filter(None, paths.values()):
        with ExitStack() as opened:
            file = FolderFile(path, options, len(EDGE_ROLES), opened)
            top = Top(file, options.header_row, in_folder=True)
            if options.columns is None and holds_triples(top):
                yield file, triple_layout(top)
                continue
            layout = find_layout(file, options, in_folder=True)
            _check_last_row(path, file, time := layout.positions["time"])
            later = file.top[-1][1][time + 1 : time + 2]
            if options.end is None and later and "-" in later[0][1:] and layout.header is None:
                hint = f"if it holds the ends of spells, give --end {time + 2}"
                file.notes.append(f"column {time + 2} is ignored; {hint}")
            yield file, layout


def _is_static(rows: Rows) -> bool:
    """Whether no file has times. Either all of them must, or none."""
    by_kind = {"time" in layout.positions: source.name for source, layout in rows.tables}
    if len(by_kind) > 1:
        raise UserError(
            f"{by_kind[True]} has times, and {by_kind[False]} seems to have none. Give the files the same "
            "columns, or name them with --columns."
        )
    return False in by_kind


def _check_last_row(path: Path, file: FolderFile, time: int) -> None:
    """Catch a file cut inside its last number: 7296 becomes 72, breaking an order that held so far."""
    with path.open("rb") as stream:
        stream.seek(-1, 2)
        if stream.read() in b"\r\n":
            return
    lines, texts = zip(
        *((line, "".join(cells[time : time + 1]).strip()) for line, cells in file.rows()), strict=True
    )
    gaps = np.diff([whole_number(text) or 0 for text in texts])
    if len(gaps) > 1 and 0 < len(texts[-1]) < len(texts[-2]) and gaps[-1] < 0 and (gaps[:-1] >= 0).all():
        raise line_error(
            path,
            lines[-1],
            "the file stops inside this row. Copy it again, or end the row with a line break.",
        )


def _map_times(rows: Rows, path: Path | None, options: TableOptions) -> bool:
    """Put the dates that the file `path` gives in place of the ids of times, if it has them all."""
    if path is None or not (ids := set(filter(is_id, rows.columns["time"].texts))):
        return False
    pairs = [cells[:2] for _, cells in read_rows(path, 2, options.encoding) if cells[1:]]
    for dates in ({id_: date for date, id_ in pairs}, dict(pairs)):
        with suppress(KeyError, BadTime):
            if read_times([dates[id_] for id_ in ids]).dated:
                rows.rename("time", dates)
                rows.notes.append(f"the dates are those of {path.name}")
                return True
    rows.warn(f"{path} does not give one clear date for each time of the facts, so it is not used")
    return False


def _format(rows: Rows) -> str | None:
    """In a folder, whole numbers are steps, even 2014. Only 20140218 and local midnights are dates."""
    texts = rows.columns["time"].texts
    numbers = np.array([number for number in map(whole_number, texts) if number is not None], dtype=np.int64)
    if 2 * len(numbers) < len(texts):
        return None
    with suppress(BadTime):
        return read_times([str(number) for number in numbers], "%Y%m%d").date_format
    return (
        "%s"
        if not (numbers % 60).any() and numbers.min() > 0 and local_days(numbers // 60) is not None
        else "number"
    )


def _vocabulary(
    events: Events, kind: str, path: Path | None, count: int | None, encoding: str | None
) -> tuple[Vocabulary, Ints]:
    """The names of one kind, and the id of each of its texts in the fact files."""
    texts, roles, limit = (
        (events.entities, ["subject", "object"], limits.ENTITIES)
        if kind == "entity"
        else (events.relations, ["relation"], limits.RELATIONS)
    )
    if kind == "relation" and not events.has_relation:
        return Vocabulary(kind, texts), np.zeros(1, dtype=np.int64)
    if (count or 0) > limit:
        raise UserError(f"The folder has {count:,} {kind} names; the limit is {limit:,}.")

    def error(text: str, cause: str) -> UserError:
        return UserError(f"{events.rows.first_place(roles, text)}: {cause}")

    names = read_names(path, limit, encoding) if path else {}
    notes = events.notes
    ids_by_name = {name: id_ for id_, name in names.items()}
    numbers = [text for text in texts if is_id(text)]
    codes_as_names = (
        all(text in ids_by_name for text in texts) and not all(is_id(t) and int(t) in names for t in texts)
        if names
        # An id has no leading zero, and ids are not mostly past the limit.
        else any(text != str(int(text)) for text in numbers)
        or 2 * sum(int(text) >= limit for text in numbers) > len(numbers)
    )
    if len(numbers) > 0.8 * len(texts) and not codes_as_names:
        ids_by_name = {text: int(text) for text in numbers}
        missing = f"is not an id like the other rows'. Mend it, or list all names in {kind}2id.txt."
    elif names and path and path.suffix.lower() != ".json":
        missing = f"is not in {kind}2id.txt. Add it there."
    else:
        notes.append(f"the {kind} columns hold names, numbered in sorted order")
        ids_by_name = {name: id_ for id_, name in enumerate(sorted(texts))}
        names = dict(enumerate(ids_by_name))
        count = None
        missing = ""

    for text in texts:
        id_ = ids_by_name.get(text)
        if id_ is None:
            raise error(text, f"the {kind} {quoted(text)} {missing}")
        if id_ >= limit:
            raise error(text, f"the {kind} id {id_} is past the limit of {limit:,}.")
        if names and id_ not in names:
            cause = f"the {kind} id {id_} is not in {kind}2id.txt. Mend the row, or copy that file again."
            raise error(text, cause)
        if not names and count is not None and id_ > count:  # Equal to it where ids start at 1.
            raise error(text, f"the {kind} id {id_} is past the {count:,} that stat.txt counts.")
    ids = np.array([ids_by_name[text] for text in texts])
    size = max(count or 0, int(ids.max()) + 1, max(names, default=-1) + 1)
    if not names:
        notes.append(f"no {kind}2id.txt, so {kind} ids serve as names")
        return Vocabulary(kind, map(str, range(size))), ids
    return Vocabulary(kind, (names.get(id_, f"({kind} {id_})") for id_ in range(size))), ids


def _draw_validation(facts: Ints) -> list[Ints]:
    """`facts` in two, with about a tenth in the second part. Neither their order nor a repeat matters."""
    distinct, rows = unique_rows(facts)
    is_drawn = np.random.default_rng(0).permutation(len(distinct))[rows] < _VALID_SHARE * len(distinct)
    return [facts[~is_drawn], facts[is_drawn]]


def _cut_validation(facts: Ints, folder: Path) -> list[Ints]:
    """`facts` in two at a whole step, with about the last tenth in the second part."""
    steps = np.sort(facts[:, STEP])
    if steps[0] == steps[-1]:
        raise UserError(f"{folder} has no valid.txt, and train.txt has one time only. Add a valid.txt.")
    start = max(steps[int(len(steps) * (1 - _VALID_SHARE))], steps[0] + 1)
    return [facts[facts[:, STEP] < start], facts[facts[:, STEP] >= start]]
