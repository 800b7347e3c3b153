"""What the data itself says: an entity's history, and what followed an earlier question."""

import math
from dataclasses import dataclass

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl.data.columns import RELATION, STEP, SUBJECT
from tkgrl.data.timeline import Time
from tkgrl.data.vocabulary import SIDES
from tkgrl.forecasts.evidence import Fact, Query
from tkgrl.forecasts.naming import Naming
from tkgrl.forecasts.predictor import Predictor
from tkgrl.forecasts.queries import PartialQuery
from tkgrl.interfaces.paths import stated_facts

PAGE, _COMMONEST, _PERIODS = 50, 8, 60


@dataclass(frozen=True)
class Habit:
    """How many `facts` an entity has with the partner `name`, or on one `side` of the relation `name`."""

    name: str
    side: str | None
    facts: int


@dataclass(frozen=True)
class EntityHistory:
    """One page of an entity's `facts`. `activity` counts all in equal periods from `first` to `last`."""

    entity: str
    total: int
    facts: list[Fact]
    relations: list[Habit]
    partners: list[Habit]
    activity: list[int]
    first: str | int
    last: str | int


def history_of(
    predictor: Predictor,
    entity: str,
    side: str | None = None,
    other: str | None = None,
    relation: str | None = None,
    time: Time | None = None,
    page: int = 1,
) -> EntityHistory:
    """The facts of `entity` before `time`: all, or those with `other` or of `relation`."""
    data = predictor.dataset
    end = data.forecast_step if time is None else min(data.timeline.step(time), data.num_steps)
    entity_id = data.entities.find(entity, side)
    opposite = side and SIDES[side == "subject"]
    edges = predictor._known.history.until(end).all_edges_into(entity_id)
    if other is not None:
        edges = edges[edges[:, SUBJECT] == data.entities.find(other, opposite)]
    if relation is not None:
        edges = edges[edges[:, RELATION] % data.num_relations == data.relations.find(relation)]
    facts = stated_facts(edges, data.num_relations)
    sides = data.entities.sides
    facts = facts[np.lexsort((*facts.T[2::-1], -facts[:, STEP]))]  # The index's order depends on later names.
    return EntityHistory(
        data.entities[entity_id],
        len(facts),
        _named(predictor, facts[(page - 1) * PAGE :][:PAGE]),
        [
            Habit(data.relations[id_ % data.num_relations], SIDES[id_ < data.num_relations], count)
            for id_, count in commonest(edges[:, RELATION])
        ],
        [
            Habit(data.entities[id_], sides[id_] if sides else None, count)
            for id_, count in commonest(edges[:, SUBJECT])
        ],
        activity(facts[:, STEP], end),
        data.timeline.label(0),
        data.timeline.label(max(end - 1, 0)),
    )


def what_followed(predictor: Predictor, query: Query) -> list[Fact] | None:
    """The facts that first answered `query` from its time on. None if the data ends before that time."""
    data, history = predictor.dataset, predictor._known.history
    partial_query = PartialQuery(query.subject, query.relation, query.object, query.time)
    first, second, step = partial_query.ids(data, pairs=True)
    if step >= data.forecast_step:
        return None
    edges, _ = history.edges_into(first)
    if partial_query.for_relation:
        edges = edges[(edges[:, SUBJECT] == second) & (edges[:, RELATION] >= data.num_relations)]
    else:
        edges = edges[edges[:, RELATION] == (second + data.num_relations) % (2 * data.num_relations)]
    later = edges[edges[:, STEP] >= step]
    return _named(
        predictor, stated_facts(later[later[:, STEP] == later[-1:, STEP].sum()], data.num_relations)
    )


def activity(steps: Ints, end: int) -> list[int]:
    """How many of `steps` fall in each of some equal periods, of which the last closes at `end`."""
    length = math.ceil(max(end, 1) / _PERIODS)  # Whole steps, or the bars would rise and fall by rounding.
    back = (end - 1 - steps[steps < end]) // length
    return np.bincount(back, minlength=math.ceil(max(end, 1) / length))[::-1].tolist()


def commonest(ids: Ints) -> list[list[int]]:
    """A few, each with its count."""
    distinct, counts = np.unique(ids, return_counts=True)
    return np.column_stack([distinct, counts])[np.argsort(-counts, kind="stable")[:_COMMONEST]].tolist()


def _named(predictor: Predictor, facts: Ints) -> list[Fact]:
    naming = Naming(predictor._model_at(0).names, predictor._known.history, predictor.dataset.kept)
    return [naming.fact(fact) for fact in map(tuple, facts.tolist())]
