"""Ruling out the answers that cannot occur: those of the wrong side, or of the wrong type."""

from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Ints
from tkgrl._utils.tensors import Scores, to_device
from tkgrl.data.columns import OBJECT, QUERY_STEP, RELATION, STEP, SUBJECT
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
from tkgrl.data.graph.index import NEVER
from tkgrl.data.vocabulary import Vocabulary


class AdmissibleAnswers:
    """Of two-sided `entities`, an answer is on the other side than the entity that is given.

    Of typed ones, it has no type, or one that answered the relation in the history, if any type did.
    """

    def __init__(self, entities: Vocabulary) -> None:
        self._is_object = None if entities.sides is None else np.array(entities.sides) == "object"
        self._types = None  # 0 for none.
        if entities.types is not None:
            self._types = np.unique(["", *entities.types], return_inverse=True)[1][1:]
        self._history: History | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_history": None}  # A copy of a model does not take the facts along.

    def narrowed(self, scores: Scores, queries: Ints, history: History | None, normalised: bool) -> Scores:
        """`scores` [Q, entities] for `queries`, less the answers ruled out. Types need their `history`.

        If they are `normalised` log-probabilities, they are so again.
        """
        allowed = np.ones(scores.shape, dtype=bool)
        if self._is_object is not None:
            allowed = self._is_object != self._is_object[queries[:, [SUBJECT]]]
        if self._types is not None and history is not None:
            seen = self._first_steps(history, self._types)[queries[:, RELATION]] < queries[:, [QUERY_STEP]]
            seen[~seen[:, 1:].any(axis=1)] = seen[:, 0] = True
            allowed &= seen[:, self._types]
        table = torch.as_tensor(scores)
        can_occur = to_device(allowed, table.device)
        table = torch.where(can_occur, table, -np.inf)
        no_opinion = table.amax(dim=1, keepdim=True) == -np.inf  # All that can occur tie.
        table.masked_fill_(no_opinion & can_occur, 0)
        return table.log_softmax(dim=1) if normalised else table

    def _first_steps(self, history: History, types: Ints) -> Ints:
        """[relations with inverses, types]: when each type first answered.

        As views of one history grow, only the new facts are read.
        """
        earlier = self._history
        if earlier is None or history.until(earlier.cutoff) != earlier:
            self._firsts = np.full((2 * history.num_relations, types.max() + 1), NEVER, dtype=np.int32)
            earlier = history.until(0)
        facts = with_inverses(history.facts()[len(earlier.facts()) :], history.num_relations)
        np.minimum.at(self._firsts, (facts[:, RELATION], types[facts[:, OBJECT]]), facts[:, STEP])
        self._history = history
        return self._firsts


def admissible_answers(entities: Vocabulary) -> AdmissibleAnswers | None:
    """None if any entity can answer any query."""
    return AdmissibleAnswers(entities) if entities.sides or entities.types else None
