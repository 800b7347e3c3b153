"""The published benchmarks: where their files are, and what they must hold."""

import tomllib
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources
from pathlib import Path

from tkgrl._utils.errors import UserError
from tkgrl.data.dataset import SPLITS, Dataset, digest
from tkgrl.data.timeline import Timeline


@dataclass(frozen=True)
class Benchmark:
    """One entry of `catalog.toml`, which explains the fields."""

    name: str
    url: str
    files: dict[str, str]
    rows: list[int]
    digests: list[str] | None = None
    origin: str | int = 0
    unit: str | None = None

    def verified(self, dataset: Dataset, folder: Path) -> Dataset:
        """`dataset` under this name and calendar, refused unless it holds the published facts."""
        remedy = "Copy the file again, or load the folder by its path if it is meant to differ."
        for position, split in enumerate(SPLITS):
            facts, published = dataset.split(split), self.rows[position]
            if len(facts) != published:
                cause = f"has {len(facts):,} {split} facts where {self.name} has {published:,}"
                raise UserError(f"{folder} {cause}: it is truncated or another variant. {remedy}")
            if self.digests and digest(facts) != self.digests[position]:
                raise UserError(f"The {split} facts in {folder} are not those of {self.name}. {remedy}")
        return replace(self.dated(dataset), name=self.name)

    def dated(self, dataset: Dataset) -> Dataset:
        """`dataset` on this benchmark's calendar, which its files do not state."""
        return dataset if dataset.static else replace(dataset, timeline=Timeline(self.origin, self.unit))


@cache
def benchmarks() -> dict[str, Benchmark]:
    """The catalog, by name."""
    entries = tomllib.loads(resources.files("tkgrl.data").joinpath("catalog.toml").read_text("utf-8"))
    return {name: Benchmark(name, **entry) for name, entry in entries.items()}


def recognised(dataset: Dataset) -> Dataset:
    """`dataset`, with dates if it has none and its training facts are those of a published benchmark."""
    training = digest(dataset.train)
    for benchmark in benchmarks().values():
        if (
            benchmark.unit
            and not dataset.timeline.unit
            and benchmark.digests
            and benchmark.digests[0] == training
        ):
            note = f"the training facts are those of {benchmark.name}, so its dates apply"
            return replace(benchmark.dated(dataset), notes=(*dataset.notes, note))
    return dataset
