"""The one object that answers questions, for the commands and for Python alike."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints, distinct_queries
from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import DataWarning, UserError, quoted
from tkgrl._utils.progress import showing
from tkgrl._utils.tensors import Scores, as_numpy, weights_digest
from tkgrl.data.columns import ENDS, OBJECT, QUERY_STEP, STEP, SUBJECT, TRIPLE
from tkgrl.data.dataset import Dataset, check_dated
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import view_of
from tkgrl.data.newer import changed_by_events
from tkgrl.data.tables.options import FOR_TRAINING, TableOptions
from tkgrl.data.timeline import Time
from tkgrl.evaluation.batches import periods_of, scored_batches
from tkgrl.evaluation.tasks.base import task_named
from tkgrl.evaluation.tasks.time import INTERVAL, checked_hazard, wait_quantiles
from tkgrl.forecasts.answerer import Answerer
from tkgrl.forecasts.evidence import Answer, Query
from tkgrl.forecasts.explaining import check_gives
from tkgrl.forecasts.forecast import Forecast, TimeForecast
from tkgrl.forecasts.known_facts import KnownFacts
from tkgrl.forecasts.naming import terms_of
from tkgrl.forecasts.queries import Facts, PartialQuery, Question, Selection, incomplete_event, too_early
from tkgrl.forecasts.watchlist import Watched, read_watchlist
from tkgrl.forecasts.what_if import Changes, changed
from tkgrl.interfaces.abilities import GivesTimes
from tkgrl.interfaces.forecaster import Forecaster, Names
from tkgrl.interfaces.growth import with_names
from tkgrl.interfaces.paths import FACTS_SHOWN, GivesOneShotPaths, GivesPaths, GivesRelationPaths
from tkgrl.interfaces.training import Scorer
from tkgrl.outlooks.checking import checked_against, read_outlook, running_scorecard
from tkgrl.outlooks.earlier import Chances
from tkgrl.outlooks.outlook import Brief, Outlook
from tkgrl.outlooks.outlook import Changes as OutlookChanges
from tkgrl.outlooks.questions import (
    Named,
    Window,
    backtest_result,
    backtest_windows,
    event_filters,
    narrowed_to,
    window_length,
)
from tkgrl.outlooks.scorecard import scorecard
from tkgrl.outlooks.search import EventFilter
from tkgrl.outlooks.totals.grouping import group_columns
from tkgrl.outlooks.totals.questions import TotalsQuestion, totals_for
from tkgrl.outlooks.totals.results import Totals
from tkgrl.outlooks.windows import WindowLength

_BRIEF_PATHS = 2
_FEWEST_WINDOWS = 3


class Predictor:
    """Answers questions from a dataset's facts. Any number of threads may share one.

    `models` holds, for each first step, the model that answers from then on: one that never saw it.
    """

    agent = "forecaster"

    def __init__(self, dataset: Dataset, models: dict[int, Forecaster], task: str = "entity") -> None:
        self.dataset, self._models, self.task = dataset, models, task
        self._known = KnownFacts(dataset)
        self._before_events: Self | None = None
        self._what_if: tuple[Self, Changes] | None = None  # The predictor without the changes, and those.

    @property
    def without_events(self) -> Self:
        """The same run as it was before any call of `with_events`."""
        return self._before_events or self

    @property
    def origin(self) -> str:
        """A line on what makes its forecasts."""
        return f"Forecast by {self.agent}, on {self.dataset.label}, with tkgrl."

    def predict(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 10,
        support: Sequence[Any] | None = None,
        *,
        answer: str | Sequence[str] | None = None,
        among: Any = None,
        new_only: bool = False,
    ) -> Forecast:
        """Forecast the part of an event that is left out, from the facts before its time.

        Given a subject and an object alone, a model that has the relation task forecasts the relation.

        Args:
            subject: Who acts. Leave it out to forecast that.
            relation: The kind of event. Data with only one needs none.
            object: Towards whom. Leave it out to forecast that.
            time: A date, or the data's own number. By default the step after the last fact.
            top: How many answers to give.
            support: An earlier `(subject, object, time)`, as an example that takes the relation's place.
            answer: A name or several, to give in place of the top answers, with their ranks.
            among: Give only answers among these: names, or a file of them.
            new_only: Give only answers that this question has never had.
        """
        query = self._timed(PartialQuery(subject, relation, object, time))
        selection = Selection.of(top, None, answer, among, new_only)
        if support is not None:
            return self._like(support, query, selection)
        return self._forecast(self._question(query, selection), selection)

    def explain(
        self,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        top: int = 5,
        paths: int = 3,
        support: Sequence[Any] | None = None,
        *,
        answer: str | Sequence[str] | None = None,
        among: Any = None,
        new_only: bool = False,
        facts: Facts = FACTS_SHOWN,
    ) -> Forecast:
        """Forecast a subject or an object, with the likeliest paths of dated facts to each answer.

        Given a subject and an object alone, PathSum forecasts the relation.

        Args:
            subject: Who acts. Leave it out to forecast that.
            relation: The kind of event. Data with only one needs none.
            object: Towards whom. Leave it out to forecast that.
            time: A date, or the data's own number. By default the step after the last fact.
            top: How many answers to give.
            paths: How many paths to give for each answer.
            support: For PathSum, an earlier `(subject, object, time)` that takes the relation's place.
            answer: A name or several, to give in place of the top answers, with their ranks.
            among: Give only answers among these: names, or a file of them.
            new_only: Give only answers that this question has never had.
            facts: How many facts to list for each step, or `all`.
        """
        query = self._timed(PartialQuery(subject, relation, object, time))
        selection = Selection.of(top, paths, answer, among, new_only, facts)
        if support is not None:
            return self._like(support, query, selection)
        return self._forecast(self._question(query, selection), selection)

    def when(
        self,
        subject: str,
        relation: str | None = None,
        object: str | None = None,
        time: Time | None = None,
        within: int | str | None = None,
        progress: bool = False,
    ) -> TimeForecast:
        """Forecast when a fact will next happen, given that it does within some steps.

        Args:
            subject: Who acts.
            relation: The kind of event. Data with only one needs none.
            object: Towards whom.
            time: The first step at which it could happen. By default the one after the last fact.
            within: That number of steps, or text such as `4w`. By default as many as in validation.
            progress: Report on standard error.
        """
        data = self.dataset
        check_dated(data, "A forecast of a time")
        if subject is None or object is None or (relation is None and data.only_relation is None):
            raise incomplete_event()
        start, relation_id, step = self._timed(PartialQuery(subject, relation, None, time)).ids(
            data, pairs=False
        )
        model, chance = self._model_at(step), None
        event = np.array([[start, relation_id, data.entities.find(object, "object"), step]])
        if not isinstance(model, GivesTimes):
            window_length(
                None, self.without_events.dataset, self.task
            )  # Refuses a run that gives no chances.
        if within is None:
            within = int(np.ptp(self.without_events.dataset.valid[:, STEP])) + 1
        elif isinstance(within, str):
            within = WindowLength.of(within, data.timeline)[0].steps_from(step)
        limits.check_count("within", within, 1, limits.STEPS)
        if isinstance(model, GivesTimes):
            hazard = checked_hazard(model, self._known.history.until(step), event)
        else:
            if self._known.cautions.latest_step(step) < 0:
                raise too_early()
            with showing(progress):
                origin = self._chances.origin(step, within)
            estimates = origin.estimates(event[:, TRIPLE])
            hazard, chance = origin.timing(estimates), float(origin.chance(estimates, within)[0])
        [waits] = wait_quantiles(hazard, np.array([within]))
        earliest, median, latest, horizon, first = (
            data.timeline.label(step + wait - 1) for wait in (*waits, within, 1)
        )
        query = Query(
            data.entities[start], data.relations[relation_id], data.entities[event[0, OBJECT]], first
        )
        hindsight = self._learned_from(step)
        of_history = self._known.cautions.warn(event[0, ENDS], step, 3)
        cautions = (*self._standing, *self._data_cautions, *of_history, *hindsight)
        return TimeForecast(query, median, earliest, latest, INTERVAL, horizon, cautions, chance)

    def watch(
        self,
        queries: Any,
        relation: str | None = None,
        time: Time | None = None,
        top: int = 10,
        paths: int | None = None,
        *,
        answer: str | Sequence[str] | None = None,
        among: Any = None,
        new_only: bool = False,
        facts: Facts = FACTS_SHOWN,
        **options: Any,
    ) -> Iterator[Forecast]:
        """Forecast each row of a watchlist. All bad rows are reported before the first is answered.

        Args:
            queries: A table with one query a row, as a file or in memory.
            relation: The relation of any row that has none.
            time: The time of any row that has none.
            top: How many answers to give.
            paths: How many paths to give for each answer. By default none.
            answer: As in `explain`, for every row.
            among: As there.
            new_only: As there.
            facts: As there.
            options: How to read the table, as in `load_dataset`.
        """
        data = self.dataset
        questions = []
        reading = TableOptions.of(options)
        reading.refuse(
            "two_sided",
            "blank_actor",
            "end",
            "keep",
            "entities",
            *FOR_TRAINING,
            because="it is not for a watchlist",
        )

        selection = Selection.of(top, paths, answer, among, new_only, facts)

        def check(row: Watched) -> None:
            query = PartialQuery(
                row.subject, row.relation or relation, row.object, time if row.time is None else row.time
            )
            questions.append(self._question(self._timed(query), selection))

        read_watchlist(queries, reading, data, check)
        if (group := process_group()).size > 1:
            group.check_same("facts", data.fingerprint)
            group.check_same("weights", [weights_digest(model) for model in self._models.values()])
            group.check_same("watchlist", [question.ids.tolist() for question in questions])
        return self._forecasts(questions, selection)

    def outlook(
        self,
        within: int | str | None = None,
        time: Time | None = None,
        subject: str | Sequence[str] | None = None,
        relation: str | Sequence[str] | None = None,
        object: str | Sequence[str] | None = None,
        new_only: bool = False,
        top: int = 10,
        paths: int | None = None,
        progress: bool = False,
        each: str | None = None,
        since: Time | None = None,
    ) -> Outlook:
        """The likeliest events of a window, each with its chance of happening at least once.

        Args:
            within: Its length: steps, or text such as `7d`, `4w` or `3m`. By default a quarter of validation.
            time: Its first step. Only earlier facts are used. By default the step after the last fact.
            subject: Only events with this subject, or with any of several.
            relation: Only events of such a kind.
            object: Only events with such an object.
            new_only: Only events that have never happened.
            top: How many events to give.
            paths: How many paths to give for each event. By default none.
            progress: Report on standard error.
            each: Give the `top` events of each `subject`, `relation` or `object`.
            since: Add the `changes` from the outlook as it stood at this earlier time.
        """
        if each is not None and since is not None:
            raise UserError("Changes are for one list. Leave out each or since.")
        events = self._event_filters(subject, relation, object, new_only, top, paths, each)
        with showing(progress):
            window = self._judged(self._window(within, time, events))
            changes = self._changes(window, within, since, events, top)
            return self._warned(replace(window.likeliest(events, top, paths), changes=changes))

    def brief(
        self,
        within: int | str | None = None,
        time: Time | None = None,
        subject: str | Sequence[str] | None = None,
        relation: str | Sequence[str] | None = None,
        object: str | Sequence[str] | None = None,
        new_only: bool = False,
        top: int = 10,
        paths: int | None = None,
        progress: bool = False,
        since: Time | None = None,
        by: str | Sequence[str] | None = None,
        sum: str | None = None,
    ) -> Brief:
        """An outlook with its totals, and its rising, falling and first-time events.

        Args:
            within: As in `outlook`.
            time: As there.
            subject: As there.
            relation: As there.
            object: As there.
            new_only: As there.
            top: How many events to give in each list.
            paths: How many paths to give for each event. By default two, for an agent.
            progress: Report on standard error.
            since: As in `outlook`. By default one window earlier.
            by: As in `totals`. By default the relation, or the subject if there is only one relation.
            sum: As there.
        """
        if paths is None and isinstance(self._model_at(0), GivesPaths):
            paths = _BRIEF_PATHS
        events = self._event_filters(subject, relation, object, new_only, top, paths)
        with showing(progress):
            window = self._window(within, time, events)
            if since is None and window.start - 2 * window.within >= window.known.steps[0]:
                length = window_length(within, self.without_events.dataset, self.task)[0]
                earlier = int(length.bounds(window.start, np.array([-1]))[0])
                if earlier < self._end_of_rows(window.start)[0]:  # Or nothing has been learned since.
                    since = self.dataset.timeline.label(earlier)
            totals = self._totals_of_brief(window, within, by, sum, since)
            window = self._judged(window)
            changes = self._changes(window, within, since, events, top)
            likeliest = replace(window.likeliest(events, top, paths), changes=changes)
            first_time = window.likeliest([each._replace(new_only=True) for each in events], top, paths)
        rising, falling = window.rising(events, top, paths), window.falling(events, top, None)
        narrowed = narrowed_to(self.dataset, events)
        backtest = partial(self._backtest_if_any, within)
        return Brief(self._warned(likeliest), rising, first_time, falling, totals, narrowed, backtest)

    def _totals_of_brief(
        self, window: Window, within: int | str | None, by: Any, amount: str | None, since: Time | None
    ) -> Totals | None:
        """Totals that were not asked for are left out where there are none to give."""
        data = self.dataset
        question = partial(self.totals, within, time=data.timeline.label(window.start), since=since)
        if by is not None or amount is not None:
            return question(by=by, sum=amount)
        try:
            return question(by="subject" if data.num_relations == 1 else "relation")
        except UserError:
            return None

    def _backtest_if_any(self, within: int | str | None) -> dict[str, Any] | None:
        data = self.without_events.dataset
        fits = backtest_windows(data, window_length(within, data, self.task)[0], "test", None)
        return self.backtest_outlook(within) if fits else None

    def totals(
        self,
        within: int | str | None = None,
        by: str | Sequence[str] | None = None,
        sum: str | None = None,
        time: Time | None = None,
        top: int | None = None,
        since: Time | None = None,
    ) -> Totals:
        """How many events each group will have in a window, and how much of an amount, with 80% intervals.

        They come from the rows before the window alone, so they are the same for any model.

        Args:
            within: Its length, as in `outlook`.
            by: What to group by: any of `subject`, `relation`, `object` and the table's own columns. By
                default `all`, which is one total. A run has only the columns that it was told to `keep`.
            sum: A column of amounts from 0 up, to forecast the sum of too.
            time: The window's first step. By default the step after the last fact.
            top: How many groups to give. By default all.
            since: Set each total beside what was forecast at this earlier time.
        """
        data, known = self.dataset, self._known.cautions
        check_dated(data, "A total")
        if top is not None:
            limits.check_count("top", top, 1, limits.TOP)
        if not isinstance(sum, str | None):
            raise UserError(f"sum must name one column, not {quoted(sum)}.")
        if within is None:
            length, cautions = window_length(None, self.without_events.dataset, self.task)
        else:
            length, cautions = WindowLength.of(within, data.timeline)
        start = self._default_step if time is None else data.timeline.step(time)
        earlier = None if since is None else data.timeline.step(since)
        if known.latest_step(start if earlier is None else earlier) < 0:
            raise too_early()
        end, left_out = self._end_of_rows(start)
        cautions += left_out
        if earlier is not None and earlier >= end:
            raise UserError(f"since must be before {data.timeline.label(end)}, not {quoted(since)}.")
        cautions += known.about(np.zeros(0, dtype=np.int64), start)
        question = TotalsQuestion(self._with_columns(by, sum), length, start, end, group_columns(by), sum)
        return totals_for(question, top, earlier, (*self._data_cautions, *cautions))

    def _end_of_rows(self, start: int) -> tuple[int, list[str]]:
        """The step before which totals from `start` read, and a caution if that leaves out a step.

        A gap after the last fact is not taken for a silence, nor a half-done last step for a fall.
        """
        known = self._known.cautions
        end = min(start, max(known.latest_step(start) + 1, self._default_step))
        if start >= self._default_step and (thin := known.thin_last_step(start)):
            return end - 1, [f"{thin} It may be incomplete, so it is left out."]
        return end, []

    def _with_columns(self, by: Any, amount: str | None) -> Dataset:
        """Its facts, with the cells of the table's own columns among these if it can get them."""
        return self.dataset

    def backtest_outlook(
        self,
        within: int | str | None = None,
        split: str = "test",
        progress: bool = False,
        latest: int | None = None,
    ) -> dict[str, Any]:
        """Set outlooks beside what happened, and beside simple rules, from up to 48 origins.

        Returns `{split: metrics, "verdict": sentences, "protocol": ...}`, as `evaluate(task="outlook")` does.

        Args:
            within: The length of a window, as in `outlook`.
            split: The period that the windows are spread over: `test`, `valid`, or `all` of the history.
            progress: Report on standard error.
            latest: Take only so many windows, from the end of that period.
        """
        saved = self.without_events
        length, cautions = window_length(within, saved.dataset, self.task)
        for caution in cautions:
            warnings.warn(caution, DataWarning, stacklevel=2)
        with showing(progress):
            result = backtest_result(self.agent, saved._chances, saved.dataset, length, split, latest)
        if hindsight := saved._learned_from(saved.dataset.timeline.step(result["protocol"]["from"])):
            result["cautions"] = [*result.get("cautions", ()), *hindsight]
        return result

    def check_outlook(self, saved: Any) -> dict[str, Any]:
        """Score an outlook against the events that followed, which this run or its newer events must hold.

        Returns its `events`, each with whether it `happened`, and the `brier` score beside the base rates'.
        For a list it returns a scorecard: those sums over all, their `checks`, and how many are `open`.

        Args:
            saved: An `Outlook`, its `to_dict()`, or a file of that as JSON. Or a list of those.
        """
        if isinstance(saved, list | tuple):
            return running_scorecard(list(map(read_outlook, saved)), self.dataset, self._known.occurrences)
        return checked_against(read_outlook(saved), self.dataset, self._known.occurrences)

    def score(self, queries: ArrayLike, history: ArrayLike | None = None) -> Floats:
        """Log-probabilities [Q, entities] for queries in ids, each from the facts before its step.

        A run for interpolation, or on a static graph, reads its training facts instead, or those given.

        Args:
            queries: Ints [Q, 3] of `(subject, relation, step)`. Add `num_relations` to ask for a subject.
            history: Ints [F, 4] without inverses, to take the place of the run's own facts.
        """
        data = self.dataset
        checked = data.checked_queries(queries)
        if len(checked) * data.num_entities > limits.SCORES:
            most = limits.SCORES // data.num_entities
            raise UserError(f"{len(checked):,} queries are too many for one array. Score {most:,} at a time.")
        facts = None if history is None else data.checked_facts(history, "history")
        distinct, rows = distinct_queries(checked)
        scores: Floats = np.full((len(checked), data.num_entities), -np.inf, dtype=np.float32)
        for batch, part in self._scored_batches(distinct, facts):
            scores = scores.astype(np.result_type(scores, part), copy=False)
            asking = np.flatnonzero((rows >= batch.start) & (rows < batch.stop))
            scores[asking] = part[rows[asking] - batch.start]
        return scores

    def with_events(self, events: Any, *, replace: bool = False, **options: Any) -> Self:
        """A copy that also answers from newer events. Nothing is trained, and the run folder is not changed.

        Its `evaluate`, `faithfulness` and `patterns` still measure the saved run on its own splits.

        Args:
            events: An event table, as `load_dataset` takes one.
            replace: Drop the known events that the table lacks, within the period that it covers.
            options: How to read it, as in `load_dataset`.
        """
        return self._with_facts(*changed_by_events(self.dataset, events, TableOptions.of(options), replace))

    def what_if(self, suppose: Any = None, without: Any = None, **options: Any) -> Self:
        """A copy that answers from changed facts. Each answer also has its probability from `before`.

        Args:
            suppose: Facts to add: an event table, or a list of facts as a forecast or its JSON has them.
            without: Facts to strike out, in the same forms.
            options: How to read a table, as in `load_dataset`.
        """
        changes = changed(self.dataset, suppose, without, TableOptions.of(options))
        same_names = (changes.before.entities, changes.before.relations) == (
            self.dataset.entities,
            self.dataset.relations,
        )
        after = self._with_facts(changes.after, changes.since)
        before = self if same_names else self._with_facts(changes.before, self.dataset.num_steps)
        after._known = before._known.beside(changes.after, changes.since)
        after._what_if = before, changes
        return after

    def _with_facts(self, data: Dataset, since: int) -> Self:
        """A copy that answers from `data`, which may have more names, and other facts from `since` on."""
        names = Names(data.entities, data.relations, data.timeline)
        newer = copy.copy(self)
        newer.dataset, newer._before_events = data, self.without_events
        newer._known = self._known.changed(data, since)
        newer._models = {first: with_names(model, names) for first, model in self._models.items()}
        newer._what_if = None
        return newer

    @property
    def _default_step(self) -> int:
        """A what-if moves it only by supposing later facts, and those are never strays."""
        if self._what_if is None:
            return self.dataset.forecast_step
        unchanged, changes = self._what_if
        return max(unchanged._default_step, int(changes.added.max(initial=0)) + 1)

    @property
    def _data_cautions(self) -> tuple[str, ...]:
        return self._what_if[0]._data_cautions if self._what_if else self.dataset.cautions

    def _timed(self, query: PartialQuery) -> PartialQuery:
        if query.time is not None or self._what_if is None:
            return query
        return query._replace(time=self.dataset.timeline.label(self._default_step))

    def _learned_from(self, step: int) -> list[str]:
        """A caution if the model was trained on the events of `step`."""
        return []

    @property
    def _explains_pairs(self) -> bool:
        return isinstance(self._model_at(0), GivesRelationPaths)

    def _scored_batches(self, queries: Ints, facts: Ints | None) -> Iterator[tuple[slice, Floats]]:
        """For slices of `queries`, which are in time order, from any `facts` in place of its own."""
        data = self.dataset
        view = self._known.history if facts is None else view_of(data, facts)
        of_task = task_named(self.task).scorer(self._model_at(0), data.train if facts is None else facts)
        for rows in periods_of(queries, sorted(self._models)):
            scorer = of_task or self._model_at(queries[rows.start, QUERY_STEP]).log_probabilities
            for batch, scores in scored_batches(scorer, view, queries[rows]):
                yield slice(rows.start + batch.start, rows.start + batch.stop), as_numpy(scores)

    def _model_at(self, step: int) -> Forecaster:
        return self._models[max(first for first in self._models if first <= step)]

    def _answerer(self, step: int, example: Ints | None) -> Answerer:
        known, model = self._known, self._model_at(step)

        def like(history: History, queries: Ints) -> Scores:
            assert example is not None
            return model.calibrated(
                model.checked_extra("score_like", history, queries[:, [SUBJECT, QUERY_STEP]], example[None])
            )

        scorer: Scorer | None = known.scorer(task_named(self.task), model) if example is None else like
        return Answerer(
            model,
            known.history,
            self.dataset.kept,
            known.track_records,
            scorer,
            example,
            self.dataset.undirected,
        )

    def _question(self, query: PartialQuery, selection: Selection) -> Question:
        pairs = selection.paths is None or self._explains_pairs
        question = Question(query.ids(self.dataset, pairs), pairs and query.for_relation)
        self._check(question, selection)
        return question

    def _check(self, question: Question, selection: Selection) -> None:
        """Refuse what cannot be answered, before anything is built."""
        model = self._model_at(question.step)
        if question.for_relation:
            task_named("relation").check(type(model))
            check_dated(self.dataset, "A forecast of the relation")
        elif selection.paths is not None:
            check_gives(model, GivesPaths if question.example is None else GivesOneShotPaths)
        selection.ids(*question.candidates(self.dataset))

    def _forecasts(self, questions: list[Question], selection: Selection) -> Iterator[Forecast]:
        """In the order of `questions`. They are worked out by time, since those of one time share much."""
        ready, due = {}, 0
        by_time = sorted(range(len(questions)), key=lambda number: questions[number].step)
        forecasts = process_group().shared_out(
            lambda number: self._forecast(questions[number], selection), by_time
        )
        for number, forecast in zip(by_time, forecasts, strict=True):
            ready[number] = forecast
            while due in ready:
                yield ready.pop(due)
                due += 1

    def _forecast(self, question: Question, selection: Selection) -> Forecast:
        before, cautions, notes = None, [], []
        if self._what_if:
            unchanged, changes = self._what_if
            before = unchanged._scores(question)
            cautions = changes.cautions(self._history_end(question))
            notes = [changes.note()]
        forecast = self._answer(question, selection, before)
        step = question.step
        if self._what_if:
            notes += self._what_if[1].on_rises(forecast)
        return replace(
            forecast,
            terms=terms_of(self.dataset),
            cautions=(
                *self._standing_at(step),
                *self._data_cautions,
                *cautions,
                *forecast.cautions,
                *self._learned_from(step),
            ),
            notes=(*notes, *forecast.notes),
        )

    @property
    def _standing(self) -> tuple[str, ...]:
        """Cautions about the model itself."""
        return ()

    def _standing_at(self, step: int) -> tuple[str, ...]:
        """Cautions about the model that answers at `step`."""
        return self._standing

    def _history_end(self, question: Question) -> int:
        """The step before which its facts are read."""
        if task_named(self.task).sees_later_facts:
            return max(question.step, self.dataset.num_steps)
        return question.step

    def _scores(self, question: Question) -> Floats:
        """The log-probability of each of its candidates."""
        answerer = self._answerer(question.step, question.example)
        return (answerer.relation_scores if question.for_relation else answerer.entity_scores)(question.ids)

    def _answer(self, question: Question, selection: Selection, before: Floats | None) -> Forecast:
        """The forecast, with the cautions that its history calls for. `before` is from a what-if."""
        ids, for_relation, example = question
        end = self._history_end(question)
        answerer = self._answerer(question.step, example)
        history_cautions = self._known.cautions
        forecast = (answerer.relations if for_relation else answerer.entities)(ids, selection, before)
        entities = ids[:2] if for_relation else ids[:1]
        relation = None if for_relation or example is not None else int(ids[1])
        cautions = list(history_cautions.warn(entities, end, 5))
        for entity in entities:
            cautions += history_cautions.about_habit(entity, relation, end)
        cautions += history_cautions.about_relation(relation)
        latest = history_cautions.latest_step(end)
        known_until = self.dataset.timeline.label(latest) if latest >= 0 else None
        return replace(forecast, known_until=known_until, cautions=tuple(cautions))

    def _like(self, support: Sequence[Any], partial_query: PartialQuery, selection: Selection) -> Forecast:
        """The forecast of a relation that is known only by its `support`. Any name for it is just a label."""
        task_named("one-shot").check(type(self._model_at(0)))
        check_dated(self.dataset, "A forecast from one example")
        if selection.new_only:
            raise UserError("A relation that is known by one example has no earlier answers to leave out.")
        query, (first, second, seen) = partial_query.with_support(self.dataset, support)
        example = np.array([second, first, seen] if partial_query.subject is None else [first, second, seen])
        self._check(question := Question(query, example=example), selection)
        forecast = self._forecast(question, selection)
        names = self.dataset.entities
        label = (
            f"as {names[first]} to {names[second]}"
            if partial_query.relation is None
            else partial_query.relation
        )
        return replace(forecast, query=replace(forecast.query, relation=label))

    @property
    def _chances(self) -> Chances:
        known, minutes = self._known, self.dataset.timeline.step_minutes
        return known.once("chances", lambda: Chances(known.history, minutes, self._scores_as_of))

    def _scores_as_of(self, queries: Ints) -> Iterator[tuple[slice, Floats]]:
        """For slices of `queries`, which are of one step, as `predict` would answer them."""
        return self._scored_batches(queries, None)

    def _explained(self, step: int, within: int, triple: Ints, paths: int) -> Answer:
        """The object of `triple`, as an answer for its subject and relation."""
        question = Question(np.append(triple[:OBJECT], step))
        selection = Selection(1, paths, (self.dataset.entities[triple[OBJECT]],), within=within)
        with warnings.catch_warnings(
            action="ignore", category=DataWarning
        ):  # They are not about the outlook.
            return self._answer(question, selection, None).answers[0]

    def _event_filters(
        self,
        subject: Named,
        relation: Named,
        object_: Named,
        new_only: bool,
        top: int,
        paths: int | None,
        each: str | None = None,
    ) -> list[EventFilter]:
        limits.check_count("top", top, 1, limits.TOP)
        if paths is not None:
            limits.check_count("paths", paths, 1, limits.PATHS)
            check_gives(self._model_at(0), GivesPaths, "Leave out paths.")
        return event_filters(self.dataset, subject, relation, object_, new_only, each)

    def _window(self, within: int | str | None, time: Time | None, events: list[EventFilter]) -> Window:
        data, known, saved = self.dataset, self._known, self.without_events.dataset
        length, cautions = window_length(within, saved, self.task)
        start = self._default_step if time is None else data.timeline.step(time)
        steps = length.steps_from(start)
        data.timeline.label(start + steps - 1)  # Refuses a window that ends after the calendar does.
        if known.cautions.latest_step(start) < 0:
            raise too_early()

        named = dict.fromkeys(
            entity for each in events for entity in (each.subject, each.object) if entity is not None
        )
        cautions += known.cautions.about(np.array(list(named), dtype=np.int64), start)
        cautions += known.cautions.about_last_step(start)
        if events[0].relation is not None:
            for relation in dict.fromkeys(each.relation for each in events):
                cautions += known.cautions.about_relation(relation)
        elif data.asked_relations:
            trained = ", ".join(quoted(data.relations[relation]) for relation in data.asked_relations)
            cautions.append(f"The model was trained only for {trained}, so other events are guesses.")
        if _FEWEST_WINDOWS * steps > (span := start - int(known.history.facts()[0, STEP])):
            cautions.append(
                f"The history is only {data.timeline.duration(span)}, so chances for a window this long are "
                "rough."
            )
        all_cautions = (*self._standing, *self._data_cautions, *cautions, *self._learned_from(start))
        return Window(
            self._chances.origin(start, steps),
            data,
            partial(self._explained, start, steps),
            steps,
            all_cautions,
        )

    def _judged(self, window: Window) -> Window:
        return replace(
            window, scorecard=scorecard(self._chances, window.start, window.within, self.dataset.timeline)
        )

    def _changes(
        self,
        window: Window,
        within: int | str | None,
        since: Time | None,
        events: list[EventFilter],
        top: int,
    ) -> OutlookChanges | None:
        if since is None:
            return None
        if self.dataset.timeline.step(since) >= window.origin.step:
            raise UserError(
                f"since must be before {self.dataset.timeline.label(window.origin.step)}, not "
                f"{quoted(since)}."
            )
        return window.changes(self._window(within, since, events), events, top)

    def _warned(self, outlook: Outlook) -> Outlook:
        """The cautions about the data are left to the outlook, whose every form has them."""
        for caution in outlook.cautions:
            if caution not in self._data_cautions:
                warnings.warn(caution, DataWarning, stacklevel=3)
        return outlook
