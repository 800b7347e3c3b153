"""Adding an algorithm's own settings to an agent's, so that a run has one flat config."""

import copy
import dataclasses
from collections.abc import Collection
from functools import cache
from typing import Any, TypeVar, cast

from tkgrl._utils.settings import field_types
from tkgrl.algorithms.base import Algorithm, algorithm_class
from tkgrl.interfaces.config import Config
from tkgrl.registry import ALGORITHMS

_Config = TypeVar("_Config", bound=Config)


def settings_classes(algorithm: type[Algorithm] | None) -> tuple[type, ...]:
    """The dataclasses of the settings that `algorithm` may read. For None, those of all built-in ones."""
    if algorithm is not None and algorithm.settings_class is not None:
        return (algorithm.settings_class,)
    built_in = (algorithm_class(name, {}).settings_class for name in ALGORITHMS)
    return tuple(filter(None, built_in))


def setting_names(classes: Collection[type]) -> set[str]:
    return {name for settings_class in classes for name in field_types(settings_class)}


def built_in_readers(name: str) -> list[str]:
    """The built-in algorithms whose own settings include `name`."""
    return [
        algorithm
        for algorithm in ALGORITHMS
        if name in setting_names(settings_classes(algorithm_class(algorithm, {})))
    ]


def with_settings(config_class: type[_Config], *classes: type) -> type[_Config]:
    """A subclass of `config_class` that also has the fields of `classes`. The first with a name keeps it."""
    return _subclass(cast(Any, config_class), classes)


@cache  # So that equal configs are of one class, and compare as equal.
def _subclass(config_class: Any, classes: tuple[type, ...]) -> Any:
    added: dict[str, tuple[str, Any, Any]] = {}
    for settings_class in classes:
        kinds = field_types(settings_class)
        for field in dataclasses.fields(settings_class):
            if field.name not in field_types(config_class):
                added.setdefault(field.name, (field.name, kinds[field.name], copy.copy(field)))

    def reduce(config: Config) -> tuple[Any, ...]:
        """Pickle cannot find this class by its name, so a copy is made as a stored run's config is."""
        return config_class.from_saved, (dataclasses.asdict(config),)

    namespace = {"__module__": __name__, "__reduce__": reduce}
    return dataclasses.make_dataclass(
        config_class.__name__,
        added.values(),
        bases=(config_class,),
        namespace=namespace,
        frozen=True,
        kw_only=True,
    )


@cache
def stored_settings(*kinds: tuple[str, Any]) -> type:
    """What stands for the `settings_class` of an outside algorithm, in a run that is opened without it."""
    return dataclasses.make_dataclass("StoredSettings", kinds)
