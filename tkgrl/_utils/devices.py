"""Where torch runs: the choice of a device, and its threads in a forked process."""

import os
from functools import cache
from typing import Literal, get_args

import torch

from tkgrl._utils.errors import UserError, choose
from tkgrl._utils.progress import say

Device = Literal["auto", "cpu", "cuda"]


def choose_device(device: Device) -> torch.device:
    """The device that the user named. `auto` is a CUDA card if there is one that works, and else the CPU."""
    choose("device", device, get_args(Device))
    if device == "cpu":
        return torch.device("cpu")
    fault = cuda_fault() if torch.cuda.is_available() else "Torch finds no CUDA device"
    if fault is None:
        return torch.device("cuda")
    if device == "cuda":
        raise UserError(f"{fault}. Use --device cpu, or install a CUDA build of torch that suits the card.")
    if torch.cuda.is_available():
        _note_once(f"note: {fault}, so the CPU is used.")
    return torch.device("cpu")


def cuda_fault() -> str | None:
    """Why torch cannot compute on its current card, if it cannot. It may lack code for that card."""
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        return f"Torch cannot run on the CUDA device ({str(error).partition(chr(10))[0]})"
    return None


_note_once = cache(say)


@cache
def keep_forks_to_one_thread() -> None:
    """From now on, torch uses one thread in any forked child.

    OpenMP's threads do not survive a fork, and a child that waits for them hangs.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
