"""A task as one object, with the two that need nothing more: forecasting an entity, and a relation."""

from typing import ClassVar, cast

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.columns import STEP
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.splits import check_forecastable
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.negative_sets import NegativeSetEvaluator
from tkgrl.evaluation.protocol import Protocol, TaskDescription, task_description
from tkgrl.interfaces.config import Config, Suited, UserChoices
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.training import Scorer
from tkgrl.registry import DEFAULT_TASK, FORECASTERS, TASK_CLASSES, forecaster_class, forecaster_name


class Task(TaskDescription):
    """A question to train and measure for. A subclass overrides what differs from forecasting entities.

    To add one, write the subclass in a file of its own and name it in `registry.TASK_CLASSES`.
    """

    # The method that a forecaster needs, and what that does, as in "titer does not forecast times".
    method: ClassVar[str] = "score"
    ability: ClassVar[str] = "forecast entities"
    # Whether it has splits of its own. If not, its runs train and validate as forecasters of entities.
    has_own_splits: ClassVar[bool] = False
    # Whether its finished runs can be set beside recurrency and popularity.
    has_baselines: ClassVar[bool] = False
    # Whether its queries are ranked from facts of all dates, and not only from earlier ones.
    sees_later_facts: ClassVar[bool] = False
    evaluator_class: ClassVar[type[Evaluator]] = Evaluator
    # The buffers that `calibrate` sets. A refit has nothing to validate on, so it copies them.
    calibration_buffers: ClassVar[tuple[str, ...]] = ()

    @property
    def trained_as(self) -> str:
        """The task whose facts and validation a run for this one is trained on."""
        return self.name if self.has_own_splits else DEFAULT_TASK

    def suits(self, kind: type) -> bool:
        """Whether the forecaster class `kind` can take on this task."""
        return hasattr(kind, self.method)

    def check(self, kind: type) -> None:
        """Refuse the forecaster class `kind` if it lacks this task, and name the models that have it."""
        if not self.suits(kind):
            able = " or ".join(name for name in FORECASTERS if self.suits(forecaster_class(name)))
            name = forecaster_name(kind) if forecaster_name(kind) in FORECASTERS else kind.__name__
            remedy = f"train --agent {able}" if able else f"give it the method {self.method}"
            raise UserError(f"{name} does not {self.ability}. For that, {remedy}.")

    def data(self, dataset: Dataset, config: Config) -> Dataset:
        """What a run keeps of `dataset`. Refused if the task cannot be set on it."""
        check_forecastable(dataset)
        return dataset

    def check_data(self, dataset: Dataset) -> None:
        """Refuse a static graph to all but the entity task, and what its own splits would drop."""
        if self.name != DEFAULT_TASK:
            check_dated(dataset, f"The {self.name} task")
        if self.has_own_splits and (len(dataset.background) or dataset.asked_relations):
            raise UserError(f"The {self.name} task takes no --background or --relations. Leave that out.")

    def suited(self, config: Config, data: Dataset, choices: UserChoices) -> Suited:
        """The defaults for `data`. Only the splits of a forecast can be examined as one."""
        return (
            Suited(config.defaults_for(data.train))
            if self.has_own_splits
            else config.suited_to(data, choices)
        )

    def period_ends(self, dataset: Dataset) -> tuple[int, int]:
        """The steps before which a run for it has seen facts in training, and in validation."""
        return int(dataset.train[-1, STEP]) + 1, int(dataset.valid[-1, STEP]) + 1

    def evaluator(self, dataset: Dataset, split: str, protocol: Protocol, config: Config) -> Evaluator:
        """What ranks and measures one split."""
        return self.evaluator_class(dataset, split, protocol)

    def calibrate(self, model: Forecaster, validator: Evaluator) -> None:
        """Set `calibration_buffers` on validation. Done after any training of a model that it suits."""

    def scorer(self, model: Forecaster, facts: Ints) -> Scorer | None:
        """How a run answers from `facts`, in log-probabilities, if not by `model.log_probabilities`."""
        return None


def task_named(name: str) -> Task:
    """The registered task of that name."""
    return cast(Task, task_description(name))


def tasks_of(model: Forecaster) -> list[Task]:
    """The registered tasks that `model` can take on."""
    return [task for task in map(task_named, TASK_CLASSES) if task.suits(type(model))]


def evaluator_for(dataset: Dataset, split: str, protocol: Protocol, config: Config) -> Evaluator:
    """The evaluator of one split under `protocol`, for a model that has `config`."""
    if protocol.filter == "tgb":
        return NegativeSetEvaluator(dataset, split, protocol)
    return task_named(protocol.task).evaluator(dataset, split, protocol, config)


def validator_for(dataset: Dataset, task: str, config: Config) -> Evaluator:
    """The evaluator that chooses the weights and settings of a run for `task`."""
    return evaluator_for(dataset, "valid", Protocol(task=task_named(task).trained_as), config)


class EntityTask(Task):
    """Who will the subject act towards, or who will act towards the object?"""

    has_multi_step = has_negative_sets = has_baselines = True


class RelationTask(Task):
    """What will one entity do to another?"""

    method, ability = "score_relations", "forecast relations"
    ranks_relations = has_multi_step = True
