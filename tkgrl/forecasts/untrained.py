"""Forecasts from a table alone, by the pretrained PathSum, adapted to the facts before each question."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, cast

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.cache import cached, cached_json
from tkgrl._utils.devices import Device, choose_device
from tkgrl._utils.errors import DataWarning, UserError
from tkgrl._utils.files import checked_path
from tkgrl._utils.locks import Lock
from tkgrl._utils.progress import showing
from tkgrl._utils.tensors import as_numpy, weights_digest
from tkgrl.agents.pathsum.agent import PathSum
from tkgrl.agents.pathsum.config import PathSumConfig
from tkgrl.agents.pathsum.start import start_weights
from tkgrl.data.columns import QUERY_STEP, STEP
from tkgrl.data.dataset import SPLITS, Dataset, rewritten_from
from tkgrl.data.graph.history import History
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.data.splitting import split_facts
from tkgrl.evaluation.baselines import baseline_metrics, new_answers
from tkgrl.evaluation.batches import periods_of
from tkgrl.evaluation.details import Details
from tkgrl.evaluation.evaluator import EvaluationFacts, Evaluator
from tkgrl.evaluation.metrics import Breakdown, split_metrics
from tkgrl.evaluation.own_candidates import narrow_to_candidates
from tkgrl.evaluation.protocol import Filter, Protocol, Sides
from tkgrl.evaluation.report import UNTRAINED, uselessness
from tkgrl.evaluation.tasks.base import evaluator_for
from tkgrl.forecasts.as_forecast import AsForecast
from tkgrl.forecasts.as_of import AsOf, Numbering, Recent, Renumbered, facts_between
from tkgrl.forecasts.queries import Question, Selection, too_early
from tkgrl.interfaces.forecaster import Forecaster, build_model
from tkgrl.interfaces.growth import with_names
from tkgrl.models.memory import check_memory
from tkgrl.outlooks.totals.grouping import own_columns

_BACKTEST_FACTS, _TUNING_FACTS = 500, 200

_FEW_FACTS = 200
_GROWTH = 1.1  # It is adapted again each time that the history has grown so much.
_MOST_KEPT, _FACTS_KEPT = 16, 1_000_000  # Each time that is kept ready has an index of its own.


class Adapted(Renumbered):
    """Answers from the facts of `table` before the step `end`. It holds no later fact, and no later name."""

    agent = "untrained pathsum"

    def __init__(self, table: Dataset, end: int, pretrained: Callable[[Dataset], PathSum]) -> None:
        facts = facts_between(table, 0, end)
        self.numbering = Numbering.of_listed(table).including_facts(table, facts)
        (train, valid, test), _ = split_facts(self.numbering.facts(table, facts), table.timeline, None)
        data = Dataset(
            table.name,
            *self.numbering.vocabularies(table),
            table.timeline,
            train,
            valid,
            test,
            undirected=table.undirected,
        )
        model = pretrained(data)
        super().__init__(data, {0: model})
        self._cached_as = _adapt(model, self._known.history, data)
        self._backtest: dict[str, Any] | None = None
        self._backtesting = Lock()

    def _renumbered(self, data: Dataset, since: int, numbering: Numbering) -> Self:
        """No walk ends on a name before it is known."""
        newer = super()._renumbered(data, since, numbering)
        if data.num_entities > self.dataset.num_entities:  # Otherwise they share one model.
            cast(PathSum, newer._model_at(0)).known_from = numbering.known_from
        return newer

    def backtest(self) -> dict[str, Any] | None:
        """On the latest facts that it was adapted to, beside the baselines. None with too few steps."""
        first = self.without_events
        with first._backtesting:
            if first._backtest is None and len(first.dataset.test):
                first._backtest = cached_json(
                    first._cached_as and f"{first._cached_as} backtest", first._tested
                )
        return first._backtest

    def _tested(self) -> dict[str, Any]:
        data, history = self.dataset, self._known.history
        tester = LatestEvaluator(data, "test", _BACKTEST_FACTS, history)
        validator = LatestEvaluator(data, "valid", _TUNING_FACTS, history)
        ranks = tester.ranks(self._model_at(0).log_probabilities)
        return {
            "agent": self.agent,
            "test": split_metrics(ranks, data),
            "baselines": baseline_metrics(ranks, tester, validator),
            "new_answers": new_answers(tester),
        }


def _adapt(model: PathSum, history: History, data: Dataset) -> str | None:
    """Suit a pretrained `model` to `data`, and return the name under which the cache has that, if any."""
    model.policy.add_correction()

    def adapted() -> list[np.ndarray]:
        # Time scales, leads and the correction are not taken from the facts of the backtest.
        model.adapt(history, data.train)
        model.correct(history, np.concatenate([data.train, data.valid]))
        return [as_numpy(tensor) for tensor in model.state_dict().values()]

    name = history._index.name
    if name is not None:
        name = f"{data.fingerprint} {data.undirected} from {weights_digest(model)} on {model.device.type}"
    model.load_state_dict(
        dict(zip(model.state_dict(), map(torch.from_numpy, cached(name, adapted)), strict=True))
    )
    return name


class LatestEvaluator(Evaluator):
    """Ranks only the latest `count` facts of a split, from a `history` that may go on past them."""

    def __init__(self, dataset: Dataset, split: str, count: int, history: History) -> None:
        self._count, self._whole = count, history
        super().__init__(dataset, split)

    def _facts(self) -> EvaluationFacts:
        true = self.dataset.split(self.split)
        latest = true[true[:, STEP] >= true[-self._count :][0, STEP]]
        sample = latest[np.linspace(0, len(latest) - 1, min(len(latest), self._count)).astype(np.int64)]
        return EvaluationFacts(self._whole, sample, latest)


class Untrained(AsOf):
    """The pretrained PathSum on a table, as `without_training` returns it.

    It has the questions of a `Run`: `predict`, `explain`, `when`, `watch`, `score`, `outlook`, `totals`,
    `brief`, `backtest_outlook` and `check_outlook`. It also has `evaluate`, `with_events`, `what_if` and
    `without_events`.
    Each forecast is that of a table with only the rows before its time.

    Attributes:
        dataset: The facts that it answers from.
        agent: Its name in reports.
    """

    agent = Adapted.agent

    def __init__(
        self,
        dataset: Dataset,
        pretrained: Callable[[Dataset], PathSum],
        reread: Callable[..., Dataset] | None = None,
    ) -> None:
        self._reread = reread  # Reads the table again, given the columns to `keep`.
        # This model only says what PathSum can do. Nothing is adapted until a question has been checked.
        super().__init__(dataset, {0: pretrained(dataset)})
        self._pretrained = pretrained
        kept = int(np.clip(_FACTS_KEPT // max(dataset.num_facts, 1), 1, _MOST_KEPT))
        self._adapted = Recent[Adapted](kept)
        self._continued = Recent[Adapted](kept)

    @property
    def model(self) -> PathSum:
        """The pretrained `Forecaster`, adapted to the whole table."""

        def adapt() -> Forecaster:
            if self is not self.without_events:
                return with_names(self.without_events.model, self._model_at(0).names)
            model = self._pretrained(self.dataset)
            _adapt(model, self._known.history, self.dataset)
            return model

        return cast(PathSum, self._known.once("model", adapt))

    @property
    def backtest(self) -> dict[str, Any] | None:
        """The `test` metrics on the latest events, beside the `baselines`. None if it has too few steps."""
        return self._as_of(self._default_step).backtest()

    @property
    def standing(self) -> str:
        """That it is untrained, and how the backtest went, in words. Each forecast has this as a caution."""
        return _standing_of(self._as_of(self._default_step))

    def evaluate(
        self,
        split: str = "test",
        filter: Filter = "time-aware",
        progress: bool = False,
        by: Breakdown | Sequence[Breakdown] = (),
        per_query: str | os.PathLike[str] | None = None,
        misses: bool = False,
        candidates: Any = None,
        sides: Sides = "both",
        history_every: int | None = None,
    ) -> dict[str, Any]:
        """Rank one split of the table, by the very forecasts that `predict` gives.

        Args:
            split: As in `Run.evaluate`, whose result this has the form of.
            filter: As there.
            progress: As there.
            by: As there.
            per_query: As there.
            misses: As there.
            candidates: As there.
            sides: As there.
            history_every: As there.
        """
        table = self.without_events
        protocol = Protocol(filter, sides=sides, history_every=history_every)
        evaluator = evaluator_for(table.dataset, split, protocol, table._model_at(0).config)
        if candidates is not None:
            narrow_to_candidates(evaluator, candidates)
        details = Details.of(evaluator, by, per_query, misses)
        with showing(progress):
            metrics = details.measure(table._as_forecaster(int(evaluator.asked[:, STEP].max())))
        cautions = [UNTRAINED, *table.dataset.cautions]
        return {split: metrics, "agent": self.agent, "protocol": evaluator.describe(), "cautions": cautions}

    def _as_forecaster(self, last_step: int) -> AsForecast:
        """Its forecasts up to `last_step`, in a form that an evaluator can rank."""

        def in_ids_as_of(step: int, queries: Ints) -> tuple[Adapted, Ints]:
            return self._as_of(step).in_own_ids(self.dataset, queries)

        return AsForecast(cast(PathSum, self._model_at(0)), self._adaptation_steps, last_step, in_ids_as_of)

    @property
    def _standing(self) -> tuple[str, ...]:
        return (UNTRAINED,)

    def _standing_at(self, step: int) -> tuple[str, ...]:
        return (_standing_of(self._as_of(step)),)

    def _with_columns(self, by: Any, amount: str | None) -> Dataset:
        data, wanted = self.dataset, own_columns(by, amount)
        if (
            self._reread is None
            or self is not self.without_events
            or set(wanted) <= set(data.kept.columns if data.kept else ())
        ):
            return data
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # They have been given once.
            again = self._known.once(f"columns {wanted}", partial(self._reread, keep=wanted))
        if again.fingerprint != data.fingerprint:
            raise UserError(f"{data.name} has changed since it was read. Read it again.")
        return again

    def _with_facts(self, data: Dataset, since: int) -> Self:
        newer = super()._with_facts(data, since)
        newer._adapted = self._adapted.until(since)
        newer._continued = self._continued.until(0)
        return newer

    def _check(self, question: Question, selection: Selection) -> None:
        super()._check(question, selection)
        if not (self._adaptation_steps <= question.step).any():
            raise too_early()

    @property
    def _adaptation_steps(self) -> Ints:
        """From each of these on, it answers as adapted to the facts before it. No later fact moves one."""
        if self._what_if:  # That changes facts, and not the model.
            return self._what_if[0]._adaptation_steps
        return self._known.once("adaptation steps", partial(_steps_of_growth, self.dataset))

    def _adapted_by(self, step: int) -> tuple[Adapted, int]:
        """The latest adaptation that is due by `step`, and the step before which its facts are these."""
        if self._what_if:
            unchanged, changes = self._what_if
            adapted, since = unchanged._adapted_by(step)
            return adapted, min(since, changes.since)
        end = int(self._adaptation_steps[self._adaptation_steps <= step][-1])
        return self._adapted.get(end, partial(Adapted, self.dataset, end, self._pretrained)), end

    def _as_of(self, step: int) -> Adapted:
        """What answers at `step`. Some fact must be earlier."""

        def build() -> Adapted:
            adapted, since = self._adapted_by(step)
            return adapted.continued(self.dataset, since, step)

        return self._continued.get(step, build)

    def _scored_batches(self, queries: Ints, facts: Ints | None) -> Iterator[tuple[slice, Floats]]:
        """A name that has not appeared by a query's step gets minus infinity."""
        table = self.dataset
        if facts is not None:
            yield from self._with_facts(rewritten_from(table, 0, facts), 0)._scored_batches(queries, None)
            return
        for rows in periods_of(queries, self._adaptation_steps):
            known = self._as_of(int(queries[rows.stop - 1, QUERY_STEP]))
            for batch, scores in known.scores_for(table, queries[rows]):
                yield slice(rows.start + batch.start, rows.start + batch.stop), scores


