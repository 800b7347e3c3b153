"""Several processes on one study."""

import multiprocessing
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from tkgrl.core.errors import UserError
from tkgrl.tuning.search import tune_settings
from tkgrl.tuning.study import HOW_TO_GO_ON


def work_together(workers: int, options: Mapping[str, Any]) -> None:
    """Call `tune_settings(**options)` in `workers` processes. If one dies, the others take on its trials."""
    spawn = multiprocessing.get_context("spawn")
    processes = [spawn.Process(target=_work, args=(workers, options), daemon=True) for _ in range(workers)]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(HOW_TO_GO_ON)
        raise


def threads_of_worker(workers: int) -> int:
    """An equal share of torch's threads, unless the user has set their number."""
    threads = torch.get_num_threads()
    return threads if os.environ.get("OMP_NUM_THREADS") else max(threads // workers, 1)


def _work(workers: int, options: Mapping[str, Any]) -> None:
    torch.set_num_threads(threads_of_worker(workers))
    # The command calls `tune_settings` itself afterwards, and then reports the same fault once.
    with suppress(UserError, OSError, KeyboardInterrupt):
        tune_settings(**options)
