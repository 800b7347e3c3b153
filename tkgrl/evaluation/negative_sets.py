"""Ranking each answer among the rivals that TGB lists for it."""

from functools import cached_property
from typing import Any

import numpy as np

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl.data.tgb import NAMES, TGBSource, asked_sides
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.protocol import task_description
from tkgrl.evaluation.ranks import Ranker


class NegativeSetEvaluator(Evaluator):
    """The sets are read from TGB's files, since a run folder does not hold them."""

    def _new_ranker(self, true: Ints) -> Ranker:
        if self.dataset.name not in NAMES or not task_description(self.protocol.task).has_negative_sets:
            raise UserError(
                "TGB has negative sets only for the entity task on its own datasets. Change --filter."
            )
        if asked_sides(self.dataset.name) not in ("both", self.protocol.sides):
            raise UserError(f"{self.dataset.name} has negative sets only for objects. Add --sides object.")
        ranker = Ranker(self.asked, self.asked, "raw")
        ranker.candidates_of = lambda row: self._rivals(self.asked[row])
        return ranker

    @property
    def _mode(self) -> str:
        return "val" if self.split == "valid" else "test"

    @cached_property
    def _sampler(self) -> tuple[Any, dict[int, int]]:
        """TGB's own, and its time for each step."""
        source = TGBSource(self.dataset.name, by_day=self.dataset.timeline.unit is not None)
        if source.dataset().fingerprint != self.dataset.fingerprint:
            raise UserError(
                f"The files of {self.dataset.name} are not those that this run was trained on. Train again."
            )
        return source.negative_sampler(self._mode), source.stamps()

    def _rivals(self, fact: Ints) -> Ints:
        subject, relation, object_, step = fact[:, None]
        sampler, stamps = self._sampler
        time = np.array([stamps[step[0]]])
        kind = None if self.dataset.name.startswith("tgbl") else relation  # Their edges have no kinds.
        try:
            [rivals] = sampler.query_batch(subject, object_, time, kind, self._mode)
        except ValueError:
            raise UserError(
                f"The negative sets of {self.dataset.name} lack one of its facts. Download both again."
            ) from None
        return np.asarray(rivals, dtype=np.int64)
