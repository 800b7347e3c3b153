"""What `predict` and `explain` share: one query or a watchlist, newer events, and the ways to print."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tkgrl.cli.command import Parser, print_json
from tkgrl.cli.options import add_json, add_run, add_table, table_options
from tkgrl.errors import UserError
from tkgrl.evidence.forecast import Forecast
from tkgrl.evidence.spreadsheet import write_csv
from tkgrl.progress import say_notes

if TYPE_CHECKING:
    from tkgrl.runs.predictor import Predictor


def add_forecasting(parser: Parser, top: int) -> None:
    add_run(parser)
    parser.add_argument("--subject", metavar="NAME", help="who acts; leave it out to forecast that")
    parser.add_argument("--relation", metavar="NAME", help="the kind of event")
    parser.add_argument("--object", metavar="NAME", help="towards whom; leave it out to forecast that")
    parser.add_argument("--time", help="a date or the data's own number (default: after the last fact)")
    parser.add_argument("--queries", metavar="FILE", help="a watchlist: a table with one query a row")
    newer = "tables of newer events, which are used without training"
    parser.add_argument("--events", nargs="+", action="extend", metavar="FILE", help=newer)
    parser.add_argument("--top", type=int, default=top, metavar="K", help=f"answers to show (default: {top})")
    parser.add_argument("--format", choices=("table", "json", "csv"), help="default: table")
    add_json(parser)
    add_table(parser, "reading --events and --queries", leave_out=("time_unit", "split"))


def output_format(options: dict[str, Any]) -> str:
    if options["json"] and options["format"] not in (None, "json"):
        raise UserError(f"Give --json or --format {options['format']}, not both.")
    return "json" if options["json"] else options["format"] or "table"


def with_newer(predictor: "Predictor", options: dict[str, Any]) -> "Predictor":
    """`predictor`, knowing any `--events` too."""
    reading = table_options(options)
    if reading and not (options["events"] or options["queries"]):
        flag = next(iter(reading)).replace("_", "-")
        raise UserError(f"--{flag} is for reading --events or --queries. Add one, or leave it out.")
    if options["events"]:
        predictor = predictor.with_events(options["events"], **reading)
        say_notes(predictor.dataset.notes)
    return predictor


def forecasts(predictor: "Predictor", options: dict[str, Any]) -> Iterator[Forecast]:
    """What the flags ask for. It is explained if they include `paths`."""
    predictor, reading = with_newer(predictor, options), table_options(options)
    keys: list[str] = ["relation", "time", "top", "paths", "support"]
    asked = {key: options[key] for key in keys if options.get(key) is not None}
    if options["queries"] is None:
        answer = predictor.explain if "paths" in asked else predictor.predict
        return iter([answer(subject=options["subject"], object=options["object"], **asked)])
    if options["subject"] is not None or options["object"] is not None:
        raise UserError("Give --queries or one query's --subject or --object, not both.")
    return predictor.watch(options["queries"], **asked, **reading)


def print_forecasts(found: Iterable[Forecast], form: str, with_paths: bool) -> None:
    if form == "csv":
        return write_csv(found, sys.stdout, with_paths)
    for number, forecast in enumerate(found):
        if form == "json":
            print_json(forecast.to_dict())
        else:
            print("\n" * bool(number) + str(forecast))
