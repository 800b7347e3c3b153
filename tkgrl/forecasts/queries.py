"""From a question in names and dates to ids."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError, spelled
from tkgrl.data.columns import QUERY_STEP
from tkgrl.data.dataset import Dataset
from tkgrl.data.timeline import Time
from tkgrl.data.vocabulary import SIDES, Vocabulary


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
        if relation is None and data.num_relations == 1:
            relation = data.relations[0]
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
