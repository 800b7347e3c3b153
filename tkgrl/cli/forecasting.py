"""What `predict` and `explain` share: one query or a watchlist, newer events, and the ways to print."""

import io
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tkgrl
from tkgrl._utils.errors import UserError
from tkgrl._utils.files import checked_path
from tkgrl._utils.progress import say, say_notes
from tkgrl.cli.command import Parser, load_torch, print_as_utf8, save_text
from tkgrl.cli.options import add_json, add_run, add_table, open_run, table_options
from tkgrl.data.dataset import SPLITS
from tkgrl.data.tables.opening import files_named
from tkgrl.data.tables.options import FOR_TRAINING
from tkgrl.evaluation.report import UNTRAINED
from tkgrl.forecasts.forecast import Forecast, Report
from tkgrl.forecasts.queries import PartialQuery, Selection
from tkgrl.registry import OUTPUTS, registered
from tkgrl.reports.text import caution_lines

if TYPE_CHECKING:
    from tkgrl.forecasts.predictor import Predictor
    from tkgrl.forecasts.untrained import Untrained

FOLLOW_UPS = ("answer", "among", "new_only", "suppose", "without")
_FOR_EVENTS = ("blank_actor", "end", "keep", "overlap")
_TABLES = ("events", "queries", "suppose", "without")
_SELECTING = ("top", "paths", "answer", "among", "new_only", "facts")
_OF_A_RUN = ("run.json", "weights.safetensors", "facts.safetensors", "names.json", ".lock")


def add_run_or_table(parser: Parser) -> None:
    add_run(
        parser,
        "a folder that train wrote, or an event table or a dataset's folder, to forecast without training",
    )


def add_newer_events(parser: Parser, about: str = "tables of newer events, used without training") -> None:
    parser.add_argument("--events", nargs="+", action="extend", metavar="FILE", help=about)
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
    add_table(
        parser,
        "reading a table in place of RUN, or else --events, --queries, --suppose and --without",
        FOR_TRAINING,
    )


def output_format(options: dict[str, Any]) -> str:
    if options["json"] and options["format"] not in (None, "json"):
        raise UserError(f"Give --json or --format {options['format']}, not both.")
    return "json" if options["json"] else options["format"] or "table"


def check_source(options: dict[str, Any]) -> bool:
    """Refuse a RUN, or a flag for reading, that cannot work. Returns whether RUN is data, and not a run."""
    is_data = holds_data(checked_path(options["run"], "RUN"))
    for name in ("plugin", "epoch"):
        if is_data and options.get(name) is not None:
            raise UserError(f"--{name} is for a run folder, and this is a table. Leave it out.")
    reading = {} if is_data else table_options(options)
    if reading and not any(map(options.get, _TABLES)):
        flag = next(iter(reading)).replace("_", "-")
        tables = "--events or --queries. Add one" if "queries" in options else "--events. Add that"
        raise UserError(f"--{flag} is for reading {tables}, or leave it out.")
    for name in ["replace"] if is_data else ["replace", *_FOR_EVENTS]:
        if options.get(name) and not options["events"]:
            raise UserError(f"--{name.replace('_', '-')} is for --events. Add that, or leave it out.")
    for files in filter(None, map(options.get, _TABLES)):
        files_named(files)
    return is_data


def holds_data(path: Path) -> bool:
    """Whether RUN is a table or a dataset's folder, and not a run. Refused if it is neither."""
    if path.is_file():
        if path.with_name("run.json").is_file() and path.suffix in (".json", ".safetensors"):
            raise UserError(f"{path} is a file of a run. Give its folder, {path.parent}.")
        return True
    if not path.exists():
        if "*" in str(path):
            return True
        raise UserError(f"There is no file or folder {path}. Give a folder that train wrote, or a table.")
    entries = sorted(path.iterdir())
    if any(entry.name in _OF_A_RUN for entry in entries):
        return False
    if any(entry.stem.casefold() in SPLITS and entry.is_file() for entry in entries):
        return True
    runs = [entry for entry in entries if (entry / "run.json").is_file()]
    remedy = (
        f"Give one of its runs, such as {runs[0]}" if runs else f"Name any tables in it as '{path / '*.csv'}'"
    )
    raise UserError(f"{path} is neither a run nor a dataset: it has no run.json, and no train.txt. {remedy}.")


