"""Finding a dataset by name or path, or making one from a table."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tkgrl._utils.errors import UserError, unknown
from tkgrl.data import tgb
from tkgrl.data.background import with_background
from tkgrl.data.catalog import benchmarks, recognised
from tkgrl.data.dataset import Dataset, both_ways, check_dated
from tkgrl.data.demo import generate_demo
from tkgrl.data.entity_list import with_entity_list
from tkgrl.data.focus import with_asked_relations
from tkgrl.data.splitting import split_facts
from tkgrl.data.tables.events import read_table
from tkgrl.data.tables.options import FOR_TRAINING, OPTIONS, TableOptions

DatasetSource = str | os.PathLike[str] | Dataset | Iterable[Any]

_FOR_ANY_DATASET = ("split", "entities", "undirected", "overlap", *FOR_TRAINING)


def load_dataset(source: DatasetSource = "demo", **options: Any) -> Dataset:
    """The dataset of that name, in that folder, or in an event table.

    Args:
        source: A name, a benchmark's folder, or an event table: a file, a pattern or list of files, a data
            frame, or a list of tuples. A name is looked for in `$TKGRL_DATA`, and a published benchmark that
            is not there is downloaded. Write a folder that is called like one as a path: `./icews14`.
        options: How to read an event table: `columns`, `time_unit`, `date_format`, `delimiter`, `encoding`,
            `sheet`, `header_row`, `split`, `skip_bad_rows`, `two_sided`, `blank_actor`, `end`, `keep`,
            `entities`, `undirected`, `missing` and `overlap`. A folder takes them too. Any dataset takes
            `split`, `entities` and `undirected`; a table of `background` facts, which always hold; and the
            `relations` to train and to measure on.
    """
    table = TableOptions.of(options)
    if isinstance(source, list | tuple) and len(source) == 1 and isinstance(source[0], str | os.PathLike):
        source = source[0]
    if not isinstance(source, Dataset | str | os.PathLike) or _names_files(source):
        dataset = read_table(source, table)
    else:
        if isinstance(source, Dataset) or (isinstance(source, str) and source.lower() in _names()):
            reading = (name for name in OPTIONS if name not in _FOR_ANY_DATASET)
            table.refuse(
                *reading,
                because="it is for reading files, and this is already a dataset",
            )
        dataset = source if isinstance(source, Dataset) else _named(source, table)
        dataset = dataset if table.split is None else _split_again(dataset, table.split)
    dataset = both_ways(dataset) if table.undirected else dataset
    dataset = dataset if table.background is None else with_background(dataset, table)
    dataset = dataset if table.entities is None else with_entity_list(dataset, table)
    return dataset if table.relations is None else with_asked_relations(dataset, table.relations)


def _split_again(data: Dataset, split: Any) -> Dataset:
    """Under another name, so that its figures are not taken for those of the published splits."""
    check_dated(data, "--split")
    (train, valid, test), note = split_facts(data.facts, data.timeline, split)
    return replace(
        data, name=f"{data.name}-resplit", train=train, valid=valid, test=test, notes=(*data.notes, note)
    )


def _names() -> list[str]:
    return ["demo", *benchmarks(), *tgb.NAMES]


def _names_files(source: Dataset | str | os.PathLike[str]) -> bool:
    if isinstance(source, Dataset) or (isinstance(source, str) and source.lower() in _names()):
        return False
    path = Path(source).expanduser()
    if path.exists() or Path(os.environ.get("TKGRL_DATA", ""), path).expanduser().is_dir():
        return path.exists() and not path.is_dir()
    return bool(path.suffix) or "*" in path.name


def _named(source: str | os.PathLike[str], options: TableOptions) -> Dataset:
    from tkgrl.data.benchmark import read_benchmark  # It needs DuckDB, which is slow to import.

    name = source.lower() if isinstance(source, str) else None
    if name == "demo":
        return generate_demo()
    if name is not None and name in tgb.NAMES:
        return tgb.TGBSource(name).dataset()
    root = os.environ.get("TKGRL_DATA")
    if name in benchmarks():
        benchmark = benchmarks()[name]
        folder = Path(root or "", name).expanduser()
        if not (root and folder.is_dir()):
            from tkgrl.data.download import download  # Slow to import, and seldom needed.

            folder = download(benchmark)
        return benchmark.verified(read_benchmark(folder), folder)

    path = Path(source).expanduser()
    bare_name = isinstance(source, str) and source == path.name
    if bare_name and root and not path.exists() and Path(root, path).expanduser().is_dir():
        path = Path(root, path).expanduser()
    if path.is_dir():
        return recognised(read_benchmark(path, options))
    if bare_name:
        raise unknown("dataset", source, _names())
    raise UserError(f"There is no folder {path}. Check the path.")
