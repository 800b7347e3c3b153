"""Carrying out a plan: train, measure, and refit if that was asked for."""

from dataclasses import asdict
from typing import Any

from tkgrl._utils.errors import UserError, is_out_of_memory
from tkgrl._utils.progress import report, showing
from tkgrl.agents.base_config import is_on_trial
from tkgrl.data.catalog import benchmarks
from tkgrl.data.graph.splits import common_base
from tkgrl.evaluation.advice import search_advice
from tkgrl.evaluation.baselines import baseline_metrics, new_answers
from tkgrl.evaluation.metrics import split_metrics
from tkgrl.evaluation.protocol import Protocol
from tkgrl.evaluation.report import data_cautions
from tkgrl.evaluation.tasks.base import evaluator_for
from tkgrl.interfaces.forecaster import Forecaster, build_model
from tkgrl.registry import FORECASTERS
from tkgrl.runs.checkpoint import TrainingState, load_training_state
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.training.critics import paired, refit_predictions, training_predictions, trial_outcome
from tkgrl.training.loop import Refitter, Trainer
from tkgrl.training.optimiser_classes import made_optimiser, optimiser_class
from tkgrl.training.plan import Plan


def carry_out(plan: Plan) -> Run:
    """Take the planned run from wherever its folder stands to its end."""
    for note in plan.notes:
        report(f"note: {note}")
    model = _new_model(plan)  # If this fails, no folder is left.
    if not plan.resume:
        _check_optimiser(plan, model)
    makes_folder = plan.folder is None or not plan.folder.path.exists()
    folder = plan.folder or RunFolder.new()
    try:
        return _carry_out_in(folder, plan, model)
    except Exception:
        if makes_folder:
            folder.remove_if_empty()
        raise


def _new_model(plan: Plan, is_refit: bool = False) -> Forecaster:
    return build_model(plan.kind, plan.config, plan.data, plan.device, plan.code, is_refit)


def _check_optimiser(plan: Plan, model: Forecaster) -> None:
    """Refuse an optimiser that cannot be made for one of tkgrl's models, all of whose weights learn."""
    make = optimiser_class(plan.config, plan.outside)
    if make is not None and plan.agent in FORECASTERS:
        made_optimiser(make, list(model.parameters()), rate=1e-3, penalty=0.0)


def _is_lost_cause(error: Exception, folder: RunFolder) -> bool:
    """Whether a run failed before it had saved any progress, in a way that resuming would only repeat."""
    is_mistake = isinstance(error, UserError) and not isinstance(error.__cause__, OSError)
    if not (is_mistake or is_out_of_memory(error)) or folder.finished:
        return False
    return not folder.state_file.exists() or not load_training_state(folder).updates


def _carry_out_in(folder: RunFolder, plan: Plan, model: Forecaster) -> Run:
    baselines = None if plan.baselines is None else bool(plan.baselines)
    with folder.locked():
        if plan.resume:
            folder.reopen(plan.refit, baselines)
        else:
            critic = RunFolder(plan.critic.path) if plan.critic else None
            folder.start(
                plan.agent,
                asdict(plan.config),
                plan.data,
                critic,
                plan.task.name,
                plan.refit,
                baselines,
                plan.config_name,
            )
        try:
            if plan.keep_epochs and not folder.finished:
                folder.epochs_path.mkdir(exist_ok=True)
            if folder.finished:
                folder.load_weights(model)
                if not folder.refit_due:
                    report(f"{folder.path} is already finished")
            else:
                model = _train(plan, folder, model)
            refitted = _refitted(plan, folder, model) if folder.refit_path.exists() else None
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"Go on from the last finished epoch with --resume --out {folder.path}")
            raise
        except Exception as error:
            if not plan.resume and _is_lost_cause(error, folder):
                folder.discard()  # The mended command can then use the same folder.
            raise
        return Run(folder, paired(folder, model, plan.critic, plan.data), plan.data, refitted)


