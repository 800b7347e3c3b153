"""The one interface of every agent and model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.devices import Device, choose_device, keep_forks_to_one_thread
from tkgrl._utils.errors import UserError
from tkgrl._utils.locks import Lock
from tkgrl._utils.seeding import seeded
from tkgrl._utils.settings import divergence
from tkgrl._utils.tensors import Scores, as_numpy, as_scores, is_off_cpu, take
from tkgrl.data.columns import (
    RELATION,
)
from tkgrl.data.dataset import Dataset, asked_among
from tkgrl.data.graph.history import History
from tkgrl.data.graph.splits import asked_facts
from tkgrl.data.timeline import Timeline
from tkgrl.data.vocabulary import Vocabulary
from tkgrl.interfaces.admissible import admissible_answers
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.training import Context, Phase

# For each setting, a list of choices or a pair for a range. A range is on a log scale unless it starts at 0.
Space = dict[str, tuple[float, float] | list[Any]]


@dataclass(frozen=True)
class Names:
    """What a dataset's ids stand for: all that a forecaster is built from, besides its config.

    Attributes:
        entities: The names of the entities, by id.
        relations: The names of the relations, by id.
        timeline: The map between steps and dates.
    """

    entities: Vocabulary
    relations: Vocabulary
    timeline: Timeline


class Forecaster(torch.nn.Module):
    """Gives each entity a probability of answering `(subject, relation, ?, step)`.

    A subclass writes `score`, and `phases` if it learns. All that it learns goes in parameters or buffers.

    Attributes:
        config: Its settings, an instance of the class attribute `config_class`.
        names: What the ids stand for. `num_entities` and `num_relations` count them.
        normalised: Set it on the class if `score` returns log-probabilities, which need no temperature.
        reads_background: Set it on the class if it reads facts without a time, so that it is given some.
        search_space: Set it on the class to say what `tune_settings` varies.
    """

    config_class: ClassVar[type[Config]] = Config
    # True if `score` already returns log-probabilities. Otherwise temperatures are fitted on validation.
    normalised: ClassVar[bool] = False
    # True if its epochs train only on `process_group().shard` of each batch, as `torchrun` needs.
    shares_batches: ClassVar[bool] = False
    # True if it reads `History.background_edges`. Only then does it take a background or a static graph.
    reads_background: ClassVar[bool] = False
    # The settings that `tune` varies.
    search_space: ClassVar[Space] = {}

    temperature: torch.Tensor
    relation_temperatures: torch.Tensor  # [2 * relations], factors on it. Only if it is not `normalised`.

    def __init__(self, config: Any, names: Names) -> None:
        super().__init__()
        self.config, self.names = config, names
        self.num_entities = len(names.entities)
        self.num_relations = len(names.relations)
        self.register_buffer("temperature", torch.ones((), dtype=torch.float64))
        if not self.normalised:
            ones = torch.ones(2 * self.num_relations, dtype=torch.float64)
            self.register_buffer("relation_temperatures", ones)
        self._answering = Lock()
        self._admissible = admissible_answers(names.entities)
        keep_forks_to_one_thread()

    @classmethod
    def check_config(cls, agent: str, config: Any) -> None:
        """Refuse settings that ask for something that this class, called `agent`, does not have."""

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return self.temperature.device

    def phases(self, context: Context) -> list[Phase]:
        """Do any one-off fitting on the `context`, and declare the stages of training.

        It is called again on resuming.
        """
        return []

    def score(self, history: History, queries: Ints) -> Scores:
        """Scores [Q, entities], higher for likelier answers. Minus infinity is allowed, NaN is not.

        The `queries` [Q, 3] share one step, and `history` ends before it. A tensor may be returned in place
        of an array, and is then ranked on its own device.
        """
        raise NotImplementedError

    def log_probabilities(self, history: History, queries: Ints) -> Floats:
        """The distribution over entities [Q, entities] for `queries` of one step, from `history`."""
        return as_numpy(
            self.calibrated_by_relation(self.checked_score(history, queries), queries[:, RELATION])
        )

    def log_probabilities_on_device(self, history: History, queries: Ints) -> Scores:
        """`log_probabilities`, for a caller that can use them where they were computed."""
        if self.device.type == "cpu":
            return self.log_probabilities(history, queries)
        return self.calibrated_by_relation(self.checked_score(history, queries), queries[:, RELATION])

    def checked_score(self, history: History, queries: Ints) -> Scores:
        """`score`, refused if it has the wrong shape or holds NaN or infinity."""
        return self.checked_extra("score", history, queries)

    def checked_relation_score(self, history: History, pairs: Ints) -> Scores:
        """The same for `score_relations`."""
        return self.checked_extra("score_relations", history, pairs)

    @torch.no_grad()
    def checked_extra(self, method: str, view: object, queries: Ints, *more: Ints) -> Scores:
        """Call the scoring `method` of that name, and refuse scores of the wrong shape, NaN or infinity."""
        of_relations = method == "score_relations"
        shape = (len(queries), 2 * self.num_relations if of_relations else self.num_entities)
        with locked(self):
            asked = queries.copy()  # The model may change its `queries`.
            scores = self._checked(getattr(self, method)(view, queries, *more), method, shape)
            if self._admissible is None or of_relations:
                return scores
            history = view if method == "score" and isinstance(view, History) else None
            normalised = self.normalised and method == "score"
            return as_scores(self._admissible.narrowed(scores, asked, history, normalised))

    def calibrated_by_relation(self, scores: Scores, relations: Ints) -> Scores:
        """`calibrated`, with the factor on the temperature that each query's relation has."""
        if self.normalised:
            return scores
        logits = torch.as_tensor(scores)
        factors = take(self.relation_temperatures, relations).to(logits.device)
        return self.calibrated(as_scores(logits / factors[:, None]))

    def calibrated(self, scores: Scores) -> Scores:
        """Turn what `score` gave into log-probabilities, by the temperature that validation fitted."""
        if self.normalised:
            return scores
        logits = torch.as_tensor(scores).double() / self.temperature.item()
        no_opinion = logits.amax(dim=1, keepdim=True) == -np.inf  # Every entity ties.
        return as_scores(logits.masked_fill_(no_opinion, 0).log_softmax(dim=1))

    def reached(self, history: History, queries: Ints) -> Floats:
        """The probability [Q, entities] that an agent's own walks give. A critic may fill in the rest."""
        return np.exp(self.log_probabilities(history, queries))

    def _checked(self, raw: Any, method: str, shape: tuple[int, int]) -> Scores:
        name = type(self).__name__
        scores: Scores = raw if is_off_cpu(raw) else np.asarray(as_numpy(raw))
        if scores.shape != shape:
            raise UserError(f"{name}.{method} must return shape {list(shape)}, not {list(scores.shape)}.")
        if not scores.max() < np.inf:
            raise divergence(
                f"{name} gave a NaN or infinite score, as after training that diverged.", self.config
            )
        if isinstance(scores, torch.Tensor):
            return scores if scores.dtype == torch.float32 else scores.double()
        return np.require(scores, np.float32 if scores.dtype == np.float32 else np.float64, ["C", "W"])


def locked(model: Any) -> Lock:
    """The lock under which `model` is asked anything. Models keep caches, so one thread may ask at a time."""
    return model._answering


@runtime_checkable
class TakesCode(Protocol):
    """The extra interface of a forecaster that calls functions of the user's."""

    def take_code(self, code: Mapping[str, list[Any]], training_facts: Ints) -> None:
        """Keep the `code`, by setting. It may be shown the `training_facts`, as it is in training."""


def build_model(
    kind: type[Forecaster],
    config: Config,
    dataset: Dataset,
    device: Device,
    code: Mapping[str, list[Any]] | None = None,
    is_refit: bool = False,
) -> Forecaster:
    """A model with its first weights, which depend on the seed and not on the device, and its `code`."""
    place = choose_device(device)
    with seeded(config.seed, 0):
        model = kind(config, Names(dataset.entities, dataset.relations, dataset.timeline)).to(place)
    if code and isinstance(model, TakesCode):
        model.take_code(
            code, asked_among(dataset, dataset.facts) if is_refit else asked_facts(dataset, "train")
        )
    return model
