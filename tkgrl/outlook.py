"""List the likeliest events of a coming window, each with its chance of happening at all."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl._utils.progress import say
from tkgrl.cli.command import Parser, command, print_as_utf8, print_json, save_text, target
from tkgrl.cli.forecasting import (
    add_newer_events,
    add_run_or_table,
    opened,
    output_format,
    say_cautions,
)
from tkgrl.cli.options import WINDOW_HELP, add_json, add_table
from tkgrl.data.tables.options import FOR_TRAINING
from tkgrl.outlooks.windows import parsed_window

if TYPE_CHECKING:
    from tkgrl.forecasts.predictor import Predictor

_QUESTION = ("within", "time", "subject", "relation", "object", "new_only", "top", "paths")


def _parser() -> Parser:
    parser = Parser("outlook", __doc__)
    add_run_or_table(parser)
    parser.add_argument("--within", metavar="LENGTH", help=WINDOW_HELP)
    parser.add_argument("--time", help="the window's first step (default: after the last fact)")
    for part in ("subject", "relation", "object"):
        parser.add_argument(f"--{part}", metavar="NAME", help=f"only events with this {part}")
    parser.add_argument(
        "--new-only", action="store_true", default=None, help="only events that never happened"
    )
    parser.add_argument("--top", type=int, metavar="K", help="events to show (default: 10)")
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
    if options["check"] and (question or page or form in ("csv", "html")):
        flag = next(iter(question), "html" if page else "format").replace("_", "-")
        raise UserError(
            f"--check takes its question from the file, and prints text or JSON. Leave out --{flag}."
        )
    if options["within"] is not None:
        parsed_window(options["within"])
    for name, most in (("top", limits.TOP), ("paths", limits.PATHS)):
        if options[name] is not None:
            limits.check_count(name, options[name], 1, most)
    from tkgrl.outlooks.checking import read_outlook  # These need torch, which --help should not.
    from tkgrl.reports.outlook_text import check_text

    saved = read_outlook(options["check"]) if options["check"] else None
    with opened(options) as predictor:
        if saved is None:
            return _print_outlook(predictor, question, form, page)

        check = predictor.check_outlook(saved)
        return print_json(check) if form == "json" else print(check_text(check))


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
