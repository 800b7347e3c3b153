"""Forecast events on temporal knowledge graphs, and show why."""

import gymnasium
import lazy_loader

__version__ = "0.1.0"

# Each name of `__init__.pyi` is imported on first use: `describe` and the environments need no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register(
    "tkgrl/TemporalWalk-v0",
    entry_point="tkgrl.envs.faces:TemporalWalkEnv",
    vector_entry_point="tkgrl.envs.faces:TemporalWalkVectorEnv",
)
gymnasium.register(
    "tkgrl/TemporalWalk-v1",
    entry_point="tkgrl.envs.faces:TemporalWalkEnv",
    vector_entry_point="tkgrl.envs.faces:TemporalWalkVectorEnv",
    kwargs={"time_rule": "any", "distinct": True, "offer": "by-relation"},
)
gymnasium.register(
    "tkgrl/ClueSearch-v0",
    entry_point="tkgrl.envs.faces:ClueSearchEnv",
    vector_entry_point="tkgrl.envs.faces:ClueSearchVectorEnv",
)
