"""Rank one split with a run's best weights, under a stated protocol."""

from collections.abc import Callable, Sequence
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl.cli.command import Parser, command, print_json, save_text, target
from tkgrl.cli.options import (
    WINDOW_HELP,
    add_breakdowns,
    add_facts,
    add_json,
    add_protocol,
    add_run,
    open_run,
)
from tkgrl.evaluation.report import metrics_table
from tkgrl.registry import TASK_CLASSES


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate", __doc__)
    add_run(parser)
    add_protocol(parser)
    hidden = "what to ask (default: what the run was trained for)"
    parser.add_argument("--task", choices=(*TASK_CLASSES, "outlook"), help=hidden)
    parser.add_argument("--within", metavar="LENGTH", help=f"for the outlook task: {WINDOW_HELP}")
    parser.add_argument(
        "--html", metavar="FILE", help="for the outlook task: also write its reliability plot"
    )
    deleting = "also delete the evidence of sampled forecasts, and measure how far they fall"
    parser.add_argument("--faithfulness", action="store_true", help=deleting)
    relied_on = "also list the relation patterns that the model relies on, for each relation"
    parser.add_argument("--patterns", action="store_true", help=relied_on)
    sampled = "queries for --faithfulness (default: 100), and of each relation for --patterns (default: 20)"
    parser.add_argument("--sample", type=int, metavar="N", help=sampled)
    add_facts(parser, "for --faithfulness: the facts of each step that are its evidence (default: all)")
    add_breakdowns(parser)
    each = "also write the rank and probability of each answer, as .csv or .parquet"
    parser.add_argument("--per-query", metavar="FILE", help=each)
    add_json(parser)
    options = parser.read(arguments)
    from tkgrl._utils.distributed import joined
    from tkgrl.runs.folder import RunFolder

    as_json, sample = options.pop("json"), options.pop("sample")
    page = target(options.pop("html"), ".html", ".htm")
    is_outlook = options["task"] == "outlook"
    if page and not is_outlook:
        raise UserError("--html is for --task outlook. Add that, or leave it out.")
    checks = [name for name in ("faithfulness", "patterns") if options.pop(name)]
    scope = {key: options[key] for key in ("split", "history")} | (
        {} if sample is None else {"sample": sample}
    )
    extras = {
        "faithfulness": {} if (facts := options.pop("facts")) is None else {"facts": facts},
        "patterns": {},
    }
    if facts is not None and "faithfulness" not in checks:
        raise UserError("--facts is for --faithfulness. Add that, or leave it out.")
    with joined() as group:
        run = open_run(options)
        if group.size > 1:
            group.check_same("run", RunFolder(run.path).checksum())
        measures = {
            name: getattr(run, name)(**scope, **extras[name], progress=True)
            for name in checks
            if group.is_main
        }
        result = run.evaluate(**options, progress=group.is_main) | measures
    if not group.is_main:
        return None
    if page:
        from tkgrl.reports.page import backtest_page

        save_text(backtest_page(result), page)
    if as_json:
        return print_json(result)
    from tkgrl.forecasts.faithfulness import faithfulness_text  # These need torch, which --help should not.
    from tkgrl.forecasts.patterns import patterns_text
    from tkgrl.reports.outlook_text import backtest_text

    texts: dict[str, Callable[[Any], str]] = {"faithfulness": faithfulness_text, "patterns": patterns_text}
    table = backtest_text(result) if is_outlook else metrics_table(result, in_parts=True)
    print(table, *(texts[name](measures[name]) for name in measures), sep="\n\n")


if __name__ == "__main__":
    raise SystemExit(main(None))
