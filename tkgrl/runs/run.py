"""A trained forecaster with its data, and `load_run`, which opens one from its folder."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self, get_args

from gymnasium.vector import VectorEnv

from tkgrl._utils import limits
from tkgrl._utils.arrays import Ints
from tkgrl._utils.devices import Device
from tkgrl._utils.errors import DataWarning, UserError, choose, spelled
from tkgrl._utils.plugins import listed_code
from tkgrl._utils.progress import showing
from tkgrl._utils.settings import field_types
from tkgrl.agents.base_config import CriticConfig
from tkgrl.agents.reranked import Reranked
from tkgrl.agents.walking import WalkingAgent
from tkgrl.data.dataset import Dataset, with_inverses
from tkgrl.data.graph.history import History, HistoryMode
from tkgrl.data.graph.splits import asked_facts, split_history, view_of
from tkgrl.envs.critic import CriticPredictions
from tkgrl.envs.faces import TemporalWalkVectorEnv
from tkgrl.envs.training_env import wrapped_in
from tkgrl.evaluation.critics import check_critic, top_predictions
from tkgrl.evaluation.details import Details
from tkgrl.evaluation.metrics import Breakdown
from tkgrl.evaluation.own_candidates import narrow_to_candidates
from tkgrl.evaluation.protocol import Filter, Protocol, Sides
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.tasks.base import evaluator_for, task_named, validator_for
from tkgrl.forecasts.as_of import AsOf, Numbering, Recent, Renumbered, facts_between
from tkgrl.forecasts.faithfulness import faithfulness
from tkgrl.forecasts.patterns import patterns
from tkgrl.forecasts.queries import Facts, facts_listed
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names, build_model
from tkgrl.interfaces.growth import with_names
from tkgrl.registry import DEFAULT_TASK
from tkgrl.reports.rules import checked_rules_file, write_rules
from tkgrl.runs.calibration import calibrate
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.learning_on import LearningOn, check_learns_on, copy_of
from tkgrl.runs.plugins import Plugins, saved_class, saved_code
from tkgrl.runs.policy import RunPolicy, TowardsAnswers, own_policy
from tkgrl.runs.saved_update import SavedUpdate, read_update
from tkgrl.runs.storage import damaged
from tkgrl.runs.upgrades import upgraded_settings

_STEPS_KEPT = 4
_FIRST_ACTIONS = 200
_AS_VERSION_1 = {"time_rule": "any", "distinct": True, "offer": "by-relation"}


class Run(AsOf):
    """A trained forecaster with its data, as `fit` and `load_run` return it. Threads may share one.

    If the run was refitted or updated, that model has seen every fact, so it answers only for later times.

    Attributes:
        agent: The name of the model, and of any critic that re-ranks for it.
        dataset: The facts that it answers from.
        model: The `Forecaster`, with the weights that validated best.
        epoch: If it was opened with those of some epoch instead, which one.
        task: What it was trained for.
    """

    def __init__(
        self,
        folder: RunFolder,
        model: Forecaster,
        dataset: Dataset,
        refitted: Forecaster | None = None,
        epoch: int | None = None,
    ) -> None:
        # Not `forecast_step`: the refit has seen any stray facts past that too.
        later = {} if refitted is None else {dataset.num_steps: refitted.eval()}
        manifest = folder.manifest()
        super().__init__(dataset, {0: model.eval(), **later}, manifest.task)
        self._folder, self.model, self._finished = folder, model, folder.finished
        self.epoch = epoch
        self._saved_until = dataset.num_steps  # Before this step, its facts are those that were saved.
        self._as_updated: tuple[Self, int] | None = None  # The same for the run as any update left it.
        self.agent = f"{manifest.agent}+{manifest.critic}" if isinstance(model, Reranked) else manifest.agent

    def __repr__(self) -> str:
        return f"Run({self.agent!r} on {self.dataset.name!r}, in {str(self.path)!r})"

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.path

    @property
    def config(self) -> Config:
        """The settings that it was trained with."""
        return self.model.config

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of `metrics.json`."""
        if self.epoch is not None:
            raise UserError(
                f"The metrics of {self.path} are not those of epoch {self.epoch}. Call evaluate()."
            )
        if not self._folder.finished:
            raise UserError(
                f"{self.path} is unfinished, so it has no metrics. Resume it, or call evaluate()."
            )
        return self._folder.metrics()

    @property
    def curve(self) -> list[dict[str, Any]]:
        """Each validation's `mrr`, and the `epochs`, `updates`, `environment_steps` and `seconds` so far."""
        return self._folder.kept_training().curve()

    def environment(self, num_envs: int = 1, split: str = "train", **keywords: Any) -> VectorEnv:
        """The vector environment on the run's data, with its own rules, features and wrappers.

        Args:
            num_envs: How many episodes it plays at once.
            split: Whose facts are asked.
            keywords: Any others of `gymnasium.make_vec`. They beat the run's own.
        """
        saved, wrappers, own = self.without_events, [], dict[str, Any]()
        if isinstance(agent := _agent_of(saved.model), WalkingAgent):
            walker = agent.walker(view_of(saved.dataset, saved.dataset.train[:0]))
            wrappers, own = (
                agent.wrappers_for(learning=False),
                vars(walker.rules) | {"features": walker.features},
            )
        else:
            own = {"hops": getattr(agent.config, "hops", 2), "first_actions": _FIRST_ACTIONS, **_AS_VERSION_1}
        return wrapped_in(
            wrappers, TemporalWalkVectorEnv(num_envs, saved.dataset, split=split, **own | keywords)
        )

    def policy(self, history: HistoryMode = "single-step") -> RunPolicy:
        """A function from observations of its `environment` to logits, as `evaluate_policy` takes.

        That of TITer, CluSTeR or an `Agent` is the one that it has learned, and reads only the observation.
        PathSum and the other models take no such steps, so theirs heads for their likeliest answers.

        Args:
            history: For those: `single-step` reads all earlier facts, `multi-step` the training ones.
        """
        self.check_task(DEFAULT_TASK)
        choose("history", history, get_args(HistoryMode))
        saved = self.without_events
        if isinstance(agent := _agent_of(saved.model), WalkingAgent):
            return own_policy(agent)
        view = split_history(
            saved.dataset, "test" if history == "single-step" and not saved.dataset.static else "train"
        )
        return RunPolicy(TowardsAnswers(saved.model, view), history)

    def evaluate(
        self,
        split: str = "test",
        filter: Filter = "time-aware",
        history: HistoryMode = "single-step",
        progress: bool = False,
        task: str | None = None,
        by: Breakdown | Sequence[Breakdown] = (),
        per_query: str | os.PathLike[str] | None = None,
        within: int | str | None = None,
        misses: bool = False,
        candidates: Any = None,
        latest: int | None = None,
        sides: Sides = "both",
        history_every: int | None = None,
        learn_every: int | None = None,
    ) -> dict[str, Any]:
        """Rank one split. Returns `{split: metrics, "protocol": ...}`, and `train_seconds` once finished.

        Args:
            split: `valid` or `test`.
            filter: Which other true answers are removed: `time-aware`, `static`, `raw` or `tgb`.
            history: `single-step` shows all earlier facts, `multi-step` only those before the split.
            progress: Report on standard error.
            task: What to ask. By default what the run was trained for.
            by: Breakdowns to add under `by`: `relation`, `repeated`, `month` or `horizon`.
            per_query: A `.csv` or `.parquet` file to write, with the rank and probability of each answer.
            within: For the task `outlook`, which is `backtest_outlook`: the length of a window.
            misses: Add why the answers that are not ranked first were missed: `misses` has the counts by
                relation, and `miss_causes` the remedy and some examples of each cause.
            candidates: Rank each answer only among these: names or a file of them, or a table with some for
                each query. The filter still applies.
            latest: For the task `outlook`: only so many of the latest windows.
            sides: Which end of each fact is asked for: `object`, `subject` or `both`.
            history_every: Bring the history up to date only after every so many facts of the split.
            learn_every: Let a copy of PathSum learn on, as `update_run` does, at the start of the split and
                after every so many of its facts. That is a protocol of its own.
        """
        if task == "outlook":
            if (
                (filter, history, sides) != ("time-aware", "single-step", "both")
                or (history_every, learn_every) != (None, None)
                or by
                or misses
                or per_query is not None
                or candidates is not None
            ):
                raise UserError(
                    "The outlook task has no filter, history, sides, candidates, breakdowns, misses or "
                    "per-query file."
                )
            return self.backtest_outlook(within, split, progress, latest)
        if within is not None or latest is not None:
            raise UserError(
                f"A window is for the outlook task. Add {spelled('--task outlook', 'that task')}."
            )
        task = self.task if task is None else task
        protocol = Protocol(filter, history, task, sides, history_every, learn_every)
        self.check_task(protocol.task)
        saved = self.without_events
        evaluator = evaluator_for(saved.dataset, split, protocol, self.config)
        timing: dict[str, Any] = {} if self.epoch is None else {"epoch": self.epoch}
        if self._folder.finished and self.epoch is None:
            timing = {"train_seconds": self.metrics.get("train_seconds")}
        if candidates is not None:
            narrow_to_candidates(evaluator, candidates)
        details = Details.of(evaluator, by, per_query, misses)
        model = saved.model
        if learn_every is not None:
            check_learns_on(model, self.agent, saved.dataset)
            model = LearningOn(model, saved.dataset, split, learn_every)
        with showing(progress):
            metrics = details.measure(model)
        result = {split: metrics, "agent": self.agent, "protocol": evaluator.describe(), **timing}
        return result | data_cautions(saved.dataset)

    def _with_facts(self, data: Dataset, since: int) -> Self:
        newer = super()._with_facts(data, since)
        newer.model = newer._model_at(0)
        newer._saved_until = min(self._saved_until, since)
        if self._as_updated:
            newer._as_updated = self._as_updated[0], min(self._as_updated[1], since)
        return newer

    def _with_update(self, update: SavedUpdate) -> Self:
        updated = self._with_facts(update.dataset, update.since)
        updated._models = {step: model for step, model in updated._models.items() if step < update.first_step}
        updated._models[update.first_step] = update.model
        updated._as_updated = updated, update.first_step
        return updated

    def _as_of(self, step: int) -> Renumbered | None:
        """The saved run with the newer events before `step`, if only later ones have some of the names."""
        data, saved, since = self.dataset, self.without_events, self._saved_until
        if self._as_updated and step >= max(self._models):
            saved, since = self._as_updated
        if data.num_entities + data.num_relations == saved.dataset.num_entities + saved.dataset.num_relations:
            return None
        if task_named(self.task).sees_later_facts:
            return None
        end = min(max(step, since), data.num_steps)

        def build() -> Renumbered | None:
            known = Numbering.of_all(saved.dataset).including_facts(data, facts_between(data, since, end))
            if (len(known.entities), len(known.relations)) == (data.num_entities, data.num_relations):
                return None
            _ = saved._known.history  # Each time that is asked goes on from it.
            return Renumbered.of(saved).continued(data, since, end)

        recent: Recent[Renumbered | None] = self._known.once(
            f"as of {id(saved)}", lambda: Recent(_STEPS_KEPT)
        )
        return recent.get(end, build)

    def check_task(self, task: str) -> None:
        """Refuse a task that the model lacks, or whose held-out facts this run may have trained on."""
        task_named(task).check(type(self.model))
        if task != self.task:
            task_named(task).check_data(self.dataset)
        if task_named(task).trained_as != task_named(self.task).trained_as:
            raise UserError(
                f"{self.path} was trained for the {self.task} task, whose splits are not those of the "
                f"{task} task. Train again with --task {task}."
            )

    def faithfulness(
        self,
        split: str = "test",
        history: HistoryMode = "single-step",
        sample: int = 100,
        progress: bool = False,
        facts: Facts = "all",
    ) -> dict[str, Any]:
        """Measure forecasts without their evidence and with only that, each beside as many other facts.

        Args:
            split: `valid` or `test`.
            history: `single-step` shows all earlier facts, `multi-step` only those before the split.
            sample: How many queries to test.
            progress: Report on standard error.
            facts: How many of each step's facts are its evidence: `all`, or so many that weighed most.
        """
        model, listed = self.without_events.model, facts_listed(facts)
        with showing(progress):
            return faithfulness(model, *self._sampled(split, history, sample), sample, listed)

    def patterns(
        self,
        split: str = "test",
        history: HistoryMode = "single-step",
        sample: int = 20,
        progress: bool = False,
        rules: str | os.PathLike[str] | None = None,
    ) -> list[dict[str, Any]]:
        """List, for each relation that is asked, the sequences of relations that the paths follow.

        Each has its `support` and its `precision` on the split's facts.

        Args:
            split: `valid` or `test`.
            history: `single-step` shows all earlier facts, `multi-step` only those before the split.
            sample: How many queries of each relation to explain.
            progress: Report on standard error.
            rules: A `.json` or `.csv` file to write them to.
        """
        file = None if rules is None else checked_rules_file(rules)
        with showing(progress):
            found = patterns(self.without_events.model, *self._sampled(split, history, sample), sample)
        if file is not None:
            write_rules(found, file)
        return found

    def beliefs(
        self, dataset: Dataset, split: str, history: HistoryMode, top: int, progress: bool = False
    ) -> CriticPredictions:
        """As a critic: the `top` answers to each query of a split of `dataset`, from the facts before it."""
        self.check_task(DEFAULT_TASK)
        saved = self.without_events
        check_critic(saved.dataset, dataset, str(self.path))
        view = split_history(dataset, split, history)
        ranked_facts = with_inverses(dataset.split(split), dataset.num_relations)
        with showing(progress):
            return top_predictions(saved.model.log_probabilities_on_device, view, ranked_facts, top)

    @property
    def _standing(self) -> tuple[str, ...]:
        if self.epoch is not None:
            return (f"These are the weights after epoch {self.epoch}, which may not be the run's best.",)
        return (
            ()
            if self._finished
            else ("This run's training is unfinished, so these are its best weights so far.",)
        )

    def _standing_at(self, step: int) -> tuple[str, ...]:
        if not self.without_events.dataset.forecast_step <= step < max(self._models):
            return self._standing
        later = "update" if self._as_updated else "refit"
        earlier = "the refit" if self._model_at(step) is not self.model else "the model as it was validated"
        return (*self._standing, f"The {later} has seen later facts, so this is from {earlier}.")

    def _learned_from(self, step: int) -> list[str]:
        data = self.without_events.dataset
        if data.static:
            return []
        uses = {
            "training": "The model has learned from what happened",
            "validation": "The model was chosen and calibrated by what happened",
        }
        for (period, use), end in zip(uses.items(), task_named(self.task).period_ends(data), strict=True):
            if step < end:
                return [
                    f"{data.timeline.label(step)} lies in the {period} period, which ends on "
                    f"{data.timeline.label(end - 1)}. {use}, so this may look better than a real "
                    "forecast would."
                ]
        return []

    def _sampled(self, split: str, history: HistoryMode, sample: int) -> tuple[History, Ints]:
        limits.check_count("sample", sample, 1, limits.QUERIES)
        choose("split", split, ("valid", "test"))
        self.check_task(DEFAULT_TASK)
        data = self.without_events.dataset
        return split_history(data, split, history), with_inverses(
            asked_facts(data, split), data.num_relations
        )


