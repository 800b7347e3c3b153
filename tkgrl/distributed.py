"""Sharing one run among the processes that `torchrun` starts. Alone, a process is a team of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist

from tkgrl.arrays import Ints

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Team:
    """Every member must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes the run folder, and prints."""
        return self.rank == 0

    def share(self, rows: Ints) -> Ints:
        """This member's part of `rows`. It may be empty."""
        return rows[self.rank :: self.size]

    def total(self, counts: Ints) -> Ints:
        """Replace `counts` by their sum over the team."""
        if self.size > 1:
            dist.all_reduce(torch.from_numpy(counts))
        return counts

    def agree(self, module: torch.nn.Module) -> None:
        """Give every member the leader's weights and buffers."""
        for tensor in module.state_dict().values() if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def leaders(self, value: _Value) -> _Value:
        """The leader's `value`."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0)
        return box[0]

    def mean_gradients(
        self, parameters: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor | None], queries: int
    ) -> Sequence[torch.Tensor | None]:
        """The gradients of the whole batch, from each member's for its own `queries`, in one exchange."""
        if self.size == 1:
            return gradients
        parts = [torch.zeros_like(p) if g is None else g for p, g in zip(parameters, gradients, strict=True)]
        present = parts[0].new_tensor([1, *(gradient is not None for gradient in gradients)])
        flat = torch.cat([present, *(part.flatten() for part in parts)]).mul_(queries)
        dist.all_reduce(flat)
        counts, *sums = flat.div_(max(flat[0].item(), 1)).split([len(present), *(p.numel() for p in parts)])
        return [
            total.view(part.shape) if count else None
            for total, part, count in zip(sums, parts, counts[1:].tolist(), strict=True)
        ]


_ALONE = Team()
_CURRENT = ContextVar("team", default=_ALONE)


def team() -> Team:
    return _CURRENT.get()


def restarts() -> int:
    """How often `torchrun` has started this command again, after losing a worker."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


@contextmanager
def joined() -> Iterator[Team]:
    """Under `torchrun`, share what `fit` and `evaluate` do in this block. Otherwise it changes nothing."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ or team().size > 1:
        yield team()
        return
    store, rank, size = next(dist.rendezvous("env://"))
    backend = "gloo"
    if torch.cuda.is_available() and dist.is_nccl_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl"
    # The store outlives a restart, and would hand out the addresses of dead workers.
    dist.init_process_group(
        backend, store=dist.PrefixStore(f"try-{restarts()}", store), rank=rank, world_size=size
    )
    token = _CURRENT.set(Team(rank, size))
    try:
        yield team()
    finally:
        _CURRENT.reset(token)
        dist.destroy_process_group()
