"""The one interface of every agent and model."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from tkgrl.arrays import Floats, Ints
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.errors import UserError
from tkgrl.graph.history import History
from tkgrl.settings import check_fields, setting
from tkgrl.training import Context, Phase


@dataclass(frozen=True)
class Config:
    """The settings that every forecaster has. Each field of a subclass becomes a flag and a config key."""

    seed: int = setting(0, "seed of every random choice", 0, 2**32 - 1)
    epochs: int = setting(1, "passes over the training facts, in each phase", 0, 100_000)
    validate_every: int = setting(1, "epochs between validations; the last epoch is always validated", 1)
    patience: int = setting(3, "stop a phase after this many validations without a gain; 0 never stops", 0)

    def __post_init__(self) -> None:
        check_fields(self)

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        """Settings that suit the training `facts` better than the defaults. Given ones still win."""
        return {}


@dataclass(frozen=True)
class Names:
    """What a dataset's ids stand for: all that a forecaster is built from, besides its config."""

    entities: Vocabulary
    relations: Vocabulary
    timeline: Timeline


class Forecaster(torch.nn.Module):
    """Gives each entity a probability of answering `(subject, relation, ?, step)`.

    A subclass writes `score`, and `phases` if it learns. All that it learns goes in parameters or buffers.
    """

    config_class: ClassVar[type[Config]] = Config
    # True if `score` already returns log-probabilities. Otherwise a temperature is fitted on validation.
    normalised: ClassVar[bool] = False
    # True if its epochs train on `team().share` of each batch alone, so that `torchrun` can spread them.
    shares_batches: ClassVar[bool] = False

    temperature: torch.Tensor

    def __init__(self, config: Any, names: Names) -> None:
        super().__init__()
        self.config, self.names = config, names
        self.num_entities, self.num_relations = len(names.entities), len(names.relations)
        self.register_buffer("temperature", torch.ones((), dtype=torch.float64))

    @property
    def device(self) -> torch.device:
        return self.temperature.device

    def phases(self, context: Context) -> list[Phase]:
        """Do any one-off fitting, and declare the stages of training. Called again on resuming."""
        return []

    def score(self, history: History, queries: Ints) -> Floats:
        """Scores [Q, entities], higher for likelier answers. Minus infinity is allowed, NaN is not.

        The queries [Q, 3] share one step, and `history` ends before it.
        """
        raise NotImplementedError

    @torch.no_grad()
    def checked_score(self, history: History, queries: Ints) -> Floats:
        """`score` as a NumPy array, refused if it has the wrong shape or holds NaN or infinity."""
        return self._checked(self.score(history, queries), "score", (len(queries), self.num_entities))

    def checked_relation_score(self, history: History, pairs: Ints) -> Floats:
        """The same for `score_relations`."""
        return self.checked_extra("score_relations", history, pairs)

    @torch.no_grad()
    def checked_extra(self, method: str, view: object, queries: Ints, *more: Ints) -> Floats:
        """The same for the `method` of any other task."""
        shape = (len(queries), 2 * self.num_relations if method == "score_relations" else self.num_entities)
        return self._checked(getattr(self, method)(view, queries, *more), method, shape)

    def log_probabilities(self, history: History, queries: Ints) -> Floats:
        """The distribution over entities [Q, entities] for queries that share one step."""
        return self.calibrated(self.checked_score(history, queries))

    def calibrated(self, scores: Floats) -> Floats:
        """Scores of entities as log-probabilities."""
        if self.normalised:
            return scores
        logits = torch.from_numpy(scores).double() / self.temperature.item()
        logits[logits.amax(dim=1) == -np.inf] = 0  # No opinion: every entity ties.
        return logits.log_softmax(dim=1).numpy()

    def reached(self, history: History, queries: Ints) -> Floats:
        """The part of each distribution [Q, entities] that a critic must not replace: that of the walks."""
        return np.exp(self.log_probabilities(history, queries))

    def _checked(self, raw: Any, method: str, shape: tuple[int, int]) -> Floats:
        scores, name = (
            raw.cpu().numpy() if isinstance(raw, torch.Tensor) else np.asarray(raw),
            type(self).__name__,
        )
        if scores.shape != shape:
            raise UserError(f"{name}.{method} must return shape {list(shape)}, not {list(scores.shape)}.")
        if not scores.max() < np.inf:
            raise UserError(
                f"{name} gave a NaN or infinite score. If training diverged, lower the learning rate."
            )
        return np.require(scores, np.float32 if scores.dtype == np.float32 else np.float64, ["C", "W"])
