"""Search a model's settings on validation, and write the best as a config. Run it again to go on."""

import json
from collections.abc import Sequence

import tkgrl
from tkgrl._utils import limits
from tkgrl._utils.errors import printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import (
    add_dataset,
    add_device,
    add_json,
    add_settings,
    add_table,
    algorithm_among,
    check_not_given,
)
from tkgrl.evaluation.report import protocol_lines
from tkgrl.registry import DEFAULT, DEFAULT_TASK, TASK_CLASSES, forecaster_class


def _parser(config_class: type | None) -> Parser:
    """Without the agent's `config_class`, only enough to find the agent."""
    add_help = config_class is not None
    parser = Parser("tune", __doc__, add_help)
    parser.add_argument("--agent", default=DEFAULT, metavar="NAME", help="as in train")
    add_dataset(parser)
    parser.add_argument("--task", choices=tuple(TASK_CLASSES), default=DEFAULT_TASK, help="as in train")
    parser.add_argument("--out", required=add_help, metavar="DIR", help="the folder of the study")
    parser.add_argument("--trials", type=int, default=20, metavar="N", help="how many in all (default: 20)")
    parser.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default: 1)")
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading event tables")
    return parser


@command
def main(arguments: Sequence[str]) -> None:
    agent = _parser(None).parse_known_args(arguments)[0].agent
    config_class = forecaster_class(agent).config_class.class_of_flags(algorithm_among(arguments))
    parser = _parser(config_class)
    add_settings(parser, f"settings of {agent}, which are held fixed if given", config_class)
    options = parser.read(arguments)
    check_not_given(options, "progress", "space")
    as_json = options.pop("json")
    workers = options.pop("workers")
    options["dataset"] = options["dataset"] or "demo"
    limits.check_count("workers", workers, 1, limits.WORKERS)
    if workers > 1:
        from tkgrl.training.tuning import work_together  # It needs torch.

        work_together(workers, options)
    result = tkgrl.tune_settings(**options)
    if as_json:
        return print_json(result)
    print(f"Best of {result['trials']} trial(s): validation MRR {100 * result['valid']['mrr']:.2f}")
    print(json.dumps(result["settings"]), *protocol_lines(result["protocol"], agent), sep="\n")
    print(printable(f"Train it with: --config {result['config']}"))


if __name__ == "__main__":
    raise SystemExit(main(None))
