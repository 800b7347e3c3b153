"""The recurrency baseline (Gastinger et al., IJCAI 2024). docs/recurrency.md lists its departures."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch

from tkgrl._kernels.model_scores import add_repeats, to_log_shares
from tkgrl._utils.arrays import Floats, Ints, kept_items, unique_rows
from tkgrl._utils.errors import UserError
from tkgrl._utils.settings import setting
from tkgrl._utils.tensors import as_numpy
from tkgrl.data.columns import QUERY_STEP, RELATION, SUBJECT
from tkgrl.data.graph.history import Answers, History
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster, Names, Space
from tkgrl.interfaces.growth import Growth
from tkgrl.interfaces.paths import Hop, Path, Support, jump_path, over_all_dates
from tkgrl.interfaces.spanning import across_steps
from tkgrl.interfaces.training import Context, Phase, Update

_DECAYS = (0, 1e-4, 5e-4, 1e-3, 5e-3, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.5, 0.9, 1.0001)
_STRICT_SHARES = (0, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 0.9999, 0.99999, 1)


@dataclass(frozen=True)
class RecurrencyConfig(Config):
    epochs: int = setting(1, "0 keeps the two values below; more chooses them for each relation", 0, 100_000)
    decay: float = setting(1.0001, "halvings of a fact's weight a step (lambda), where not chosen", 0, 100)
    strict_share: float = setting(0.99999, "weight of repeats (alpha), where not chosen", 0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimiser != "adam":
            raise UserError("Recurrency takes no gradient steps. Leave out the optimiser.")


class Recurrency(Forecaster):
    """Expects the subject's own facts to repeat, and otherwise the relation's usual objects.

    Scores are the logs of the paper's, so that facts of any age stay ordered.
    """

    config_class = RecurrencyConfig
    # With any epochs, it chooses the other two for each relation by itself.
    search_space: ClassVar[Space] = {"epochs": [0, 1], "decay": (0.0001, 2), "strict_share": (0, 1)}
    decays: torch.Tensor  # [2 * relations]
    strict_shares: torch.Tensor

    def __init__(self, config: RecurrencyConfig, names: Names) -> None:
        super().__init__(config, names)
        for name, value in (("decays", config.decay), ("strict_shares", config.strict_share)):
            self.register_buffer(name, torch.full((2 * self.num_relations,), value, dtype=torch.float64))

    def phases(self, context: Context) -> list[Phase]:
        def search(epoch: int, rng: np.random.Generator) -> Iterator[Update]:
            self.strict_shares.fill_(1)
            yield from self._choose(self.decays, _DECAYS, self.config.decay, context)
            yield from self._choose(self.strict_shares, _STRICT_SHARES, self.config.strict_share, context)

        return [
            Phase(
                "search",
                min(self.config.epochs, 1),
                len(_DECAYS) + len(_STRICT_SHARES),
                search,
                chooses=("decays", "strict_shares"),
            )
        ]

    def _choose(
        self, chosen: torch.Tensor, grid: tuple[float, ...], default: float, context: Context
    ) -> Iterator[Update]:
        """Set `chosen` to the first value of `grid` that validates best, for each relation that is asked."""
        best = np.zeros(len(chosen))
        winners = np.full(len(chosen), default)
        for value in grid:
            chosen.fill_(value)
            validation = context.validate(self.score)
            merit = np.bincount(validation.relations, 1 / validation.ranks, minlength=len(chosen))
            winners[merit > best], best = value, np.maximum(merit, best)
            yield Update(None, len(validation.ranks), {"mrr_of_candidate": validation.mrr})
        chosen.copy_(torch.from_numpy(winners))

    @across_steps
    def score(self, history: History, queries: Ints) -> Floats:
        distinct, rows = unique_rows(
            np.column_stack([queries[:, RELATION], history.present(queries[:, QUERY_STEP])])
        )
        scores = self._relaxed(history, *distinct.T)[rows]
        past, log_weights = self._strict(history, queries)
        add_repeats(past.offsets, past.entity, log_weights, scores)
        return scores

    def support(self, history: History, query: Ints, answers: Ints, limit: int) -> list[Support]:
        subject, relation, _ = query.tolist()
        past, log_weights = self._strict(history, query[None])
        relaxed = np.exp(self._relaxed(history, query[1:2], query[2:])[0])
        supports = []
        for answer in answers.tolist():
            repeats = np.flatnonzero(past.entity == answer)
            weights = np.exp(log_weights[repeats])
            paths = [
                Path(weight, (Hop("fact", answer, ((subject, relation, answer, step),)),))
                for weight, step in zip(weights.tolist(), past.step[repeats].tolist(), strict=True)
            ]
            jump = jump_path(history, relation, answer, float(relaxed[answer]))
            supports.append(Support([*over_all_dates(paths), jump], float(weights.sum()) + jump.weight))
        return supports

    def grown(self, growth: Growth) -> Self:
        model = growth.copied(self)
        growth.add_relations(model, "decays", self.config.decay)
        growth.add_relations(model, "strict_shares", self.config.strict_share)
        return model

    def _strict(self, history: History, queries: Ints) -> tuple[Answers, Floats]:
        """The past answers of `queries`, and the log of what each adds to its entity's score."""
        past = history.past_answers(queries[:, SUBJECT], queries[:, RELATION])
        now = queries[:, QUERY_STEP]
        past = Answers(*kept_items(past, past.step < np.repeat(now, np.diff(past.offsets))))
        rates = as_numpy(self.decays)[queries[:, RELATION]] * math.log(2)
        with np.errstate(divide="ignore", invalid="ignore"):
            # The geometric sum of exp(-rate * age) over all earlier steps, whose ages are 0 to now - 1.
            all_steps = np.where(rates > 0, np.expm1(-rates * now) / np.expm1(-rates), now)
            scales = np.log(as_numpy(self.strict_shares)[queries[:, RELATION]] / all_steps)
        scales, rates, now = (np.repeat(column, np.diff(past.offsets)) for column in (scales, rates, now))
        return past, scales - rates * (now - 1 - past.step)

    def _relaxed(self, history: History, relations: Ints, steps: Ints) -> Floats:
        """[rows, entities]: the log of each entity's weighted share of a relation's facts before a step."""
        weights = 1 - as_numpy(self.strict_shares)[relations]
        if not weights.any():
            return np.full((len(relations), self.num_entities), -np.inf)
        counts = history.object_counts_before(relations, steps)
        to_log_shares(counts, weights)
        return counts