def _steps_of_growth(data: Dataset) -> Ints:
    """The steps by which `data` has its first fact, and by which it has grown `_GROWTH` times more."""
    steps = np.sort(np.concatenate([data.split(split)[:, STEP] for split in SPLITS]), kind="stable")
    counts = (_GROWTH ** np.arange(math.log(len(steps) + 1, _GROWTH) + 1)).astype(np.int64)
    return np.unique(steps[counts[counts <= len(steps)] - 1]) + 1


def _standing_of(adapted: Adapted) -> str:
    opening, result = UNTRAINED, adapted.backtest()
    if (count := adapted.dataset.num_facts) < _FEW_FACTS:
        opening += f" Its {count:,} event(s) are very few to go by."
    if result is None:
        return f"{opening} It has too few different times for a backtest."
    rivals = " and ".join(
        f"{100 * rival['mrr']:.1f} for {name}" for name, rival in result["baselines"].items()
    )
    events = result["test"]["queries"] // 2
    mrr = result["test"]["mrr"]
    scored = f"MRR on {events:,} of the latest events is {100 * mrr:.1f}"
    return " ".join([f"{opening} Its {scored}, against {rivals}.", *uselessness(result).values()])


def _pretrained(
    config: PathSumConfig, weights: dict[str, torch.Tensor], device: Device, data: Dataset
) -> PathSum:
    model = cast(PathSum, build_model(PathSum, config, data, device))
    model.policy.network.load_state_dict(weights, strict=False)
    return model.eval()


