"""The outside code that a user names to open a run. What the run itself names is never imported."""

from collections.abc import Callable, Iterable
from typing import Any

from tkgrl._utils.errors import UserError, quoted, spelled
from tkgrl._utils.plugins import code_name, imported, listed_code
from tkgrl.interfaces.config import Config
from tkgrl.interfaces.forecaster import Forecaster
from tkgrl.models.function import forecaster_from
from tkgrl.registry import FORECASTERS, forecaster_class
from tkgrl.runs.folder import RunFolder

Plugin = str | Callable[..., Any]
Plugins = Plugin | Iterable[Plugin] | None


def saved_class(folder: RunFolder, plugins: Plugins) -> type[Forecaster]:
    """The class of the run in `folder`: a registered one, or one of `plugins`, even if it was renamed."""
    agent = folder.manifest().agent
    if agent in FORECASTERS:
        return forecaster_class(agent)
    given = listed_code("plugin", plugins)
    if matches := _matches(agent, given):
        code = _code(matches[0])
        return forecaster_class(code) if isinstance(code, type) else forecaster_from(code)
    classes = [code for code in map(_code, given) if isinstance(code, type) and issubclass(code, Forecaster)]
    if len(classes) == 1:
        return classes[0]
    if len(given) == 1:
        return forecaster_class(given[0])  # Which says what is wrong with it.
    raise UserError(
        f"{folder.path} was trained with {quoted(agent)}, which is not part of tkgrl. If you trust that "
        "code, name it with --plugin (to resume, --agent; in Python, plugin=)."
    )


def saved_code(folder: RunFolder, config: Config, plugins: Plugins) -> dict[str, list[Any]]:
    """From among `plugins`, all that the run needs to forecast, by setting. Each is known by its name."""
    left = listed_code("plugin", plugins)
    code, missing = dict[str, list[Any]](), list[str]()
    for setting, names in config.code_for_forecasts().items():
        for name in names:
            if not (matches := _matches(name, left)):
                missing.append(f"the {setting.removesuffix('s')} {quoted(name)}")
                continue
            code.setdefault(setting, []).append(_code(matches[0]))
            if not isinstance(matches[0], str):  # Two objects of one name may differ, so each serves once.
                left.remove(matches[0])
    if missing:
        raise UserError(
            f"{folder.path} forecasts with {' and '.join(missing)}, from outside tkgrl. If you trust that "
            f"code, name it with {spelled('--plugin', 'plugin=')}."
        )
    return code


def _code(plugin: Plugin) -> Any:
    return imported("plug-in", FORECASTERS.get(plugin, plugin)) if isinstance(plugin, str) else plugin


def _matches(name: str, plugins: list[Plugin]) -> list[Plugin]:
    """Those called `name`, and then any that are called so in another module, as a script's code is."""
    called = [(each, {each if isinstance(each, str) else "", code_name(_code(each))}) for each in plugins]
    moved = [each for each, names in called if _short(name) in map(_short, names)]
    return [each for each, names in called if name in names] + moved


def _short(name: str) -> str:
    return name.rpartition(":")[2]
