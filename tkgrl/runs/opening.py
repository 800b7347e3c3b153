"""Building a run's model, and `load_run`."""

import os
import warnings

from tkgrl.agents.critic_config import CriticConfig
from tkgrl.agents.reranked import Reranked
from tkgrl.core.devices import Device
from tkgrl.core.errors import DataWarning, UserError, quoted
from tkgrl.core.settings import field_types
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, build_model
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.calibration import calibrate
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.runs.storage import damaged
from tkgrl.runs.upgrades import upgraded_settings
from tkgrl.tasks.base import validator_for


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


def saved_config(folder: RunFolder, kind: type[Forecaster]) -> Config:
    """The settings of the run in `folder`, whose class is `kind`."""
    manifest = folder.manifest()
    wanted = field_types(kind.config_class)
    settings = upgraded_settings(manifest.config, manifest.started_as, wanted, manifest.critic is not None)
    try:
        return kind.config_class.from_saved(settings)
    except UserError as error:
        raise damaged(folder.manifest_file, f"has a bad config ({str(error).rstrip('.')})") from None


def load_run(
    path: str | os.PathLike[str], plugin: str | type[Forecaster] | None = None, device: Device = "auto"
) -> Run:
    """Open a run folder. No code in it is executed, and it is left unchanged.

    Args:
        path: A folder that `fit` or `tkgrl train` wrote.
        plugin: The class, or `package.module:Class`, of a run that is not tkgrl's own.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
    """
    folder = RunFolder(path)
    kind, dataset = saved_class(folder, plugin), folder.dataset()
    config, critic = saved_config(folder, kind), None
    if not folder.finished:
        caution = f"{folder.path} is unfinished: using its best weights so far."
    else:
        caution = f"The refit of {folder.path} is unfinished, so it is not used. Finish it with --resume."
        if isinstance(config, CriticConfig) and config.rerank and folder.manifest().critic:
            critic = load_run(folder.critic().path, plugin, device)

    def model_in(place: RunFolder) -> Forecaster:
        model = build_model(kind, config, dataset, device)
        place.load_weights(model)
        return Reranked(model, critic.model, folder.critic_share()) if critic else model

    model, refitted = model_in(folder), folder.refit().weights_file.exists()
    if not folder.finished and (manifest := folder.manifest()).started_as >= 3:
        calibrate(model.eval(), validator_for(dataset, manifest.task, config), manifest)
    if not folder.finished or folder.refit_due:
        warnings.warn(caution, DataWarning, stacklevel=2)
    return Run(folder, model, dataset, model_in(folder.refit()) if refitted else None)
