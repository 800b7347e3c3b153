"""Random streams that depend on the seed and the place in training, and on nothing before it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, *place: int) -> Iterator[np.random.Generator]:
    """A generator for `place`, with torch seeded to match. The caller's torch stream is put back after."""
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=place))
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        torch.manual_seed(int(rng.integers(2**63)))
        yield rng
