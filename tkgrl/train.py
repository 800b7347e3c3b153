"""Train a forecaster, save its run folder, and print its validation and test metrics."""

import argparse
import textwrap
from collections.abc import Sequence
from typing import Any, cast

import tkgrl
from tkgrl._utils.errors import printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import (
    add_dataset,
    add_device,
    add_json,
    add_plugin,
    add_settings,
    add_table,
    algorithm_among,
    check_not_given,
)
from tkgrl.evaluation.report import metrics_table, verdict_text
from tkgrl.registry import DEFAULT, FORECASTERS, TASK_CLASSES, forecaster_class
from tkgrl.training.config_file import read_config


def _parser(config_class: type | None) -> Parser:
    """Without the agent's `config_class`, only enough to find the agent."""
    add_help = config_class is not None
    parser = Parser("train", __doc__, add_help)
    agents = f"{', '.join(FORECASTERS)}, or your own package.module:Class (default: {DEFAULT})"
    parser.add_argument("--agent", metavar="NAME", help=agents)
    add_dataset(parser)
    parser.add_argument(
        "--task", choices=tuple(TASK_CLASSES), help="what to train and measure for (default: entity)"
    )
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file, or a shipped name such as titer-paper or hip-icews14"
    )
    parser.add_argument("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out, or the latest")
    parser.add_argument(
        "--critic",
        metavar="RUN",
        help="a trained run, or your MODULE:FUNCTION, that teaches the agent if that validates better",
    )
    add_plugin(parser, "a critic")
    kept = "keep the weights of every epoch, for --epoch of the other commands"
    parser.add_argument("--keep-epochs", action="store_true", help=kept)
    again = "after testing, train once more on all facts, for forecasts past the end of the data"
    parser.add_argument("--refit", action="store_true", help=again)
    beside = "set the model beside recurrency and popularity (default: except on published benchmarks)"
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, help=beside)
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading event tables")
    return parser


def _settings_of(options: dict[str, Any], algorithm: str | None) -> tuple[str, type]:
    """The agent that these options will train, and a config class with all of its flags."""
    file = {} if options["config"] is None else read_config(options["config"])
    agent = options["agent"] or file.get("agent")
    algorithm = algorithm or file.get("algorithm")
    if not options["resume"]:
        agent = agent or DEFAULT
        return agent, forecaster_class(agent).config_class.class_of_flags(algorithm)

    from tkgrl._utils.distributed import process_group
    from tkgrl.runs.folder import RunFolder
    from tkgrl.runs.plugins import saved_class
    from tkgrl.training.machines import holder_of_furthest

    group, folder = (
        process_group(),
        RunFolder.latest() if options["out"] is None else RunFolder(options["out"]),
    )
    holder = (holder_of_furthest(folder) if group.size > 1 else None) or 0  # Other machines may lack the run.

    def saved() -> tuple[str, Any] | None:
        return (
            (folder.manifest().agent, saved_class(folder, agent).config_class)
            if group.rank == holder
            else None
        )

    name, config_class = cast(tuple[str, Any], group.on_all(saved)[holder])
    return name, config_class.class_of_flags(algorithm)


@command
def main(arguments: Sequence[str]) -> None:
    from tkgrl._utils.distributed import joined

    first = vars(_parser(None).parse_known_args(arguments)[0])
    with joined() as group:
        agent, config_class = _settings_of(first, algorithm_among(arguments))
        from tkgrl.training.settings import check_takes

        flags = (argument.partition("=")[0] for argument in arguments if argument.startswith("--"))
        check_takes(agent, config_class, (flag[2:].replace("-", "_") for flag in flags))
        parser = _parser(config_class)
        add_settings(parser, f"settings of {agent}", config_class)
        options = parser.read(arguments)
        check_not_given(options, "progress", "callbacks")
        as_json = options.pop("json")
        run = tkgrl.fit(**options)
    if not group.is_main:
        return
    if as_json:
        print_json(run.metrics)
    else:
        print(metrics_table(run.metrics, in_parts=False))
        if "baselines" in run.metrics:
            print(f"\n{verdict_text(run.metrics)}\n")
        print(printable(f"Run: {run.path}"))
        for advice in run.metrics.get("advice", ()):
            print(f"\n{textwrap.fill(printable(advice), 100, break_on_hyphens=False)}")


if __name__ == "__main__":
    raise SystemExit(main(None))
