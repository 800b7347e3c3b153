"""What `tune` varies for each model.

A list is choices. A pair is a range, on a log scale unless it starts at 0.
"""

from typing import Any

Space = dict[str, tuple[float, float] | list[Any]]

_RATE = {"learning_rate": (3e-4, 2e-2)}
_EVOLVING: Space = {
    **_RATE,
    "width": [64, 128, 200],
    "layers": [1, 2],
    "dropout": (0, 0.5),
    "window": [1, 2, 3, 6],
}

SPACES: dict[str, Space] = {
    "pathsum": {
        **_RATE,
        "partners": [24, 48, 96],
        "width": [32, 64, 128],
        "weight_decay": (0.01, 1),
        "hidden_share": (0, 0.4),
        "review_share": (0, 1),
    },
    "titer": {
        **_RATE,
        "hops": [1, 2, 3],
        "rollouts": [16, 32, 64],
        "wanted_dropout": (0, 0.6),
        "subject_dropout": (0, 0.6),
        "jump": (0.005, 0.3),
    },
    "cluster": {**_RATE, "hops": [1, 2], "beam": [16, 32, 64], "dropout": (0, 0.6), "greedy_share": (0, 1)},
    # With any epochs, it chooses these two for each relation by itself.
    "recurrency": {"epochs": [0, 1], "decay": (1e-4, 2), "strict_share": (0, 1)},
    "regcn": _EVOLVING,
    "cygnet": {**_RATE, "width": [64, 128, 200], "copy_share": (0.1, 0.95)},
    "hip": {
        **_RATE,
        "width": [64, 128, 200],
        "window": [2, 4, 10],
        "repeats": ["recent", "count"],
        "combine": ["product", "sum"],
        "repetition_dropout": (0, 0.7),
    },
    "lgh-hkf": {**_EVOLVING, "global_share": (0.1, 0.9), "frequency": (0.01, 1)},
    "targcn": {
        **_RATE,
        "width": [100, 200, 300],
        "neighbours": [10, 30, 100],
        "time_constant": (0.5, 16),
        "nearness": (0, 3),
        "dropout": (0, 0.5),
    },
    "know-evolve": {
        **_RATE,
        "width": [32, 64, 128],
        "window": [3, 5, 7],
        "longest_gap": [2, 3, 7],
        "weight_decay": (0.01, 1),
        "ranking": ["density", "intensity", "bilinear"],
    },
    "ftag": {**_RATE, "width": [16, 32, 64], "window": [3, 5, 10], "negatives": [16, 32, 64]},
}
