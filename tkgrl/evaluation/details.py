"""What a user can ask of an evaluation besides its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tkgrl._utils.distributed import process_group
from tkgrl._utils.errors import UserError
from tkgrl.evaluation.evaluator import Evaluator
from tkgrl.evaluation.metrics import Breakdown, breakdown_metrics, checked_breakdowns
from tkgrl.evaluation.misses import find_misses, misses_summary
from tkgrl.evaluation.per_query import checked_target, write_per_query
from tkgrl.evaluation.ranks import Ranks
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.registry import DEFAULT_TASK


@dataclass(frozen=True)
class Details:
    """Breakdowns `by` some parts, a per-query `file`, and the causes of the `misses`."""

    evaluator: Evaluator
    by: Sequence[Breakdown]
    file: Path | None
    misses: bool

    @classmethod
    def of(cls, evaluator: Evaluator, by: Any, per_query: Any, misses: bool) -> Self:
        """From the arguments of `evaluate`, which are checked before any work is done."""
        if misses and evaluator.protocol.task != DEFAULT_TASK:
            raise UserError(f"--misses is for the {DEFAULT_TASK} task, in which walks look for an answer.")
        if misses and not evaluator.protocol.has_causes_of_misses:
            raise UserError("--misses takes no --history-every or --learn-every. Run them apart.")
        file = None if per_query is None else checked_target(per_query)
        return cls(evaluator, checked_breakdowns(by, evaluator.dataset), file, bool(misses))

    def measure(self, model: Forecaster) -> dict[str, Any]:
        """The metrics of `model`, with these details."""
        if not (self.by or self.file or self.misses):
            return self.evaluator.measure(model)
        metrics, ranks = self.evaluator.measure_in_detail(model)
        return metrics | self.of_ranks(ranks, model)

    def of_ranks(self, ranks: Ranks, searcher: object) -> dict[str, Any]:
        """Write any per-query file, and return what is added to the metrics. `searcher` gave the `ranks`."""
        evaluator, data = self.evaluator, self.evaluator.dataset
        added: dict[str, Any] = {}
        if self.by:
            added["by"] = {name: breakdown_metrics(name, ranks, data) for name in self.by}
        misses = None
        if (self.file or self.misses) and evaluator.protocol.has_causes_of_misses:
            misses = find_misses(searcher, evaluator.history, ranks)
        if self.file is not None and process_group().is_main:
            write_per_query(self.file, ranks, evaluator, misses)
        return added | (misses_summary(misses, ranks, data) if self.misses and misses else {})
