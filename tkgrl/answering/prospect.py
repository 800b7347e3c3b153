"""Putting one window to a forecaster's chances, and naming what comes back."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from tkgrl.answering.outlook import Outlook
from tkgrl.chances.occurrences import Occurrences
from tkgrl.chances.origin import Origin
from tkgrl.chances.rates import at_window
from tkgrl.chances.search import Found, Wanted, likeliest
from tkgrl.core.arrays import Ints
from tkgrl.data.dataset import Dataset
from tkgrl.evidence.naming import Naming
from tkgrl.evidence.outlooks import Event
from tkgrl.evidence.records import Answer
from tkgrl.evidence.support import evidence_of
from tkgrl.evidence.track_records import TrackRecords
from tkgrl.outputs.outlook_text import chance_text

_UNLIKELY = 0.02
_RISING_AMONG = 2_000  # The likeliest events.


@dataclass(frozen=True)
class Prospect:
    """The window of `within` steps from `start`. That is after the `origin` only past the data's end."""

    origin: Origin
    data: Dataset
    known: Occurrences
    records: TrackRecords
    start: int
    within: int
    cautions: tuple[str, ...]

    def likeliest(self, wanted: Wanted, top: int, paths: int | None) -> Outlook:
        found = likeliest(self.origin, self.within, top, wanted)
        cautions = []
        if found.missed and (not len(found.chance) or found.missed > max(found.chance[-1], 1e-3)):
            cautions.append(
                f"The search was cut short, so events of up to {chance_text(found.missed)} may be missing. "
                "Ask for fewer, or name a subject, relation or object."
            )
        if wanted == Wanted() and found.chance.max(initial=0) < _UNLIKELY:
            cautions.append(
                "No event is at all likely. The window may be too short, or most events may be of names that "
                "had never appeared. The backtest tells which."
            )
        return self._named(found, np.arange(len(found.chance)), paths, cautions)

    def rising(self, wanted: Wanted, top: int, paths: int | None) -> Outlook:
        """The events that have happened before, and whose chance is furthest above their base rate."""
        found = likeliest(self.origin, self.within, max(top, _RISING_AMONG), wanted)
        rise = found.chance - self.known.base_rates(found.triples, self.origin.step, self.within)
        rise[self.known.last_step(found.triples, self.origin.step) < 0] = 0
        return self._named(found, np.argsort(-rise, kind="stable")[: min(top, (rise > 0).sum())], paths, [])

    def _named(self, found: Found, rows: Ints, paths: int | None, cautions: list[str]) -> Outlook:
        data, origin, triples = self.data, self.origin, found.triples[rows]
        label, estimates = data.timeline.label, found.estimates.take(rows)
        columns = (
            triples,
            found.chance[rows],
            at_window(estimates.expected, origin.chances.edges, self.within),
            self.known.base_rates(triples, origin.step, self.within),
            self.known.last_step(triples, origin.step),
        )
        events = []
        for (s, r, o), chance, expected, base, last in zip(*(part.tolist() for part in columns), strict=True):
            names = data.entities[s], data.relations[r], data.entities[o]
            event = Event(*names, chance, expected, base, last < 0, None if last < 0 else label(last))
            events.append(event if paths is None else self._explained(event, s, r, o, paths))
        latest = int(origin.traces.history.present(np.array([origin.step]))[0]) - 1
        window = label(self.start), label(self.start + self.within - 1), self.within
        words = data.timeline.duration(self.within), data.timeline.step_name
        return Outlook(*window, *words, label(latest), (*self.cautions, *cautions), events)

    @torch.no_grad()
    def _explained(self, event: Event, subject: int, relation: int, object_: int, paths: int) -> Event:
        """`event` with the paths from its subject, among which `expected` is shared out."""
        model, step = self.origin.model, self.origin.step
        scores, query = np.zeros(model.num_entities), np.array([subject, relation, step])
        scores[object_] = np.log(event.expected) if event.expected else -np.inf
        history = self.origin.traces.history.until(step)
        [evidence] = evidence_of(model, history, query, np.array([object_]), scores, paths)
        record = partial(self.records.of, relation=relation, now=step)
        naming = Naming(model.names, history, self.data.kept, track_record=record)
        answer = naming.explained(Answer(event.object, event.expected), *evidence)
        return replace(event, paths=answer.paths, remainder=answer.remainder)
