"""Search a model's settings on validation, and write the best as a config. Run it again to go on."""

import json
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tkgrl
from tkgrl import limits
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_dataset, add_device, add_json, add_settings, add_table
from tkgrl.errors import printable
from tkgrl.evaluation.report import protocol_lines
from tkgrl.registry import DEFAULT, forecaster_class
from tkgrl.tasks import TASKS


def _parser(add_help: bool) -> Parser:
    parser = Parser("tune", __doc__, add_help)
    parser.add_argument("--agent", "--model", default=DEFAULT, metavar="NAME", help="as in train")
    add_dataset(parser)
    parser.add_argument("--task", choices=TASKS, default="entity", help="as in train")
    parser.add_argument("--out", required=add_help, metavar="DIR", help="the folder of the study")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="how many in all (default: 20)")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default: 1)")
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading event tables")
    return parser


def _work(options: dict[str, Any], threads: int | None = None) -> dict[str, Any]:
    import torch

    torch.set_num_threads(threads or torch.get_num_threads())
    return tkgrl.tune_settings(**options)


@command
def main(arguments: Sequence[str]) -> None:
    agent, parser = _parser(add_help=False).parse_known_args(arguments)[0].agent, _parser(add_help=True)
    add_settings(
        parser, f"settings of {agent}, which are held fixed if given", forecaster_class(agent).config_class
    )
    options = parser.read(arguments)
    as_json, workers, options["dataset"] = (
        options.pop("json"),
        options.pop("workers"),
        options["dataset"] or "demo",
    )
    limits.check_count("workers", workers, 1, limits.WORKERS)
    if workers > 1:
        threads = max((os.cpu_count() or 1) // workers, 1)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_work, [options] * workers, [threads] * workers))
    result = _work(options)
    if as_json:
        return print_json(result)
    print(f"Best of {result['trials']} trial(s): validation MRR {100 * result['valid']['mrr']:.2f}")
    print(json.dumps(result["settings"]), *protocol_lines(result["protocol"], agent), sep="\n")
    print(printable(f"Train it with: --config {result['config']}"))


if __name__ == "__main__":
    raise SystemExit(main(None))
