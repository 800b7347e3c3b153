"""The questions of one split, with all that the environments which ask them can share."""

import os
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from tkgrl._utils.arrays import Ints, distinct_queries, run_starts
from tkgrl._utils.errors import choose
from tkgrl._utils.locks import Lock
from tkgrl.data.columns import ENDS, OBJECT, RELATION, STEP, queries_of
from tkgrl.data.dataset import SPLITS, Dataset, check_dated, with_inverses
from tkgrl.data.graph.index import NEVER
from tkgrl.data.graph.splits import asked_facts, split_history
from tkgrl.data.loading import DatasetSource, load_dataset
from tkgrl.envs.tools.wording import SEPARATOR, Wording

_IN_USE: WeakValueDictionary[tuple[object, ...], "Questions"] = WeakValueDictionary()
_BUILDING = Lock()


class Questions:
    """Each fact of `split` is asked for its object, and then each for its subject.

    Attributes:
        asked: [Q, 4], with inverses. A question's index is its row.
        first_steps: For `entity` and `relation`, the step of each one's first fact.
    """

    def __init__(self, data: Dataset, split: str, anonymous: bool) -> None:
        choose("split", split, SPLITS)
        check_dated(data, "The tool environment")
        self.data, self.split, self.wording = data, split, Wording(data, anonymous)
        self.history = split_history(data, split)
        self.asked = with_inverses(asked_facts(data, split), data.num_relations)
        self._facts = facts = self.history.all_facts()
        self._edges: dict[int, Ints] = {}
        self.first_steps = {
            "entity": np.full(data.num_entities, NEVER),
            "relation": np.full(data.num_relations, NEVER),
        }
        np.minimum.at(self.first_steps["entity"], facts[:, ENDS], facts[:, [STEP]])
        np.minimum.at(self.first_steps["relation"], facts[:, RELATION], facts[:, STEP])

    @classmethod
    def shared(cls, source: DatasetSource, split: str, anonymous: bool) -> Self:
        """A trainer makes an environment for each rollout, so those that are alive at once share one."""
        if not isinstance(source, str | os.PathLike | Dataset):
            return cls(load_dataset(source), split, anonymous)
        with _BUILDING:
            if (questions := _IN_USE.get(key := (source, split, anonymous))) is None:
                questions = _IN_USE[key] = cls(load_dataset(source), split, anonymous)
        assert isinstance(questions, cls)
        return questions

    def true_answers(self, index: int) -> Ints:
        """The answer of that question, and any others that are true at its time."""
        queries, order, in_order = self._by_query
        return self.asked[
            order[slice(*np.searchsorted(in_order, [queries[index], queries[index] + 1]))], OBJECT
        ]

    def edges_of(self, relation: int) -> Ints:
        """[n, 4]: the distinct facts of a relation or an inverse, of all times and in their order."""
        if relation not in self._edges:
            backwards, stated = divmod(relation, self.data.num_relations)
            facts = self._facts[self._facts[:, RELATION] == stated]
            facts = facts[run_starts(*facts.T)]
            self._edges[relation] = (
                with_inverses(facts, self.data.num_relations)[len(facts) :] if backwards else facts
            )
        return self._edges[relation]

    def prompt(self, index: int, calls: int) -> str:
        given, relation, _, step = self.asked[index].tolist()
        backwards, stated = divmod(relation, self.data.num_relations)
        wording = self.wording
        ends = ["?", wording.entities[given]] if backwards else [wording.entities[given], "?"]
        event = SEPARATOR.join([wording.date(step), ends[0], wording.relations[stated], ends[1]])
        return (
            f"Facts are written as: {SEPARATOR.join(('date', 'subject', 'relation', 'object'))}\n"
            f"This event will happen: {event}\n"
            f"Who will its {'subject' if backwards else 'object'} be? Look up earlier facts, in at most "
            f"{calls} calls. Then call answer with the likeliest names, best first, and the facts behind "
            "them."
        )

    @cached_property
    def _by_query(self) -> tuple[Ints, Ints, Ints]:
        """The query of each question, the questions in the order of those, and their queries then."""
        queries = distinct_queries(queries_of(self.asked))[1]
        order = np.argsort(queries, kind="stable")
        return queries, order, queries[order]
