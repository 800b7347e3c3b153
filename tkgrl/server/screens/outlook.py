"""The screen of an outlook: its brief and, for an earlier window, what then happened."""

from typing import NamedTuple

import numpy as np

from tkgrl.forecasts.predictor import Predictor
from tkgrl.outlooks.outlook import Brief, Event
from tkgrl.outlooks.totals.results import Total, Totals
from tkgrl.server import questions
from tkgrl.server.checks import check_columns
from tkgrl.server.pages import Content


class Hindsight(NamedTuple):
    """What the data says of a window. It is not `over` if the data ends within it."""

    over: bool
    happened: dict[tuple[str, str, str], str | int]  # When each listed event first did, if it did.
    # By group, the totals of the next window, whose history ends with this one.
    totals: dict[tuple[str, ...], Total]

    def how_many(self, events: list[Event]) -> int:
        return sum((event.subject, event.relation, event.object) in self.happened for event in events)

    def actual(self, total: Total, of_sum: bool) -> float | None:
        """The group's number of events in the window, or its sum."""
        later = self.totals.get(tuple(total.group.values()))
        return None if later is None else (later.main if of_sum else later.events).history[-1]


def outlook_screen(predictor: Predictor, asked: questions.OutlookPage) -> Content:
    check_columns(predictor, asked.by, asked.sum)
    brief = predictor.brief(**asked.given(*questions.Page.model_fields))
    values = {"outlook": brief.likeliest, "brief": brief, "totals": brief.totals}
    return "brief.html", values | {"hindsight": _hindsight(predictor, brief, asked.within)}


def _hindsight(predictor: Predictor, brief: Brief, within: str | None) -> Hindsight | None:
    data, outlook = predictor.dataset, brief.likeliest
    start = data.timeline.step(outlook.time)
    if start >= data.forecast_step:
        return None
    lists = [each.events for each in (outlook, brief.rising, brief.falling, brief.first_time)]
    if changes := outlook.changes:
        lists += [changes.risers, changes.fallers, changes.entries]
    events = [(event.subject, event.relation, event.object) for events in lists for event in events]
    triples = [
        [
            data.entities.find(subject, "subject"),
            data.relations.find(relation),
            data.entities.find(object_, "object"),
        ]
        for subject, relation, object_ in events
    ]
    steps = predictor._known.occurrences.next_step(np.array(triples, dtype=np.int64).reshape(-1, 3), start)
    end = start + outlook.within
    happened = {
        event: data.timeline.label(step)
        for event, step in zip(events, steps.tolist(), strict=True)
        if step < end
    }
    is_over = end <= data.forecast_step
    totals = _next_totals(predictor, brief.totals, within, end) if is_over and brief.totals else {}
    return Hindsight(is_over, happened, totals)


def _next_totals(
    predictor: Predictor, totals: Totals, within: str | None, end: int
) -> dict[tuple[str, ...], Total]:
    later = predictor.totals(within, totals.by or None, totals.amount, predictor.dataset.timeline.label(end))
    if later.history_from[-1] != totals.time:  # As when the last step looks incomplete.
        return {}
    return {tuple(total.group.values()): total for total in (later.overall, *later.totals)}