def _agent_of(model: Forecaster) -> Forecaster:
    return model.agent if isinstance(model, Reranked) else model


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
    path: str | os.PathLike[str], plugin: Plugins = None, device: Device = "auto", epoch: int | None = None
) -> Run:
    """Open a run folder. No code in it is executed, and it is left unchanged.

    Args:
        path: A folder that `fit` or `tkgrl train` wrote.
        plugin: Any code of yours that the run forecasts with, or its `package.module:name`, or a list of
            those: its class, its features, its offer and its wrappers.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        epoch: Take the weights after so many epochs, and not the best. Train with `keep_epochs` for that.
    """
    folder, plugin = RunFolder(path), listed_code("plugin", plugin)
    kind, dataset = saved_class(folder, plugin), folder.dataset()
    config, critic = saved_config(folder, kind), None
    code = saved_code(folder, config, plugin)
    if epoch is not None:
        model = build_model(kind, config, dataset, device, code)
        folder.kept_training().load_epoch(model, epoch)
        calibrate(model.eval(), validator_for(dataset, folder.manifest().task, config), folder.manifest())
        return Run(folder, model, dataset, epoch=epoch)
    if not folder.finished:
        caution = f"{folder.path} is unfinished: using its best weights so far."
    else:
        caution = f"The refit of {folder.path} is unfinished, so it is not used. Finish it with --resume."
        if isinstance(config, CriticConfig) and config.rerank and folder.manifest().critic:
            critic = load_run(folder.critic().path, plugin, device)

    def model_in(place: RunFolder) -> Forecaster:
        model = build_model(kind, config, dataset, device, code, is_refit=place is not folder)
        place.load_weights(model)
        return Reranked(model, critic.model, folder.critic_share()) if critic else model

    model = model_in(folder)
    refitted = folder.refit().weights_file.exists()
    if not folder.finished and (manifest := folder.manifest()).started_as >= 3:
        calibrate(model.eval(), validator_for(dataset, manifest.task, config), manifest)
    if not folder.finished or folder.refit_due:
        warnings.warn(caution, DataWarning, stacklevel=2)
    run = Run(folder, model, dataset, model_in(folder.refit()) if refitted else None)
    if not folder.update_path.exists():
        return run
    return run._with_update(
        read_update(
            folder,
            lambda data: copy_of(with_names(model, Names(data.entities, data.relations, data.timeline))),
        )
    )
