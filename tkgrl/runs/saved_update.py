"""The `update/` of a run folder: all facts that it now has, and weights that have learned from them."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tkgrl.data.dataset import Dataset
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.saved_data import read_dataset, write_dataset
from tkgrl.runs.storage import damaged, read_tensors, write_tensors
from tkgrl.runs.upgrades import restore


class SavedUpdate(NamedTuple):
    dataset: Dataset
    since: int  # Before this step, its facts are those that the run was trained and tested on.
    first_step: int  # The first for which the model answers: it has seen no fact from then on.
    model: Forecaster


def write_update(folder: RunFolder, update: SavedUpdate) -> None:
    place = folder.update()
    place.path.mkdir()
    write_dataset(update.dataset, place.names_file, place.facts_file)
    about = {"facts": update.dataset.fingerprint, "since": update.since, "first_step": update.first_step}
    write_tensors(place.weights_file, update.model.state_dict(), place.stamp() | about)


def read_update(folder: RunFolder, model_for: Callable[[Dataset], Forecaster]) -> SavedUpdate:
    """`model_for` gives a model of its own that has the names of a dataset."""
    place = folder.update()
    weights, about = read_tensors(place.weights_file)
    version = place.check_stamp(place.weights_file, about)
    if not about.keys() >= {"facts", "since", "first_step"}:
        raise damaged(place.weights_file, "is not that of an update")
    manifest = replace(folder.manifest(), fingerprint=about["facts"])
    dataset = read_dataset(manifest, place.names_file, place.facts_file)
    restore(model := model_for(dataset), weights, place.weights_file, version)
    return SavedUpdate(dataset, about["since"], about["first_step"], model.eval())
