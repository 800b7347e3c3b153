"""Rank one split with a run's best weights, or of a table without training, under a stated protocol."""

from collections.abc import Sequence
from typing import Any, get_args

from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path
from tkgrl.cli.command import Parser, command, print_json, save_text, target
from tkgrl.cli.forecasting import add_run_or_table, holds_data, read_data
from tkgrl.cli.options import (
    WINDOW_HELP,
    add_breakdowns,
    add_facts,
    add_history_every,
    add_json,
    add_protocol,
    add_table,
    open_run,
    table_options,
)
from tkgrl.evaluation.protocol import Sides
from tkgrl.evaluation.report import metrics_table
from tkgrl.registry import DEFAULT_TASK, TASK_CLASSES
from tkgrl.reports.misses_text import misses_text
from tkgrl.reports.rules import patterns_text

_FOR_RANKING = ("split", "filter", "by", "per_query", "misses", "candidates", "sides", "history_every")


def _parser() -> Parser:
    parser = Parser("evaluate", __doc__)
    add_run_or_table(parser)
    add_protocol(parser, "all")
    asked = "which end of each fact is asked for (default: both)"
    parser.add_argument("--sides", choices=get_args(Sides), default="both", help=asked)
    add_history_every(parser)
    online = "let PathSum learn on after every N facts of the split, as update does: a protocol of its own"
    parser.add_argument("--learn-every", type=int, metavar="N", help=online)
    hidden = "what to ask (default: what the run was trained for)"
    parser.add_argument("--task", choices=(*TASK_CLASSES, "outlook"), help=hidden)
    parser.add_argument("--within", metavar="LENGTH", help=f"for the outlook task: {WINDOW_HELP}")
    parser.add_argument(
        "--latest", type=int, metavar="N", help="for the outlook task: only the latest N windows"
    )
    parser.add_argument(
        "--html", metavar="FILE", help="for the outlook task: also write its reliability plot"
    )
    among = "rank only among these: one name a row, or a table with a candidate for a query in each row"
    parser.add_argument("--candidates", metavar="FILE", help=among)
    why = "also say why answers were not ranked first, and what would help"
    parser.add_argument("--misses", action="store_true", help=why)
    deleting = "also delete the evidence of sampled forecasts, and measure how far they fall"
    parser.add_argument("--faithfulness", action="store_true", help=deleting)
    relied_on = "also list the rules that the model relies on, each with its support and precision"
    parser.add_argument("--patterns", action="store_true", help=relied_on)
    parser.add_argument("--rules", metavar="FILE", help="--patterns, and write them as .json or .csv")
    sampled = "queries for --faithfulness (default: 100), and of each relation for --patterns (default: 20)"
    parser.add_argument("--sample", type=int, metavar="N", help=sampled)
    add_facts(parser, "for --faithfulness: the facts of each step that are its evidence (default: all)")
    add_breakdowns(parser)
    each = "also write each query's rank, top answer and cause of a miss, as .csv or .parquet"
    parser.add_argument("--per-query", metavar="FILE", help=each)
    add_json(parser)
    add_table(parser, "reading a table in place of RUN", leave_out=("split", "background"))
    return parser


def _of_run(options: dict[str, Any]) -> dict[str, Any] | None:
    """The result, in the main process."""
    from tkgrl._utils.distributed import joined
    from tkgrl.runs.folder import RunFolder

    for name in _reading(options):
        raise UserError(
            f"--{name.replace('_', '-')} is for a table, and a run has its own facts. Leave it out."
        )
    scope = {key: options[key] for key in ("split", "history", "sample") if options[key] is not None}
    with joined() as group:
        run, measures = open_run(options), dict[str, Any]()
        if group.size > 1:
            group.check_same("run", RunFolder(run.path).checksum())
        if options["faithfulness"] and group.is_main:
            facts: Any = "all" if options["facts"] is None else options["facts"]
            measures["faithfulness"] = run.faithfulness(**scope, facts=facts, progress=True)
        if options["patterns"] and group.is_main:
            measures["patterns"] = run.patterns(**scope, rules=options["rules"], progress=True)
        ranking = {
            key: options[key] for key in (*_FOR_RANKING, "history", "learn_every", "task", "within", "latest")
        }
        result = run.evaluate(**ranking, progress=group.is_main) | measures
    return result if group.is_main else None


