"""The last step of training: fitting on validation what turns a model's scores into probabilities."""

import torch

from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.tasks.base import tasks_of
from tkgrl.evaluation.temperature import fit_one_temperature, fit_temperatures
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.runs.manifest import Manifest
from tkgrl.runs.upgrades import FORMERLY_WITHOUT_TEMPERATURE


def calibrate(model: Forecaster, validator: Evaluator, manifest: Manifest) -> None:
    """Calibrate `model` for all of its tasks. A resumed run ends as the release that started it would."""
    if not model.normalised:
        sample = validator.scorer(model), validator.history, validator.asked
        if manifest.started_as >= 3:
            temperature, factors = fit_temperatures(*sample)
            model.temperature.fill_(temperature)
            model.relation_temperatures.copy_(torch.from_numpy(factors))
        elif manifest.agent not in FORMERLY_WITHOUT_TEMPERATURE:
            model.temperature.fill_(fit_one_temperature(*sample))
    for task in tasks_of(model):
        task.calibrate(model, validator)
