"""`TiterPolicy` for the CPU, with its backward pass written by hand.

An update is hundreds of small operations, and autograd's work around each is dearer than most of them.
Here it sees one node for the batch, and one for each hop that only hands its gradient to that one.
"""

from typing import Any

import torch

from tkgrl._utils.arrays import Floats, Ints
from tkgrl._utils.tensors import as_numpy
from tkgrl.agents.titer._fused.tape import Tape, parameters_of
from tkgrl.agents.titer.network import TiterNetwork
from tkgrl.envs.walk import Actions, Walks


class FusedPolicy:
    """The policy for some `queries` [Q, 3].

    A forecast, which has no gradient, may give another table of `entities` and the subjects' own
    `embeddings`. The first column of `queries` then only tells which of those are equal.
    """

    _hidden: torch.Tensor  # The MLP's layer in the latest call, and a column of ones.

    def __init__(
        self,
        network: TiterNetwork,
        queries: Ints,
        entities: torch.Tensor | None = None,
        embeddings: torch.Tensor | None = None,
    ) -> None:
        is_recorded = torch.is_grad_enabled() and entities is None
        self._network = network
        self._tape = Tape(network, queries, entities, embeddings, is_recorded)
        self._link = _Batch.apply(self._tape, *parameters_of(network)) if is_recorded else None

    def __call__(self, walks: Walks, actions: Actions) -> torch.Tensor:
        self.follow(walks)
        outputs = self._tape.choose(walks, actions)
        log_policy, self._hidden = (
            map(torch.from_numpy, outputs)
            if self._link is None
            else _Hop.apply(self._link, self._tape, outputs)
        )
        return log_policy

    def follow(self, walks: Walks) -> None:
        """Feed each walk's last action to the LSTM."""
        self._tape.follow(walks)

    def value(self) -> torch.Tensor | None:
        """[W]: the value of each state of the latest call, if the network has a value function."""
        head = self._network.value_head
        return None if head is None else head(self._hidden[:, :-1])[:, 0]


class _Batch(torch.autograd.Function):
    """From the parameters to a link that each hop depends on. So its backward pass comes after theirs."""

    @staticmethod
    def forward(ctx: Any, tape: Tape, *parameters: torch.Tensor) -> torch.Tensor:
        ctx.tape = tape
        ctx.save_for_backward(*parameters)
        return torch.zeros(())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # This raises if a weight has been stepped since the forward pass.
        return None, *ctx.tape.backward()


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, link: torch.Tensor, tape: Tape, outputs: tuple[Floats, Floats]
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.tape = tape
        ctx.number = len(tape.choices) - 1
        ctx.actions = len(outputs[0])
        return tuple(map(torch.from_numpy, outputs))

    @staticmethod
    def backward(
        ctx: Any, d_log_policy: torch.Tensor | None, d_hidden: torch.Tensor | None
    ) -> tuple[Any, ...]:
        ctx.tape.arrived[ctx.number] = (
            as_numpy(torch.zeros(ctx.actions) if d_log_policy is None else d_log_policy),
            None if d_hidden is None else as_numpy(d_hidden),
        )
        return torch.zeros(()), None, None
