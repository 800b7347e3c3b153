"""What a user asks: from names and dates to a query in ids, and which of its answers to list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.errors import UserError, as_list, spelled
from tkgrl.data.columns import QUERY_STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Time
from tkgrl.data.vocabulary import SIDES, Vocabulary
from tkgrl.forecasts.evidence import Answer
from tkgrl.forecasts.watchlist import read_names
from tkgrl.interfaces.paths import FACTS_SHOWN
from tkgrl.reports.text import percent

Facts = int | Literal["all"]


class Question(NamedTuple):
    """A query in ids: `(entity, relation, step)`, or `for_relation` a `(subject, object, step)`.

    An `example` of `(entity, answer, step)` takes the place of the relation.
    """

    ids: Ints
    for_relation: bool = False
    example: Ints | None = None

    @property
    def step(self) -> int:
        return int(self.ids[2])

    def candidates(self, data: Dataset) -> tuple[Vocabulary, str | None]:
        """The names of all answers, and for entities the side that they would be on."""
        if self.for_relation:
            return data.relations, None
        return data.entities, "object" if self.ids[1] < data.num_relations else "subject"


def incomplete_event() -> UserError:
    return UserError("To forecast a time, give the subject, the relation and the object.")


def _incomplete_query() -> UserError:
    return UserError(
        "Give a relation, and either a subject or an object: the other side is forecast. "
        "To forecast the relation, give predict a subject and an object alone."
    )


def too_early() -> UserError:
    return UserError(f"No event comes before that time. Give a later {spelled('--time', 'time')}.")


class PartialQuery(NamedTuple):
    """A query in names and dates, of which any part may be missing."""

    subject: str | None
    relation: str | None
    object: str | None
    time: Time | None

    @property
    def for_relation(self) -> bool:
        return self.relation is None and self.subject is not None and self.object is not None

    def check_parts(self, has_support: bool = False) -> None:
        """Refuse parts that make no question on any data."""
        if (self.subject is None) != (self.object is None):
            return
        if has_support:
            raise UserError("With a support, give either a subject or an object: the other side is forecast.")
        if not self.for_relation:
            raise _incomplete_query()

    def ids(self, data: Dataset, pairs: bool) -> Ints:
        """The ids `(entity, relation, step)`. With `pairs`, they may be `(subject, object, step)` instead."""
        subject, relation, object_, time = self
        step = data.forecast_step if time is None else data.timeline.step(time)
        if pairs and self.for_relation:
            return np.array(
                [
                    data.entities.find(str(subject), "subject"),
                    data.entities.find(str(object_), "object"),
                    step,
                ]
            )
        relation = data.only_relation if relation is None else relation
        if (subject is None) == (object_ is None) or relation is None:
            raise _incomplete_query()
        relation_id = data.relations.find(relation)
        if subject is None:  # The inverse relation asks for it.
            relation_id += data.num_relations
        name_and_side = (object_, "object") if subject is None else (subject, "subject")
        return np.array([data.entities.find(str(name_and_side[0]), name_and_side[1]), relation_id, step])

    def with_support(self, data: Dataset, support: Sequence[Any]) -> tuple[Ints, Ints]:
        """The query, whose relation only says which side is asked, and the support's own three ids."""
        if isinstance(support, str) or not isinstance(support, Sequence | np.ndarray) or len(support) != 3:
            raise UserError("The support is one example of the relation: its subject, object and time.")
        self.check_parts(has_support=True)
        pair = list(map(data.entities.find, support[:2], SIDES))
        seen = data.timeline.step(support[2])
        query = self._replace(relation=data.relations[0]).ids(data, pairs=False)
        if self.time is None:
            query[QUERY_STEP] = max(query[QUERY_STEP], seen + 1)
        if seen >= query[QUERY_STEP]:
            raise UserError(
                f"The support, of {data.timeline.label(seen)}, must precede the query. "
                f"Give a later {spelled('--time', 'time')}."
            )
        return query, np.array([*pair, seen])


