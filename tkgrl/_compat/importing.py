"""The import hook that serves `aliases.toml`."""

import functools
import inspect
import sys
import tomllib
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_TABLE = tomllib.loads(Path(__file__).with_name("aliases.toml").read_text(encoding="utf-8"))
MODULES: dict[str, dict[str, str]] = _TABLE["modules"]
MEMBERS: dict[str, dict[str, str]] = _TABLE["members"]
_MOVED_TO = "*"


def released(module: str, name: str) -> Any:
    """What `module.name` was in a release, for a name that the module no longer has itself."""
    aliases = MODULES.get(module, {})
    if name in aliases:
        home, _, attributes = aliases[name].partition(":")
        return functools.reduce(getattr, filter(None, attributes.split(".")), import_module(home))
    if f"{module}.{name}" in MODULES:
        return import_module(f"{module}.{name}")
    if _MOVED_TO in aliases and not name.startswith("__"):
        return getattr(import_module(aliases[_MOVED_TO]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _MovedModule(ModuleType):
    """Stands at a module's former path. What is set on it is set on the module that it became."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__replaced__: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [name for name in dir(self) if not name.startswith("_")]
        return released(self.__name__, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._successor()), *MODULES[self.__name__]} - {_MOVED_TO})

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_own(name):
            super().__setattr__(name, value)
        else:
            if hasattr(self._successor(), name):
                self.__replaced__.setdefault(name, getattr(self._successor(), name))
            setattr(self._successor(), name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        elif name in self.__replaced__:  # This is how mocking libraries undo what they have set.
            setattr(self._successor(), name, self.__replaced__.pop(name))
        else:
            delattr(self._successor(), name)

    def _is_own(self, name: str) -> bool:
        return name.startswith("__") or name in MODULES[self.__name__]

    def _successor(self) -> ModuleType:
        return import_module(MODULES[self.__name__][_MOVED_TO])


def _member_alias(kind: type, new: str) -> Any:
    """A method or property that passes everything on to the member `new`, as a subclass may override it."""
    if inspect.isfunction(method := getattr(kind, new, None)):
        return functools.wraps(method)(lambda self, *given, **named: getattr(self, new)(*given, **named))
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _add_aliases(module: ModuleType) -> None:
    vars(module).setdefault("__getattr__", functools.partial(released, module.__name__))
    for place, renames in MEMBERS.items():
        home, _, name = place.partition(":")
        for old, new in renames.items() if home == module.__name__ else ():
            setattr(getattr(module, name), old, _member_alias(getattr(module, name), new))


class _Finder(MetaPathFinder, Loader):
    """Makes the modules that have moved, and adds aliases to the others as each is loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("tkgrl."):
            return None
        if _MOVED_TO in MODULES.get(name, {}):
            return ModuleSpec(name, self)
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_with_aliases(module: ModuleType) -> None:
                execute(module)
                _add_aliases(module)

            spec.loader.exec_module = execute_with_aliases  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    """Serve the aliases to every later import of a module of tkgrl."""
    sys.meta_path.insert(0, _Finder())
