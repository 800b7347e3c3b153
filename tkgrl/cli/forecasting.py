"""What `predict` and `explain` share: one query or a watchlist, newer events, and the ways to print."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tkgrl
from tkgrl.answering.forecast import Forecast
from tkgrl.cli.command import Parser, print_as_utf8
from tkgrl.cli.options import add_json, add_run, add_table, open_run, table_options
from tkgrl.cli.saving import save_text
from tkgrl.core.errors import UserError
from tkgrl.core.progress import say, say_notes
from tkgrl.evidence.records import Report
from tkgrl.registry import OUTPUTS, registered

if TYPE_CHECKING:
    from tkgrl.answering.predictor import Predictor
    from tkgrl.fitting.untrained import Untrained
    from tkgrl.runs.run import Run

FOLLOW_UPS = ("answer", "among", "new_only", "suppose", "without")
_FOR_EVENTS = ("blank_actor", "end", "keep")


def add_run_or_table(parser: Parser) -> None:
    add_run(parser, "a folder that train wrote, or an event table, to forecast without training")


def add_newer_events(parser: Parser) -> None:
    newer = "tables of newer events, which are used without training"
    parser.add_argument("--events", nargs="+", action="extend", metavar="FILE", help=newer)
    corrected = "drop the known events that --events lacks, within the period that it covers"
    parser.add_argument("--replace", action="store_true", help=corrected)


def add_forecasting(parser: Parser, top: int) -> None:
    add_run_or_table(parser)
    parser.add_argument("--subject", metavar="NAME", help="who acts; leave it out to forecast that")
    parser.add_argument("--relation", metavar="NAME", help="the kind of event, if the data has several")
    parser.add_argument("--object", metavar="NAME", help="towards whom; leave it out to forecast that")
    parser.add_argument("--time", help="a date or the data's own number (default: after the last fact)")
    parser.add_argument("--queries", metavar="FILE", help="a watchlist: a table with one query a row")
    example = "forecast a relation from this one example of it; --relation is then only a label"
    parser.add_argument("--support", nargs=3, metavar=("SUBJECT", "OBJECT", "TIME"), help=example)
    add_newer_events(parser)
    parser.add_argument("--top", type=int, default=top, metavar="K", help=f"answers to show (default: {top})")
    group = parser.add_argument_group("follow-up questions")
    group.add_argument(
        "--answer", action="append", metavar="NAME", help="show this answer, however low it ranks"
    )
    group.add_argument("--among", metavar="FILE", help="only answers in this list, of one name a row")
    group.add_argument(
        "--new-only", action="store_true", help="only answers that this question has never had"
    )
    group.add_argument("--suppose", metavar="FILE", help="what if these events had happened too")
    group.add_argument("--without", metavar="FILE", help="what if these events had not happened")
    parser.add_argument("--format", choices=tuple(OUTPUTS), help="default: table")
    add_json(parser)
    add_table(parser, "reading a table in place of RUN, or else --events, --queries, --suppose and --without")


def output_format(options: dict[str, Any]) -> str:
    if options["json"] and options["format"] not in (None, "json"):
        raise UserError(f"Give --json or --format {options['format']}, not both.")
    return "json" if options["json"] else options["format"] or "table"


def open_predictor(options: dict[str, Any], backtested: bool = True) -> "Run | Untrained":
    """The run, or the untrained PathSum on a table. The flags for reading are then the table's alone.

    If `backtested`, the user is told how well it ranked the table's latest events.
    """
    path = Path(options["run"]).expanduser()
    if not (path.is_file() or ("*" in path.name and not path.exists())):
        return open_run(options)
    if path.with_name("run.json").is_file() and path.suffix in (".json", ".safetensors"):
        raise UserError(f"{path} is a file of a run. Give its folder, {path.parent}.")
    if options["plugin"]:
        raise UserError("--plugin is for a run folder, and this is a table. Leave it out.")
    reading = {name: options.pop(name) for name in table_options(options)}
    from tkgrl.cli.rehearsal import compiling_ahead

    with compiling_ahead("pathsum"):
        untrained = tkgrl.without_training(path, device=options["device"], **reading)
    say_notes(untrained.dataset.notes)
    if backtested:
        say(untrained.standing)
    return untrained


def with_newer(predictor: "Predictor", options: dict[str, Any]) -> "Predictor":
    """`predictor`, knowing any `--events` too."""
    reading = table_options(options)
    if reading and not any(map(options.get, ("events", "queries", "suppose", "without"))):
        flag = next(iter(reading)).replace("_", "-")
        tables = "--events or --queries. Add one" if "queries" in options else "--events. Add that"
        raise UserError(f"--{flag} is for reading {tables}, or leave it out.")
    for name in ("replace", *_FOR_EVENTS):
        if options.get(name) and not options["events"]:
            raise UserError(f"--{name.replace('_', '-')} is for --events. Add that, or leave it out.")
    if options["events"]:
        predictor = predictor.with_events(options["events"], replace=options.get("replace", False), **reading)
        say_notes(predictor.dataset.notes)
    return predictor


def forecasts(predictor: "Predictor", options: dict[str, Any]) -> Iterator[Forecast]:
    """What the flags ask for. It is explained if they include `paths`."""
    predictor, reading = with_newer(predictor, options), table_options(options)
    keys: list[str] = ["relation", "time", "top", "paths", "support", "answer", "among", "new_only", "facts"]
    reading = {name: value for name, value in reading.items() if name not in _FOR_EVENTS}
    if options["suppose"] or options["without"]:
        predictor = predictor.what_if(options["suppose"], options["without"], **reading)
    asked = {key: options[key] for key in keys if options.get(key) is not None}
    if options["queries"] is None:
        answer = predictor.explain if "paths" in asked else predictor.predict
        return iter([answer(subject=options["subject"], object=options["object"], **asked)])
    if options["support"]:
        raise UserError("Give --support or --queries, not both.")
    if options["subject"] is not None or options["object"] is not None:
        raise UserError("Give --queries or one query's --subject or --object, not both.")
    return predictor.watch(options["queries"], **asked, **reading)


def print_forecasts(found: Iterable[Forecast], form: str, with_paths: bool, origin: str = "") -> None:
    """Write `found` to standard output, in the registered format `form`."""
    if form != "table":
        print_as_utf8()
    registered("format", form, OUTPUTS)(Report(found, with_paths, origin), sys.stdout)


def save_report(report: Report, form: str, path: Path) -> None:
    """Write `report` to `path` in the registered format `form`. A failure leaves any old file whole."""
    registered("format", form, OUTPUTS)(report, text := io.StringIO())
    save_text(text.getvalue(), path)