def without_training(
    table: DatasetSource,
    start: str | os.PathLike[str] = "pretrained",
    device: Device = "auto",
    **options: Any,
) -> Untrained:
    """Forecast from a table at once, with PathSum's pretrained weights. No run is written.

    Args:
        table: Whatever `load_dataset` takes.
        start: `pretrained` for the shipped weights, or a file of their width from `pretrain_weights`.
        device: `cpu`, `cuda`, or `auto` for a card if one works.
        options: How to read the table, as in `load_dataset`.
    """
    file = start if isinstance(start, str) else str(checked_path(start, "The file of weights"))
    config = PathSumConfig(start=file, review=False)
    if (weights := start_weights(config)) is None:
        raise UserError("Without training, random weights forecast nothing. Leave out start.")
    choose_device(device)
    data = load_dataset(table, **options)
    if data.static or len(data.background):
        raise UserError(
            f"Without training, PathSum needs times, and {data.name} "
            f"{'is a static graph' if data.static else 'has background facts'}. Train a run on it."
        )
    check_memory("pathsum", config, data)
    # An iterator cannot be read again, nor has a ready dataset any further columns.
    reread = (
        partial(load_dataset, table, **options)
        if data.table and not isinstance(table, Dataset | Iterator)
        else None
    )
    return Untrained(data, partial(_pretrained, config, weights, device), reread)
