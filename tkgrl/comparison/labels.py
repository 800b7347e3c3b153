"""What a run's row is called: its config's name, and the few settings that tell it from other rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl.agents.base_config import CriticConfig, critic_use
from tkgrl.agents.reranked import Reranked
from tkgrl.interfaces.config import UserChoices
from tkgrl.registry import ALGORITHMS
from tkgrl.runs.folder import RunFolder
from tkgrl.runs.run import Run
from tkgrl.training.config_file import read_shipped, shipped_configs

_MOST_SETTINGS = 4
_OWN = "tkgrl's settings"


def settings_of(run: Run) -> dict[str, Any]:
    """All that makes a run another model, and not another seed of one."""
    settings: dict[str, Any] = asdict(run.config) | {"critic": RunFolder(run.path).manifest().critic}
    if isinstance(run.config, CriticConfig):
        settings["critic_use"] = critic_use(run.config) if settings["critic"] else "none"
    return {key: value for key, value in settings.items() if key not in ("seed", "feature_count")}


def _departures(run: Run, base: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of `run` that are not those which the config `base` gives under the same algorithm."""
    kind = type(run.model.agent if isinstance(run.model, Reranked) else run.model).config_class
    settings = settings_of(run)
    base = {key: value for key, value in base.items() if key in settings}
    expected = asdict(kind.from_choices(UserChoices(base), {})) | {"critic": None}
    if isinstance(run.config, CriticConfig):
        if run.config.algorithm in ALGORITHMS:
            with suppress(UserError):  # The base may not suit that algorithm.
                under_it = kind.from_choices(UserChoices(base | {"algorithm": run.config.algorithm}), {})
                expected |= asdict(under_it) | {"algorithm": expected["algorithm"]}
        expected["critic_use"] = "none"
    flags = kind.class_of_flags(None)  # It has the defaults of the settings of other algorithms.
    return {
        key: value
        for key, value in settings.items()
        if value != expected.get(key, getattr(flags, key, None))
        and key not in ("validate_every", "wrap_forecasts")
    }


def _paper_of(run: Run) -> tuple[str, dict[str, Any]] | None:
    """The paper's config that `run` follows, and how it departs from it, if that is less than from ours."""
    agent = (manifest := RunFolder(run.path).manifest()).agent
    config_name = manifest.config_name
    papers = {
        name: _departures(run, read_shipped(name))
        for name in shipped_configs()
        if name.startswith(f"{agent}-paper")
    }
    if config_name in papers:
        return config_name, papers[config_name]
    nearest = min(papers, key=lambda name: len(papers[name]), default=None)
    return (
        (nearest, papers[nearest]) if nearest and len(papers[nearest]) < len(_departures(run, {})) else None
    )


def _worded(name: str, settings: Mapping[str, Any]) -> str:
    first = sorted(settings, key=lambda key: key not in ("algorithm", "reward", "critic", "critic_use"))
    words = [f"{key}={settings[key]}" for key in first[:_MOST_SETTINGS]]
    if len(first) > _MOST_SETTINGS:
        words.append(f"{len(first) - _MOST_SETTINGS} more")
    return f"{name} ({', '.join(words)})" if words else name


def model_names(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """For each of `runs`, which all differ in their settings: a short name, and the label that tables show.

    Where a model has a paper's config, the label says so if the run has tkgrl's settings instead.
    """
    papers = [_paper_of(run) for run in runs]
    names = list[tuple[str, str]]()
    for run, paper in zip(runs, papers, strict=True):
        manifest = RunFolder(run.path).manifest()
        rivals = [
            other for other, its in zip(runs, papers, strict=True) if other.agent == run.agent and not its
        ]
        if paper:
            name = _worded(run.agent.replace(manifest.agent, paper[0], 1), paper[1])
        elif len(rivals) > 1 and _has_own_config(run, rivals):
            name = f"{run.agent} ({manifest.config_name})"
        else:
            name = _worded(run.agent, _telling(run, rivals))
        if alike := sum(earlier.partition(" #")[0] == name for earlier, _ in names):
            name += f" #{alike + 1}"
        has_paper = not paper and f"{manifest.agent}-paper" in shipped_configs()
        names.append((name, f"{name}, {_OWN}" if has_paper else name))
    return names


def _has_own_config(run: Run, rivals: Sequence[Run]) -> bool:
    """Whether it alone was trained from a config file of that name, which is not one of tkgrl's."""
    names = [RunFolder(other.path).manifest().config_name for other in (run, *rivals)]
    return names[0] not in (None, *shipped_configs()) and names.count(names[0]) == 2


def _telling(run: Run, rivals: Sequence[Run]) -> dict[str, Any]:
    """The settings in which `run` differs from a rival, but for those that only follow from an algorithm."""
    settings = settings_of(run)
    others = [settings_of(rival) for rival in rivals]
    differing = {
        key: value for key, value in settings.items() if any(other.get(key) != value for other in others)
    }
    if "algorithm" not in differing:
        return differing
    chosen = {"algorithm", *_departures(run, {})}
    return {key: value for key, value in differing.items() if key in chosen}
