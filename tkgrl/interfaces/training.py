"""What a forecaster and the shared training loop hand each other."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import Scores
from tkgrl.data.graph.history import History, Surroundings
from tkgrl.envs.critic import CriticPredictions

Scorer = Callable[[History, Ints], Scores]


@dataclass(frozen=True)
class Validation:
    """The rank of each validation query's answer under the default protocol, beside its relation."""

    relations: Ints
    ranks: Floats

    @property
    def mrr(self) -> float:
        return float(np.mean(1 / self.ranks))


@dataclass(frozen=True)
class Context:
    """All that a forecaster may know while it trains. Test facts are not in reach of any of it.

    Attributes:
        facts: The training facts [F, 4] in time order, without inverses.
        history: A view of those facts alone.
        rng: Seeded, for one-off fitting. Each epoch is handed its own generator.
        validate: Ranks the validation queries by any function that scores like `Forecaster.score`.
        beliefs: The critic's likeliest answers to each training query, if there is one and it is to pay.
        task: For `one-shot`, `facts` are those of the sparse relations and `history` has the background.
        surroundings: For `interpolation` alone, the training facts of all dates.
        outside: Any algorithm, reward, wrappers or optimiser that `fit` was given as an object, by setting.
    """

    facts: Ints
    history: History
    rng: np.random.Generator
    validate: Callable[[Scorer], Validation]
    beliefs: CriticPredictions | None = None
    task: str = "entity"
    surroundings: Surroundings | None = None
    outside: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Update:
    """What one batch of an epoch yields.

    Attributes:
        loss: What to minimise, or None for a batch that takes no step.
        queries: The size of the batch.
        figures: Numbers to chart in TensorBoard, by name.
        steps: The environment steps that were taken for it.
        histograms: Whole numbers to chart, by name, each as its values and their weights.
    """

    loss: torch.Tensor | None
    queries: int
    figures: dict[str, float] = field(default_factory=dict)
    steps: int = 0
    histograms: Mapping[str, tuple[Ints, Floats]] = field(default_factory=dict)


@dataclass(frozen=True)
class Optimisation:
    """How one phase updates its weights: with Adam, unless the setting `optimiser` names another.

    Attributes:
        parameters: The weights that learn.
        learning_rate: The rate, or its peak under a schedule.
        weight_decay: The strength of the decay.
        decoupled_decay: Decay as AdamW does, and not as an L2 penalty.
        max_gradient_norm: The norm at which gradients are clipped.
        schedule: `constant`, or `linear`, which rises and then falls to zero.
        warmup: The share of the phase over which `linear` rises.
        average: If above zero, keep a moving average of the weights over about that many epochs.
        amsgrad: Use AMSGrad.
        muon: The matrices among the parameters that take Muon's steps instead, with decoupled decay.
    """

    parameters: Iterable[torch.nn.Parameter]
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    decoupled_decay: bool = True
    max_gradient_norm: float = 10.0
    schedule: Literal["constant", "linear"] = "constant"
    warmup: float = 0.03
    average: float = 0.0
    amsgrad: bool = False
    muon: Sequence[torch.nn.Parameter] = ()


@dataclass(frozen=True)
class Phase:
    """A stage of training.

    For an exact resume, whatever must outlive an epoch has to be a parameter or buffer of the forecaster,
    be in `state`, or be made by `prepare`.

    Attributes:
        name: Its name in the progress and in TensorBoard.
        epochs: The most epochs that it runs.
        batches: The updates in each.
        run_epoch: Takes the epoch, counted from 0, and a generator, and yields each `Update`.
        optimisation: How the losses are minimised, or None for a phase without gradients.
        prepare: One-off work that needs the earlier phases done. It is redone on resuming.
        optional: Undo the phase unless it validates better than the one before it.
        chooses: The buffers, if all that it does is set them by validation. A refit copies those instead.
        state: A module that only training needs. It is saved with each checkpoint, and not with the weights.
    """

    name: str
    epochs: int
    batches: int
    run_epoch: Callable[[int, np.random.Generator], Iterator[Update]]
    optimisation: Optimisation | None = None
    prepare: Callable[[], None] | None = None
    optional: bool = False
    chooses: tuple[str, ...] = ()
    state: torch.nn.Module | None = None
