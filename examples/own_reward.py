"""Rewards of your own. From this folder:

tkgrl train --agent titer --algorithm grpo --reward own_reward:short_and_recent
"""

import numpy as np

from tkgrl.extend import Floats, Ints, Walked


def short_and_recent(walked: Walked) -> Floats:
    """A reward of one argument is paid after every hop, and sees the whole path so far."""
    toll = 0.05 * walked.moved if walked.path.shape[1] > 1 else 0.0
    return walked.hit * (1 + 0.2 / np.maximum(walked.gap, 1)) - toll


def fine_for_a_miss(facts: Ints, entity: Ints, gap: Ints, rng: np.random.Generator) -> Floats:
    """A reward of four arguments is paid once, for the `entity` where each walk ended."""
    return np.where(entity == facts[:, 2], 1.0, -0.1)
