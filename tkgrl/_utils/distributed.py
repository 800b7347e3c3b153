"""Sharing one run among the processes that `torchrun` starts. Without it, the group has one process."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist

from tkgrl._utils.arrays import Ints
from tkgrl._utils.devices import cuda_fault
from tkgrl._utils.errors import UserError

_Value = TypeVar("_Value")
_Piece = TypeVar("_Piece")
_SECONDS_BETWEEN_POSTS, _SECONDS_TO_JOIN = 0.02, 1800
_PIECES_A_ROUND = 32  # For each process, between two exchanges of results.


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one run. Each must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the one process that prints and calls callbacks."""
        return self.rank == 0

    def shard(self, rows: Ints) -> Ints:
        """This process's part of `rows`. It may be empty."""
        return rows[self.rank :: self.size]

    def fair_share(self, batches: Sequence[slice]) -> list[slice]:
        """This process's `batches`. Each goes to the first process that has the fewest rows so far."""
        rows, own = [0] * self.size, []
        for batch in batches:
            taker = rows.index(min(rows))
            rows[taker] += batch.stop - batch.start
            if taker == self.rank:
                own.append(batch)
        return own

    def all_sum(self, counts: np.ndarray) -> np.ndarray:
        """Replace `counts` by their sum over all processes."""
        if self.size > 1:
            dist.all_reduce(torch.from_numpy(counts))
        return counts

    def broadcast_weights(self, module: torch.nn.Module) -> None:
        """Give every process the main one's weights and buffers."""
        for tensor in module.state_dict().values() if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def broadcast(self, value: _Value, source: int = 0) -> _Value:
        """The `value` of the process `source`, in every process."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, source)
        return box[0]

    def gathered(self, value: _Value) -> list[_Value]:
        """Each process's `value`, in every process."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def on_all(self, work: Callable[[], _Value]) -> list[_Value]:
        """What `work` gives in each process. If it refuses in one, all refuse, and none is left waiting."""
        outcome: _Value | UserError | OSError
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
        outcomes = self.gathered(outcome)
        for theirs in outcomes:
            if isinstance(theirs, UserError | OSError):
                raise theirs
        return cast(list[_Value], outcomes)

    def shared_out(self, work: Callable[[_Piece], _Value], pieces: Sequence[_Piece]) -> Iterator[_Value]:
        """`map(work, pieces)` in every process, though each works on only its share of them."""
        if self.size == 1:
            yield from map(work, pieces)
            return

        def own_results(batch: Sequence[_Piece]) -> list[_Value]:
            with apart():
                return list(map(work, batch[self.rank :: self.size]))

        for start in range(0, len(pieces), _PIECES_A_ROUND * self.size):
            batch = pieces[start : start + _PIECES_A_ROUND * self.size]
            results = self.on_all(partial(own_results, batch))
            yield from (results[number % self.size][number // self.size] for number in range(len(batch)))

    def check_same(self, what: str, value: object) -> None:
        """Refuse in every process, unless all have the same `value`. Each machine reads its own files."""
        values = self.gathered(value)
        if others := [rank for rank, theirs in enumerate(values) if theirs != values[0]]:
            raise UserError(
                f"Processes 0 and {others[0]} differ in their {what}. "
                "Give every machine the same command and the same files."
            )

    def mean_gradients(
        self, parameters: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor | None], queries: int
    ) -> Sequence[torch.Tensor | None]:
        """The gradients of the whole batch, from each process's for its own `queries`, in one exchange."""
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


ALONE = ProcessGroup()
_CURRENT = ContextVar("process_group", default=ALONE)


def process_group() -> ProcessGroup:
    """The group that this process has joined, or else a group of one."""
    return _CURRENT.get()


@contextmanager
def apart() -> Iterator[None]:
    """Within the block this process is a group of one, for work that the others do not take part in."""
    token = _CURRENT.set(ALONE)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def processes_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if process_group().size > 1 else 1


def restarts() -> int:
    """How often `torchrun` has started this command again, after losing a worker."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def backend_for(cards: Sequence[str]) -> str:
    """The backend for processes with these CUDA `cards`, "" for none. NCCL needs one for each."""
    return "cpu:gloo,cuda:nccl" if all(cards) and len(set(cards)) == len(cards) else "gloo"


def _take_card() -> str:
    """Choose this process's CUDA card. Returns its unique id, or "" if NCCL could not use one."""
    if not torch.cuda.is_available():
        return ""
    number = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
    with suppress(RuntimeError):  # `choose_device` then tells the user why the CPU is used.
        torch.cuda.set_device(number)
    usable = dist.is_nccl_available() and cuda_fault() is None
    return str(torch.cuda.get_device_properties(number).uuid) if usable else ""


def store_of_this_try(store: "dist.Store", rank: int, size: int) -> "dist.Store":
    """A part of `store` that only the processes of this try use.

    The store outlives a restart, and would hand out the addresses of dead workers. The count of restarts is
    no name for a try, since each launcher has its own. So rank 0 draws a name, and posts it for whoever
    last signed for each rank, until all have answered. A dead worker answers no post.
    """
    own = secrets.token_hex(8)
    if rank:
        store.set(f"signature-{rank}", own)
        part = dist.PrefixStore(store.get(f"name-for-{own}").decode(), store)
        part.set(f"answer-{rank}", "")
        return part
    part, deadline = dist.PrefixStore(own, store), time.monotonic() + _SECONDS_TO_JOIN
    while missing := [other for other in range(1, size) if not part.check([f"answer-{other}"])]:
        if time.monotonic() > deadline:
            raise UserError(
                f"Process {missing[0]} has not joined. Check that every machine runs the command."
            )
        for other in missing:
            store.set(f"name-for-{store.get(f'signature-{other}').decode()}", own)
        time.sleep(_SECONDS_BETWEEN_POSTS)
    return part


@contextmanager
def joined() -> Iterator[ProcessGroup]:
    """Under `torchrun`, share what `fit` and `evaluate` do in this block. Otherwise it changes nothing."""
    if (
        int(os.environ.get("WORLD_SIZE", 1)) == 1
        or "MASTER_ADDR" not in os.environ
        or process_group().size > 1
    ):
        yield process_group()
        return
    if not dist.is_available():
        raise UserError("This build of torch cannot share a run among processes. Start the command alone.")
    store, rank, size = next(dist.rendezvous("env://"))
    store = store_of_this_try(store, rank, size)
    store.set(f"card-{rank}", _take_card())
    cards = [store.get(f"card-{other}").decode() for other in range(size)]
    dist.init_process_group(backend_for(cards), store=store, rank=rank, world_size=size)
    token = _CURRENT.set(ProcessGroup(rank, size))
    try:
        yield process_group()
    finally:
        _CURRENT.reset(token)
        dist.destroy_process_group()