def _of_table(options: dict[str, Any]) -> dict[str, Any]:
    is_outlook = options["task"] == "outlook"
    needs_run = {
        "--plugin": options["plugin"],
        "--epoch": options["epoch"] is not None,
        "--learn-every": options["learn_every"] is not None,
        "--faithfulness": options["faithfulness"],
        "--patterns": options["patterns"],
        "--history multi-step": options["history"] == "multi-step",
        f"--task {options['task']}": options["task"] not in (None, DEFAULT_TASK, "outlook"),
    }
    for flag in filter(needs_run.get, needs_run):
        raise UserError(f"{flag} is for a run, and this is a table. Leave it out, or train first.")
    details = (options[key] for key in ("by", "per_query", "misses", "candidates", "history_every"))
    if is_outlook and (any(details) or (options["filter"], options["sides"]) != ("time-aware", "both")):
        raise UserError(
            "The outlook task has no filter, history, sides, candidates, breakdowns, misses or "
            "per-query file."
        )
    if options["within"] is not None and not is_outlook:
        raise UserError("A window is for the outlook task. Add --task outlook.")
    table = read_data({"run": options["run"], "device": options["device"], **_reading(options)})
    if is_outlook:
        return table.backtest_outlook(options["within"], options["split"], True, options["latest"])
    return table.evaluate(**{key: options[key] for key in _FOR_RANKING}, progress=True)


def _reading(options: dict[str, Any]) -> dict[str, Any]:
    """Here `--split` names the split to rank."""
    return {name: value for name, value in table_options(options).items() if name != "split"}


@command
def main(arguments: Sequence[str]) -> None:
    options = _parser().read(arguments)
    options["patterns"] |= options["rules"] is not None
    page, is_outlook = target(options["html"], ".html", ".htm"), options["task"] == "outlook"
    for_outlook = {
        "--html": page,
        "--latest": options["latest"] is not None,
        "--split all": options["split"] == "all",
    }
    for flag in (flag for flag, is_given in for_outlook.items() if is_given and not is_outlook):
        raise UserError(f"{flag} is for --task outlook. Add that, or leave it out.")
    is_usual = (options["sides"], options["history_every"], options["learn_every"]) == ("both", None, None)
    if (options["faithfulness"] or options["patterns"]) and not is_usual:
        raise UserError(
            "--faithfulness and --patterns take no --sides, --history-every or --learn-every. Run them apart."
        )
    if options["facts"] is not None and not options["faithfulness"]:
        raise UserError("--facts is for --faithfulness. Add that, or leave it out.")
    result = _of_table(options) if holds_data(checked_path(options["run"], "RUN")) else _of_run(options)
    if result is None:
        return None
    if page:
        from tkgrl.reports.page import backtest_page

        save_text(backtest_page(result), page)
    if options["json"]:
        return print_json(result)
    from tkgrl.forecasts.faithfulness import faithfulness_text  # These need torch, which --help should not.
    from tkgrl.reports.backtest_text import backtest_text

    texts = [backtest_text(result) if is_outlook else metrics_table(result, in_parts=True)]
    if options["misses"]:
        texts.append(misses_text(result[options["split"]]))
    if options["faithfulness"]:
        texts.append(faithfulness_text(result["faithfulness"]))
    if options["patterns"]:
        texts.append(patterns_text(result["patterns"]))
    return print(*texts, sep="\n\n")


if __name__ == "__main__":
    raise SystemExit(main(None))