def _train(plan: Plan, folder: RunFolder, model: Forecaster) -> Forecaster:
    """Finish the run, and return the model whose weights it has kept."""
    data = plan.data
    report(f"Training {plan.agent} on {data.label} in {folder.path} ({model.device.type.upper()})")
    _ = common_base(data)  # Held until the test, so that its tables are built once.
    if plan.critic is not None and is_on_trial(plan.config):
        model, end, record = _better_of_two_trainings(plan, folder, model)
    else:
        predictions, critic_timing = training_predictions(plan.critic, plan.config, data)
        end = Trainer(model, data, folder, predictions, plan.outside, plan.callbacks).train()
        record = {"train_seconds": end.train_seconds, **critic_timing}
    run = Run(folder, paired(folder, model, plan.critic, data), data)
    if plan.task.has_baselines:
        # A temperature can merge scores that differed in their last bit, so such a model is ranked again.
        valid = end.best if model.normalised and run.model is model else None
        wants_baselines = folder.manifest().baselines
        if wants_baselines is None:
            wants_baselines = data.name not in benchmarks() and not data.static
        metrics = _ranked_metrics(run, valid, wants_baselines)
        with showing(False):
            metrics |= {"advice": advice} if (advice := search_advice(run.model, data)) else {}
    else:
        metrics = run.evaluate("valid") | run.evaluate("test")
    folder.finish(metrics | record)
    return model


def _better_of_two_trainings(
    plan: Plan, folder: RunFolder, model: Forecaster
) -> tuple[Forecaster, TrainingState, dict[str, Any]]:
    """Train without the critic, then from the same start with it, and keep the one that validates better.

    Returns that model, where its training ended, and what `metrics.json` records of both. A run that is cut
    short has the weights of the first, so no critic has harmed it.
    """
    alone = Trainer(model, plan.data, folder, None, plan.outside, plan.callbacks).train()
    report("Training again, with the critic")
    predictions, critic_timing = training_predictions(plan.critic, plan.config, plan.data)
    pupil = _new_model(plan)
    folder.trial_path.mkdir(exist_ok=True)
    helped = Trainer(
        pupil, plan.data, folder.with_critic(), predictions, plan.outside, plan.callbacks
    ).train()
    outcome = trial_outcome(alone, helped)
    seconds = alone.train_seconds + helped.train_seconds
    record = {"train_seconds": seconds, **critic_timing, "critic_trial": outcome}
    if not outcome["kept"]:
        return model, alone, record
    folder.save_weights(pupil)
    return pupil, helped, record


def _ranked_metrics(run: Run, valid: dict[str, Any] | None, with_baselines: bool) -> dict[str, Any]:
    """The metrics of both splits. The test facts are ranked once, for the baselines' sake too."""
    valid = valid or run.evaluate("valid")["valid"]
    tester = evaluator_for(run.dataset, "test", Protocol(task=run.task), run.config)
    ranks = tester.ranks(tester.final_scorer(run.model))
    metrics: dict[str, Any] = {"valid": valid, "test": split_metrics(ranks, run.dataset), "agent": run.agent}
    metrics["protocol"] = tester.describe()
    metrics |= data_cautions(run.dataset)
    if with_baselines:
        report("Ranking the baselines")
        metrics["baselines"] = baseline_metrics(ranks, tester)
        metrics["new_answers"] = new_answers(tester)
    return metrics


def _refitted(plan: Plan, folder: RunFolder, validated: Forecaster) -> Forecaster:
    """What answers for times after the data. It is trained now, unless it has been."""
    data = plan.data
    model = _new_model(plan, is_refit=True)
    if folder.refit_due:
        last = data.timeline.label(data.num_steps - 1)
        report(f"Refitting on all {data.num_facts:,} facts, for times after {last}")
        trial = folder.critic_trial()
        critic = None if trial and not trial["kept"] else plan.critic
        predictions = refit_predictions(critic, plan.config, data)
        Refitter(model, validated, data, folder, predictions, plan.outside, plan.callbacks).train()
    else:
        folder.refit().load_weights(model)
    return paired(folder, model, plan.critic, data)
