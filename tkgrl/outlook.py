"""List the likeliest events of a coming window, each with its chance of happening at all, or give totals."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path
from tkgrl._utils.progress import say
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
    parser.add_argument(
        "--html", metavar="FILE", help="also write a brief, with a backtest, that works offline"
    )
    saved = "score an outlook that --json saved against the events that followed"
    parser.add_argument("--check", metavar="SAVED.json", help=saved)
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
    from tkgrl.reports.outlook_text import check_text, write_check_csv

    saved = read_outlook(options["check"]) if options["check"] else None
    with opened(options) as predictor:
        if of_totals:
            return _print_totals(predictor, question | of_totals, form, page)
        if saved is None:
            return _print_outlook(predictor, question, form, page)

        check = predictor.check_outlook(saved)
        if form == "csv":
            print_as_utf8()
            return write_check_csv(check, sys.stdout)
        return print_json(check) if form == "json" else print(check_text(check))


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


def _print_totals(predictor: "Predictor", question: dict[str, Any], form: str, page: Path | None) -> None:
    from tkgrl.reports.page import totals_page
    from tkgrl.reports.totals_text import SHOWN, totals_text, write_totals_csv

    # A person is shown a few groups, and is told of any others that stand out.
    top = question.pop("top", None)
    totals = predictor.totals(**question, top=None if form in ("table", "html") else top)
    if page or form == "html":
        html = totals_page(totals, f"Forecast from {predictor.dataset.label}, with tkgrl.")
    if page:
        save_text(html, page)
    if form == "table":
        return print(totals_text(totals, top or SHOWN))
    print_as_utf8()
    say_cautions(totals.cautions)
    if form == "csv":
        return write_totals_csv(totals, sys.stdout)
    return print_json(totals.to_dict()) if form == "json" else print(html)


def _print_outlook(predictor: "Predictor", question: dict[str, Any], form: str, page: Path | None) -> None:
    from tkgrl.reports import outlook_text
    from tkgrl.reports.page import brief_page

    if form != "table":
        print_as_utf8()
        say_cautions(predictor.dataset.cautions)
    if page or form == "html":
        whole = predictor.brief(**question, progress=True)
        html = brief_page(whole, predictor.origin)
        if whole.backtest:
            say(f"In the backtest: {' '.join(whole.backtest['verdict'])}")
        if page:
            save_text(html, page)
        if form == "html":
            return print(html)
    outlook = predictor.outlook(**question, progress=True)
    if form == "csv":
        return outlook_text.write_outlook_csv(outlook, sys.stdout)
    return print_json(outlook.to_dict()) if form == "json" else print(outlook)


if __name__ == "__main__":
    raise SystemExit(main(None))
