"""Ruling out the answers that cannot occur: those of the wrong side, or of the wrong type."""

from typing import Any

import numpy as np
import torch

from tkgrl._utils.arrays import Bools, Ints
from tkgrl._utils.tensors import Scores, to_device
from tkgrl.data.columns import OBJECT, RELATION
from tkgrl.data.dataset import with_inverses
from tkgrl.data.graph.history import History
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

    def narrowed(
        self, scores: Scores, subjects: Ints, relations: Ints, history: History | None, normalised: bool
    ) -> Scores:
        """`scores` [Q, entities] for the `subjects` entities and `relations`, less the answers ruled out.

        If they are `normalised` log-probabilities, they are so again.
        """
        allowed = np.ones(scores.shape, dtype=bool)
        if self._is_object is not None:
            allowed = self._is_object != self._is_object[subjects, None]
        if self._types is not None and history is not None:
            seen = self._seen_types(history, self._types)[relations]
            seen[~seen[:, 1:].any(axis=1)] = seen[:, 0] = True
            allowed &= seen[:, self._types]
        table = torch.as_tensor(scores)
        can_occur = to_device(allowed, table.device)
        table = torch.where(can_occur, table, -np.inf)
        no_opinion = table.amax(dim=1, keepdim=True) == -np.inf  # All that can occur tie.
        table.masked_fill_(no_opinion & can_occur, 0)
        return table.log_softmax(dim=1) if normalised else table

    def _seen_types(self, history: History, types: Ints) -> Bools:
        """[relations with inverses, types]. As views of one history grow, only the new facts are read."""
        earlier = self._history
        if earlier is None or history.until(earlier.cutoff) != earlier:
            self._seen = np.zeros((2 * history.num_relations, types.max() + 1), dtype=bool)
            earlier = history.until(0)
        facts = with_inverses(history.facts()[len(earlier.facts()) :], history.num_relations)
        self._seen[facts[:, RELATION], types[facts[:, OBJECT]]], self._history = True, history
        return self._seen


def admissible_answers(entities: Vocabulary) -> AdmissibleAnswers | None:
    """None if any entity can answer any query."""
    return AdmissibleAnswers(entities) if entities.sides or entities.types else None
