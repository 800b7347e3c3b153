"""The vector environment as an agent's wrappers and algorithm get it. It holds only the training facts."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from tkgrl._utils.arrays import Ints
from tkgrl._utils.errors import UserError
from tkgrl._utils.plugins import code_name
from tkgrl.data.dataset import Dataset, Named, with_inverses
from tkgrl.envs.faces import TemporalWalkVectorEnv
from tkgrl.envs.walk import Walker

Wrapper = Callable[[VectorEnv], VectorEnv]


def training_environment(
    count: int, names: Named, facts: Ints, walker: Walker, wrappers: Sequence[Wrapper], **keywords: Any
) -> VectorEnv:
    """`count` episodes that walk as `walker` does, and are not reset by themselves.

    Its dataset has the training `facts` alone, so that no wrapper or algorithm can reach any others.
    """
    data = Dataset("training", names.entities, names.relations, names.timeline, facts, facts[:0], facts[:0])
    if "asked" not in keywords:
        keywords["asked"] = with_inverses(facts, data.num_relations)
    envs = TemporalWalkVectorEnv(
        count,
        data,
        autoreset_mode="Disabled",
        history=walker.history,
        features=walker.features,
        **vars(walker.rules),
        **keywords,
    )
    return wrapped_in(wrappers, envs)


def wrapped_in(wrappers: Sequence[Wrapper], envs: VectorEnv) -> VectorEnv:
    """`envs` within `wrappers`, of which the first is innermost."""
    for wrapper in wrappers:
        envs = wrapper(envs)
        if not isinstance(envs, VectorEnv):
            raise UserError(f"The wrapper {code_name(wrapper)} must return a vector environment.")
    return envs


def check_wrappers(wrappers: Sequence[Any]) -> None:
    """Refuse any that cannot be called with a vector environment alone."""
    for wrapper in wrappers:
        if not callable(wrapper) or (isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Env)):
            raise UserError(
                f"{code_name(wrapper)} does not wrap a vector environment. "
                "Give one like those of gymnasium.wrappers.vector."
            )
        try:
            inspect.signature(wrapper).bind("the environment")
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The wrapper {code_name(wrapper)} cannot be made from the environment alone ({error}). "
                "Name a function of yours that takes the environment and returns it wrapped."
            ) from None
