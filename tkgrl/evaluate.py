"""Rank one split with a run's best weights, under a stated protocol."""

from collections.abc import Sequence
from typing import get_args

from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_json, add_run, open_run
from tkgrl.evaluation.protocol import Filter, HistoryMode, Task
from tkgrl.evaluation.report import metrics_table


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate", __doc__)
    add_run(parser)
    parser.add_argument("--split", choices=("valid", "test"), default="test", help="default: test")
    removed = "remove the other true answers of the same time (default), none, or those of any time"
    parser.add_argument("--filter", choices=get_args(Filter), default="time-aware", help=removed)
    visible = "show the model all facts before each query (default), or only those before the split"
    parser.add_argument("--history", choices=get_args(HistoryMode), default="single-step", help=visible)
    hidden = "rank the entity of each fact (default), or its relation"
    parser.add_argument("--task", choices=get_args(Task), default="entity", help=hidden)
    add_json(parser)
    options = parser.read(arguments)
    as_json, run = options.pop("json"), open_run(options)
    result = run.evaluate(**options, progress=True)
    if as_json:
        print_json(result)
    else:
        print(metrics_table(result, in_parts=True))


if __name__ == "__main__":
    raise SystemExit(main(None))
