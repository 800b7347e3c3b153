"""Building a run's model, and `load_run`."""

import os
import warnings
from typing import Literal, get_args

import torch

from tkgrl.agents.reranked import Reranked
from tkgrl.data.dataset import Dataset
from tkgrl.errors import DataWarning, UserError, choose, quoted
from tkgrl.forecaster import Config, Forecaster, Names
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.runs.seeding import seeded
from tkgrl.runs.storage import damaged
from tkgrl.settings import build_config

Device = Literal["auto", "cpu", "cuda"]


def choose_device(device: Device) -> torch.device:
    choose("device", device, get_args(Device))
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("Torch finds no CUDA device. Use --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def build_model(kind: type[Forecaster], config: Config, dataset: Dataset, device: Device) -> Forecaster:
    """A model with its first weights, which depend on the seed and not on the device."""
    place = choose_device(device)
    with seeded(config.seed, 0):
        return kind(config, Names(dataset.entities, dataset.relations, dataset.timeline)).to(place)


def saved_class(folder: RunFolder, plugin: str | type[Forecaster] | None) -> type[Forecaster]:
    """The class of the run in `folder`. What the folder names is imported only if it is registered."""
    agent = folder.manifest().agent
    if agent in FORECASTERS:
        return forecaster_class(agent)
    if plugin is None:
        raise UserError(
            f"{folder.path} was trained with {quoted(agent)}, which is not part of tkgrl. If you trust that "
            "code, name it with --plugin (to resume, --agent; in Python, plugin=)."
        )
    return forecaster_class(plugin)


def load_run(
    path: str | os.PathLike[str], plugin: str | type[Forecaster] | None = None, device: Device = "auto"
) -> Run:
    """Open a run folder. A plug-in's run needs its class, or its `package.module:Class`, as `plugin`."""
    folder = RunFolder(path)
    kind, dataset = saved_class(folder, plugin), folder.dataset()
    try:
        config = build_config(kind.config_class, folder.manifest().config)
    except UserError as error:
        raise damaged(folder.manifest_file, f"has a bad config ({str(error).rstrip('.')})") from None
    critic = None
    if not folder.finished:
        caution = f"{folder.path} is unfinished: using its best weights so far."
    else:
        caution = f"The refit of {folder.path} is unfinished, so it is not used. Finish it with --resume."
        if getattr(config, "rerank", False) and folder.manifest().critic:
            critic = load_run(folder.critic_path, plugin, device)

    def model_in(place: RunFolder) -> Forecaster:
        model = build_model(kind, config, dataset, device)
        place.load_weights(model)
        return Reranked(model, critic.model, folder.critic_share()) if critic else model

    model, refitted = model_in(folder), folder.refit().weights_file.exists()
    if not folder.finished or (folder.refit_path.exists() and not refitted):
        warnings.warn(caution, DataWarning, stacklevel=2)
    return Run(folder, model, dataset, model_in(folder.refit()) if refitted else None)