@contextmanager
def opened(options: dict[str, Any]) -> Iterator["Predictor"]:
    """The run, or the untrained PathSum on a table or a dataset's folder, with any `--events`.

    It has only been read, so a bad name is still refused at once. The flags for reading are a table's alone.
    """
    is_data = check_source(options)
    in_reports: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            first = read_data(options) if is_data else open_run(options)
            predictor = with_newer(first, options)
        in_reports += [*first.dataset.cautions, *predictor.dataset.cautions]
    finally:
        for warning in caught:
            if str(warning.message) not in in_reports:
                warnings.warn(warning.message, stacklevel=1)
    yield predictor


@contextmanager
def among_processes() -> Iterator[bool]:
    """Under `torchrun`, share out any watchlist. Yields whether this is the process that prints."""
    load_torch()
    from tkgrl._utils.distributed import joined

    with joined() as group, ExitStack() as silence:
        if not group.is_main:
            silence.enter_context(redirect_stderr(io.StringIO()))
        yield group.is_main


def read_data(options: dict[str, Any]) -> "Untrained":
    """The untrained PathSum on RUN, which takes the flags for reading out of `options`."""
    reading = {name: options.pop(name) for name in table_options(options)}
    if "overlap" in reading:  # It says how two tables go together, so it holds for the events as well.
        options["overlap"] = reading["overlap"]
    untrained = tkgrl.without_training(Path(options["run"]), device=options["device"], **reading)
    say_notes(untrained.dataset.notes)
    return untrained


def with_newer(predictor: "Predictor", options: dict[str, Any]) -> "Predictor":
    """`predictor`, knowing any `--events` too."""
    if options["events"]:
        replace = options.get("replace", False)
        reading = table_options(options)
        predictor = predictor.with_events(options["events"], replace=replace, **reading)
        say_notes(predictor.dataset.notes)
    return predictor


def check_question(options: dict[str, Any]) -> None:
    """Refuse what the flags alone show to be wrong."""
    Selection.of(**{key: options[key] for key in _SELECTING if options.get(key) is not None})
    subject, relation, object_ = (options[part] for part in ("subject", "relation", "object"))
    if options["queries"] is None:
        PartialQuery(subject, relation, object_, None).check_parts(has_support=bool(options["support"]))
    elif options["support"]:
        raise UserError("Give --support or --queries, not both.")
    elif subject is not None or object_ is not None:
        raise UserError("Give --queries or one query's --subject or --object, not both.")


def forecasts(predictor: "Predictor", options: dict[str, Any]) -> Iterator[Forecast]:
    """What the flags ask for. It is explained if they include `paths`."""
    reading = {name: value for name, value in table_options(options).items() if name not in _FOR_EVENTS}
    if options["suppose"] or options["without"]:
        predictor = predictor.what_if(options["suppose"], options["without"], **reading)
    keys = ("relation", "time", "support", *_SELECTING)
    question = {key: options[key] for key in keys if options.get(key) is not None}
    if options["queries"] is None:
        answer = predictor.explain if "paths" in question else predictor.predict
        return iter([answer(subject=options["subject"], object=options["object"], **question)])
    return predictor.watch(options["queries"], **question, **reading)


def take_part(predictor: "Predictor", options: dict[str, Any]) -> None:
    """Work out this process's share of any watchlist, for the one that prints."""
    for _ in forecasts(predictor, options) if options["queries"] is not None else ():
        pass


def say_cautions(cautions: Iterable[str]) -> None:
    """For a format in which a person may not see them."""
    for line in caution_lines(cautions):
        say(line)


def print_forecasts(
    results: Iterable[Forecast], form: str, with_paths: bool, origin: str = "", cautions: tuple[str, ...] = ()
) -> None:
    """Write `results` to standard output, in the registered format `form`. `cautions` are about the data."""
    if form != "table":
        print_as_utf8()
        results = _saying_if_untrained(results)
        say_cautions(cautions)
    registered("format", form, OUTPUTS)(Report(results, with_paths, origin, cautions), sys.stdout)


def _saying_if_untrained(results: Iterable[Forecast]) -> Iterator[Forecast]:
    for number, forecast in enumerate(results):
        if not number:
            say_cautions(caution for caution in forecast.cautions if caution.startswith(UNTRAINED))
        yield forecast


def save_report(report: Report, form: str, path: Path) -> None:
    """Write `report` to `path` in the registered format `form`. A failure leaves any old file whole."""
    registered("format", form, OUTPUTS)(report, text := io.StringIO())
    save_text(text.getvalue(), path)
