"""List the likeliest events of a coming window, each with its chance of happening at all, or give totals."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path
from tkgrl.cli.command import Parser, command, print_as_utf8, print_json, save_text, target
from tkgrl.cli.forecasting import (
    add_newer_events,
    add_run_or_table,
    holds_data,
    opened,
    output_format,
    say_cautions,
)
from tkgrl.cli.options import WINDOW_HELP, add_json, add_table
from tkgrl.data.tables.options import FOR_TRAINING, listed
from tkgrl.outlooks.windows import parsed_window

if TYPE_CHECKING:
    from tkgrl.forecasts.predictor import Predictor

_QUESTION = ("within", "time", "subject", "relation", "object", "new_only", "top", "paths", "each", "since")


def _parser() -> Parser:
    parser = Parser("outlook", __doc__)
    add_run_or_table(parser)
    parser.add_argument("--within", metavar="LENGTH", help=WINDOW_HELP)
    parser.add_argument("--time", help="the window's first step (default: after the last fact)")
    for part in ("subject", "relation", "object"):
        parser.add_argument(
            f"--{part}", action="append", metavar="NAME", help=f"only events with this {part}; once for each"
        )
    parser.add_argument(
        "--new-only", action="store_true", default=None, help="only events that never happened"
    )
    parser.add_argument("--top", type=int, metavar="K", help="events to show (default: 10), or groups")
    parser.add_argument(
        "--each", choices=("subject", "relation", "object"), help="a list of --top events for each"
    )
    parser.add_argument("--since", metavar="TIME", help="what has changed from the outlook as it stood then")
    group = parser.add_argument_group("totals, in place of single events")
    group.add_argument(
        "--by", metavar="COLUMN,...", help="subject, relation, object, the table's own columns, or all"
    )
    group.add_argument("--sum", metavar="COLUMN", help="also forecast the sum of this amount")
    parser.add_argument("--paths", type=int, metavar="K", help="paths to show for each event of an agent")
    parser.add_argument("--html", metavar="FILE", help="also write a brief: one page that works offline")
    saved = "score an outlook that --json saved against the events that followed; several give a scorecard"
    parser.add_argument("--check", nargs="+", action="extend", metavar="SAVED.json", help=saved)
    add_newer_events(parser)
    parser.add_argument("--format", choices=("table", "json", "csv", "html"), help="default: table")
    add_json(parser)
    add_table(parser, "reading a table in place of RUN, or else --events", FOR_TRAINING)
    return parser


@command
def main(arguments: Sequence[str]) -> None:
    options = _parser().read(arguments)
    form = output_format(options)
    page = target(options["html"], ".html", ".htm")
    question: dict[str, Any] = {key: options[key] for key in _QUESTION if options[key] is not None}
    of_totals = {key: options[key] for key in ("by", "sum") if options[key] is not None}
    if options["check"] and (question or of_totals or page or form == "html"):
        flag = next(iter(question | of_totals), "html" if page else "format").replace("_", "-")
        raise UserError(
            f"--check takes its question from the file, and prints text, JSON or CSV. Leave out --{flag}."
        )
    if options["each"] and not of_totals and (page or form == "html"):
        raise UserError("A brief has one list. Leave out --each, or give --format csv in place of the page.")
    if of_totals:
        _prepare_totals(options, question)
    if options["within"] is not None:
        parsed_window(options["within"])
    for name, most in (("top", limits.TOP), ("paths", limits.PATHS)):
        if options[name] is not None:
            limits.check_count(name, options[name], 1, most)
    from tkgrl.outlooks.checking import read_outlook  # These need torch, which --help should not.

    saved = list(map(read_outlook, options["check"] or ()))
    with opened(options) as predictor:
        if saved:
            return _print_check(predictor, saved, form)
        if page or form == "html":
            _write_brief(predictor, question | of_totals, page, form)
        if form == "html":
            return None
        if of_totals:
            return _print_totals(predictor, question | of_totals, form)
        return _print_outlook(predictor, question, form)


def _prepare_totals(options: dict[str, Any], question: dict[str, Any]) -> None:
    """Refuse what is only for single events, and have the tables read with the columns that are named."""
    from tkgrl.outlooks.totals.grouping import own_columns

    for name in (name for name in question if name not in ("within", "time", "top", "since")):
        raise UserError(
            f"--{name.replace('_', '-')} is for single events. For totals, group --by that instead, or "
            "leave it out."
        )
    own = own_columns(options["by"], options["sum"])
    if own and holds_data(checked_path(options["run"], "RUN")):
        options["keep"] = list(dict.fromkeys([*listed(options.get("keep", [])), *own]))


def _print_check(predictor: "Predictor", saved: list[Any], form: str) -> None:
    from tkgrl.reports.backtest_text import check_text, scorecard_text, write_check_csv

    is_one = len(saved) == 1
    result = predictor.check_outlook(saved[0] if is_one else saved)
    if form == "csv":
        print_as_utf8()
        return write_check_csv([result] if is_one else result["checks"], sys.stdout)
    return print_json(result) if form == "json" else print((check_text if is_one else scorecard_text)(result))


def _write_brief(predictor: "Predictor", question: dict[str, Any], page: Path | None, form: str) -> None:
    from tkgrl.reports.page import brief_page

    html = brief_page(predictor.brief(**question, progress=True), predictor.origin)
    if page:
        save_text(html, page)
    if form == "html":
        print_as_utf8()
        say_cautions(predictor.dataset.cautions)
        print(html)


def _print_totals(predictor: "Predictor", question: dict[str, Any], form: str) -> None:
    from tkgrl.reports.totals_text import SHOWN, totals_text, write_totals_csv

    # A person is shown a few groups, and is told of any others that stand out.
    top = question.pop("top", None)
    totals = predictor.totals(**question, top=None if form == "table" else top)
    if form == "table":
        return print(totals_text(totals, top or SHOWN))
    print_as_utf8()
    say_cautions(totals.cautions)
    return write_totals_csv(totals, sys.stdout) if form == "csv" else print_json(totals.to_dict())


def _print_outlook(predictor: "Predictor", question: dict[str, Any], form: str) -> None:
    from tkgrl.reports.outlook_text import write_outlook_csv

    outlook = predictor.outlook(**question, progress=True)
    if form == "table":
        return print(outlook)
    print_as_utf8()
    say_cautions(predictor.dataset.cautions)
    return write_outlook_csv(outlook, sys.stdout) if form == "csv" else print_json(outlook.to_dict())


if __name__ == "__main__":
    raise SystemExit(main(None))
