"""Finding a dataset by name or path."""

import os
from pathlib import Path

from tkgrl.data.benchmark import read_benchmark
from tkgrl.data.catalog import benchmarks, recognised
from tkgrl.data.dataset import Dataset
from tkgrl.data.demo import generate_demo
from tkgrl.errors import UserError, unknown

DatasetSource = str | os.PathLike[str] | Dataset


def load_dataset(source: DatasetSource = "demo") -> Dataset:
    """The dataset of that name, or in that folder.

    A name is looked for in `$TKGRL_DATA`; a published benchmark that is not there is downloaded.
    To load a folder that is called like a benchmark, write it as a path: `./icews14`.
    """
    if isinstance(source, Dataset):
        return source
    name = source.lower() if isinstance(source, str) else None
    if name == "demo":
        return generate_demo()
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
        return recognised(read_benchmark(path))
    if path.exists():
        raise UserError(f"{path} is a file. Give a folder that holds train.txt, valid.txt and test.txt.")
    if bare_name:
        raise unknown("dataset", source, ["demo", *benchmarks()])
    raise UserError(f"There is no folder {path}. Check the path.")