def facts_listed(facts: Facts) -> int | None:
    """The most for a step, or None for all."""
    if facts == "all":
        return None
    limits.check_count(f"{spelled('--facts', 'facts')}, unless it is 'all',", facts, 1, limits.ROWS)
    return facts


@dataclass(frozen=True)
class Selection:
    """The `top` answers `among` some names, or those `named` wherever they rank."""

    top: int
    paths: int | None = None
    named: tuple[str, ...] = ()
    among: tuple[str, ...] | None = None
    new_only: bool = False
    facts: int | None = FACTS_SHOWN
    within: int | None = None  # If the answers are events of an outlook, the steps of its window.

    @classmethod
    def of(
        cls,
        top: int,
        paths: int | None = None,
        answer: Any = None,
        among: Any = None,
        new_only: bool = False,
        facts: Facts = FACTS_SHOWN,
    ) -> "Selection":
        """From the arguments of `explain`."""
        limits.check_count("top", top, 1, limits.TOP)
        if paths is not None:
            limits.check_count("paths", paths, 1, limits.PATHS)
        named = () if answer is None else tuple(map(str, as_list("answer", answer, int)))
        if named and (among is not None or new_only):
            flag = spelled("--new-only", "new_only") if new_only else spelled("--among", "among")
            raise UserError(f"Give {spelled('--answer', 'answer')} or {flag}, not both.")
        listed = None if among is None else read_names(among)
        return cls(top, paths, named, listed, bool(new_only), facts_listed(facts))

    def ids(self, names: Vocabulary, side: str | None) -> Ints | None:
        """Of the names that it is limited to, if it is. All that are unknown are reported at once."""
        wanted_names = self.named or self.among
        return None if wanted_names is None else np.unique(names.find_all(wanted_names, side))

    def choose(
        self, names: Vocabulary, side: str | None, scores: Floats, known: Ints, before: Floats | None
    ) -> tuple[Ints, list[Answer], list[str]]:
        """The ids, the answers and some notes, from log-probabilities and any from `before` a what-if.

        `known` are the answers that the query has had. An answer that was in the top before is kept.
        """
        ids = self.ids(names, side)
        allowed = np.ones(len(scores), dtype=bool)
        if ids is not None:
            allowed = np.isin(np.arange(len(scores)), ids)
        if self.new_only:
            allowed[known] = False
        listed, orders = np.zeros_like(allowed), []
        for ranking in [scores] if before is None else [scores, before]:
            orders.append(order := np.argsort(-ranking, kind="stable"))
            listed[order[(allowed & (ranking > -np.inf))[order]][: self.top]] = True
        places = np.flatnonzero((allowed if self.named else listed)[orders[0]])
        chosen, narrowed = orders[0][places], ids is not None or self.new_only
        columns: dict[str, list[Any]] = {"probability": np.exp(scores[chosen].astype(float)).tolist()}
        columns["relation" if side is None else "entity"] = [names[id_] for id_ in chosen]
        if narrowed or before is not None:
            columns["rank"] = (places + 1).tolist()
        if before is not None:
            columns["before"] = np.exp(before[chosen].astype(float)).tolist()
            columns["rank_before"] = (np.argsort(orders[1])[chosen] + 1).tolist()
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        answers = [Answer(row.pop("entity", None), **row) for row in rows]
        return chosen, answers, [self._note(names, scores, allowed)] if narrowed else []

    def _note(self, names: Vocabulary, scores: Floats, allowed: np.ndarray) -> str:
        best = int(scores.argmax())
        if self.named:
            return f"The likeliest of all is {names[best]}, at {percent(float(np.exp(scores[best])))}."
        conditions = []
        if self.among is not None:
            conditions.append(f"among the {len(set(self.among)):,} given")
        if self.new_only:
            conditions.append("that would be the first of their kind")
        share = percent(float(np.exp(scores[allowed].astype(float)).sum()))
        return f"Only answers {' '.join(conditions)} are listed. Together they have {share}."
