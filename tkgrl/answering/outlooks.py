"""The questions about a whole window: outlooks, briefs, their backtest, and the check of a saved one."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tkgrl.answering.checking import checked_against, read_outlook
from tkgrl.answering.known_facts import KnownFacts
from tkgrl.answering.outlook import Brief, Outlook
from tkgrl.answering.prospect import Prospect
from tkgrl.answering.queries import too_early
from tkgrl.chances.backtest import backtest, window_starts
from tkgrl.chances.fitting import cached
from tkgrl.chances.origin import Chances, Origin
from tkgrl.chances.search import Wanted
from tkgrl.chances.verdict import verdict
from tkgrl.chances.windows import window_steps
from tkgrl.core import limits
from tkgrl.core.errors import DataWarning, UserError, choose
from tkgrl.core.progress import report, showing
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Time
from tkgrl.evaluation.report import data_cautions
from tkgrl.evidence.support import check_gives
from tkgrl.graph.splits import check_forecastable, without_strays
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.interfaces.paths import GivesPaths
from tkgrl.tasks.base import task_named

_BRIEF_PATHS = 2


class Outlooks:
    """The part of a `Predictor` that gives unconditional chances.

    What they need is fitted on first use, and kept in `$TKGRL_CACHE` or else the user's cache folder.
    """

    agent = "forecaster"
    dataset: Dataset
    task: str
    _known: KnownFacts

    @property
    def without_events(self) -> Self:
        raise NotImplementedError

    @property
    def _standing(self) -> tuple[str, ...]:
        """Cautions about the model itself."""
        return ()

    @property
    def _default_step(self) -> int:
        raise NotImplementedError

    @property
    def _data_cautions(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _model_at(self, step: int) -> Forecaster:
        raise NotImplementedError

    def _outlook_model(self, step: int) -> Forecaster:
        """The one whose distributions are turned into chances from `step` on."""
        return self._model_at(step)

    def outlook(
        self,
        within: int | str | None = None,
        time: Time | None = None,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        new_only: bool = False,
        top: int = 10,
        paths: int | None = None,
        progress: bool = False,
    ) -> Outlook:
        """The likeliest events of a window, each with its chance of happening at least once.

        Args:
            within: Its length: steps, or text such as `7d`, `4w` or `3m`. By default a quarter of validation.
            time: Its first step. Only earlier facts are used. By default the step after the last fact.
            subject: Only events with this subject.
            relation: Only events of this kind.
            object: Only events with this object.
            new_only: Only events that have never happened.
            top: How many events to give.
            paths: How many paths to give for each event. By default none.
            progress: Report on standard error.
        """
        wanted = self._wanted(subject, relation, object, new_only, top, paths)
        with showing(progress):
            return self._warned(self._prospect(within, time, wanted).likeliest(wanted, top, paths))

    def brief(
        self,
        within: int | str | None = None,
        time: Time | None = None,
        subject: str | None = None,
        relation: str | None = None,
        object: str | None = None,
        new_only: bool = False,
        top: int = 10,
        paths: int | None = None,
        progress: bool = False,
    ) -> Brief:
        """An outlook with its rising and first-time events and a backtest, which is of all events.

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
        """
        if paths is None and isinstance(self._model_at(0), GivesPaths):
            paths = _BRIEF_PATHS
        wanted = self._wanted(subject, relation, object, new_only, top, paths)
        with showing(progress):
            prospect, result = self._prospect(within, time, wanted), None
            likeliest = prospect.likeliest(wanted, top, paths)
            first_time = prospect.likeliest(wanted._replace(new_only=True), top, paths)
        if window_starts(without_strays(self.without_events.dataset, "test"), prospect.within):
            result = self.backtest_outlook(prospect.within, progress=progress)
        else:
            untested = "The test period is shorter than this window, so there is no backtest."
            likeliest = replace(likeliest, cautions=(*likeliest.cautions, untested))
        return Brief(self._warned(likeliest), prospect.rising(wanted, top, paths), first_time, result)

    def backtest_outlook(
        self, within: int | str | None = None, split: str = "test", progress: bool = False
    ) -> dict[str, Any]:
        """Set outlooks beside what happened, and beside simple rules, in up to 48 windows of a split.

        Returns `{split: metrics, "verdict": sentences, "protocol": ...}`, as `evaluate(task="outlook")` does.

        Args:
            within: The length of a window, as in `outlook`.
            split: `test`, or `valid`, on which the chances were calibrated.
            progress: Report on standard error.
        """
        choose("split", split, ("valid", "test"))
        saved = self.without_events
        (steps, cautions), data = self._window(within), saved.dataset
        for caution in cautions:
            warnings.warn(caution, DataWarning, stacklevel=2)
        if not window_starts(facts := without_strays(data, split), steps):
            length = data.timeline.duration(int(np.ptp(facts[:, 3])) + 1)
            raise UserError(f"The {split} period of {data.name} is only {length}. Give a shorter window.")

        model = saved._outlook_model(0)

        def measure() -> tuple[dict[str, Any], dict[str, Any]]:
            chances = self._chances()
            report(
                f"Backtesting windows of {data.timeline.duration(steps)}. This is done once for each length."
            )
            return {}, backtest(chances, model, data, split, steps)

        with showing(progress):
            metrics = dict(cached(model, data, f"{split}-{steps}", measure)[1])
        protocol = {"task": "outlook", "within": steps, "length": data.timeline.duration(steps)}
        protocol |= {"dataset": data.name, "fingerprint": data.fingerprint, "synthetic": data.synthetic}
        result = {split: metrics, "verdict": verdict(metrics), "agent": self.agent, "protocol": protocol}
        return result | data_cautions(data)

    def check_outlook(self, saved: Any) -> dict[str, Any]:
        """Score an outlook against the events that followed, which this run or its newer events must hold.

        Returns its `events`, each with whether it `happened`, and the `brier` score beside the base rates'.

        Args:
            saved: An `Outlook`, its `to_dict()`, or a file of that as JSON.
        """
        return checked_against(read_outlook(saved), self.dataset, self._known.occurrences)

    def _chances(self) -> Chances:
        saved = self.without_events
        return saved._known.chances(saved._outlook_model(0))

    def _wanted(
        self,
        subject: str | None,
        relation: str | None,
        object_: str | None,
        new_only: bool,
        top: int,
        paths: int | None,
    ) -> Wanted:
        limits.check_count("top", top, 1, limits.TOP)
        if paths is not None:
            limits.check_count("paths", paths, 1, limits.PATHS)
            check_gives(self._model_at(0), GivesPaths, "Leave out paths.")
        entities, relations = self.dataset.entities, self.dataset.relations
        return Wanted(
            None if subject is None else entities.find(str(subject), "subject"),
            None if relation is None else relations.find(str(relation)),
            None if object_ is None else entities.find(str(object_), "object"),
            bool(new_only),
        )

    def _window(self, within: int | str | None) -> tuple[int, list[str]]:
        """Its steps, and any cautions. Refused if this run can give no outlook."""
        if task_named(self.task).has_own_splits:
            raise UserError(
                f"A run for the {self.task} task gives no chances. Train again with --task entity."
            )
        data = self.without_events.dataset
        check_forecastable(data)
        if within is None:
            return max((int(np.ptp(data.valid[:, 3])) + 1) // 4, 1), []
        return window_steps(within, data.timeline)

    def _origin(self, step: int) -> Origin:
        """A gap after the last fact is not taken for a silence, so a later step is seen from that end."""
        chances = self._chances()
        if step > self._default_step:
            step = max(self._known.cautions.latest_step(step) + 1, self._default_step)
        model = self._outlook_model(step)
        return Origin(chances, model, chances.rates.traces(self._known.history, model.names), step)

    def _chances_fitted_on(self, step: int) -> list[str]:
        """A caution if the chances were fitted on the events of `step`."""
        saved = self.without_events.dataset
        if step >= saved.test[0, 3]:
            return []
        return [
            f"The chances were fitted on the events before {saved.timeline.label(saved.test[0, 3])}, "
            "which include this window's. They may look better than a real forecast would."
        ]

    def _prospect(self, within: int | str | None, time: Time | None, wanted: Wanted) -> Prospect:
        data, (steps, cautions) = self.dataset, self._window(within)
        start = self._default_step if time is None else data.timeline.step(time)
        data.timeline.label(start + steps - 1)  # Refuses a window that ends after the calendar does.
        if self._known.cautions.latest_step(start) < 0:
            raise too_early()
        origin, named = (
            self._origin(start),
            [own for own in (wanted.subject, wanted.object) if own is not None],
        )
        cautions += self._known.cautions.about(np.array(named, dtype=np.int64), start)
        cautions += self._known.cautions.about_last_step(start)
        known = self._known
        if steps > 2 * (longest := int(origin.chances.edges[-1])):
            cautions.append(
                f"The longest window that could be validated is {data.timeline.duration(longest)}. "
                "These chances are extrapolated from that, and are probably too high."
            )
        cautions += self._chances_fitted_on(start)
        return Prospect(
            origin,
            data,
            known.occurrences,
            known.track_records,
            start,
            steps,
            (*self._standing, *self._data_cautions, *cautions),
        )

    def _warned(self, outlook: Outlook) -> Outlook:
        """The cautions about the data are left to the outlook, whose every form has them."""
        for caution in outlook.cautions:
            if caution not in self._data_cautions:
                warnings.warn(caution, DataWarning, stacklevel=3)
        return outlook
