"""What a forecaster and the shared training loop hand each other."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch

from tkgrl.arrays import Floats, Ints
from tkgrl.envs.beliefs import Beliefs
from tkgrl.graph.history import History
from tkgrl.graph.surroundings import Surroundings
from tkgrl.tasks import Task

Scorer = Callable[[History, Ints], Floats]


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

    facts: the training facts [F, 4] in time order, without inverses.
    history: a view of those facts alone.
    rng: seeded, for one-off fitting. Each epoch is handed its own generator.
    validate: ranks the validation queries by any function that scores like `Forecaster.score`.
    beliefs: those of the critic about each training query, if there is one and it is to pay.
    task: for `one-shot`, `facts` are those of the sparse relations and `history` has the background.
    surroundings: for `interpolation` alone, the training facts of all dates.
    """

    facts: Ints
    history: History
    rng: np.random.Generator
    validate: Callable[[Scorer], Validation]
    beliefs: Beliefs | None = None
    task: Task = "entity"
    surroundings: Surroundings | None = None


@dataclass(frozen=True)
class Update:
    """One batch's loss, if it has one, with its size and any figures to chart."""

    loss: torch.Tensor | None
    queries: int
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Optimisation:
    """Adam's settings for one phase.

    `linear` rises over the `warmup` share of the phase and then falls to zero. With `average` above zero,
    validation and the saved run use a moving average of the weights over about that many epochs.
    `muon` lists the matrices among `parameters` that take Muon's steps instead, with decoupled decay.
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
    """A stage of training. `run_epoch(epoch, rng)` yields `batches` updates, with `epoch` counted from 0.

    For an exact resume, whatever must outlive an epoch has to be a parameter or buffer of the forecaster, or
    be made by `prepare`. That is one-off work that needs the earlier phases done; it is redone on resuming.
    An `optional` phase is undone unless it validates better than the one before it.
    A phase that only sets buffers by validation names them in `chooses`. A refit copies those, and skips it.
    """

    name: str
    epochs: int
    batches: int
    run_epoch: Callable[[int, np.random.Generator], Iterator[Update]]
    optimisation: Optimisation | None = None
    prepare: Callable[[], None] | None = None
    optional: bool = False
    chooses: tuple[str, ...] = ()
