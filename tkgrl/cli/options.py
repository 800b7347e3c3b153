"""Groups of flags that several commands have, or that come from a config's fields."""

import argparse
import dataclasses
import typing
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

import tkgrl
from tkgrl._utils.settings import field_types, name_taken
from tkgrl.cli.command import Parser
from tkgrl.data.graph.history import HistoryMode
from tkgrl.evaluation.metrics import Breakdown
from tkgrl.evaluation.protocol import Filter

if TYPE_CHECKING:
    from tkgrl.runs.run import Run

WINDOW_HELP = "steps, or a length such as 7d, 4w or 3m (default: a quarter of the validation period)"
_TABLE_FLAGS = {
    "columns": (
        "S,R,O,T",
        "subject, any relation, object and time, by header name or position; + joins a time's parts",
    ),
    "time_unit": ("UNIT", "the length of a step: minute, hour, day, week, month or year"),
    "date_format": ("CODES", "strftime codes such as %%d/%%m/%%Y; or %%s, unix-ms, excel or number"),
    "delimiter": ("CHAR", "such as ::, or tab, semicolon, bar, comma or space"),
    "encoding": ("NAME", "such as cp1252 or utf-16 (never guessed; default: utf-8)"),
    "sheet": ("NAME", "the sheet of a workbook, by name or number"),
    "header_row": ("N", "the line that holds the header, or 0 if there is none"),
    "split": ("A,B,C", "shares of the rows (default: 80,10,10), or the dates at which valid and test start"),
    "skip_bad_rows": ("", "leave out the rows that cannot be read, and count them by cause"),
    "two_sided": ("", "subjects and objects are different things, even under one name"),
    "blank_actor": ("NAME", "keep an event with one actor, and give the other this name"),
    "end": ("COLUMN", "rows are spells: a fact at each step from the time to this end"),
    "keep": ("COLUMN,...", "show these cells of a fact's row wherever the fact is cited"),
    "entities": ("FILE", "a table of entities: name, and type, group and any numbers if known"),
    "undirected": ("", "the order of subject and object means nothing, as in contacts"),
    "missing": (
        "TOKEN,...",
        "the texts that count as an empty cell, or none (default: NA, NULL and the like)",
    ),
    "overlap": (
        "HOW",
        "rows that two tables share: merge them, replace the older table's period, or add all",
    ),
    "background": ("FILE", "facts that always hold, for agents to walk: subject, relation and object"),
    "relations": ("A,B", "train, select and measure on these relations only; all facts stay in the history"),
}


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON")


def add_facts(parser: Parser, about: str) -> None:
    def count(text: str) -> int | str:
        return text if text == "all" else int(text)

    parser.add_argument("--facts", type=count, metavar="N|all", help=about)


def add_device(parser: Parser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: auto")


def add_dataset(parser: Parser) -> None:
    data = "a benchmark, a folder, or event tables (default: demo)"
    parser.add_argument("--dataset", nargs="+", action="extend", metavar="NAME_OR_PATH", help=data)


def add_protocol(parser: Parser, *more_splits: str) -> None:
    parser.add_argument(
        "--split", choices=("valid", "test", *more_splits), default="test", help="default: test"
    )
    removed = (
        "remove the other true answers of the same time (default), none, those of any time, or as TGB does"
    )
    parser.add_argument("--filter", choices=typing.get_args(Filter), default="time-aware", help=removed)
    visible = "show the model all facts before each query (default), or only those before the split"
    parser.add_argument(
        "--history", choices=typing.get_args(HistoryMode), default="single-step", help=visible
    )


def add_history_every(parser: Parser) -> None:
    about = "bring the history up to date only after every N facts of the split; TGB's examples use 200"
    parser.add_argument("--history-every", type=int, metavar="N", help=about)


def add_breakdowns(parser: Parser) -> None:
    parts = typing.get_args(Breakdown)
    parser.add_argument("--by", nargs="+", action="extend", choices=parts, default=[], help="add breakdowns")


def add_run(parser: Parser, about: str = "a folder that train wrote") -> None:
    """Add the flags that `open_run` reads."""
    parser.add_argument("run", metavar="RUN", help=about)
    add_plugin(parser)
    earlier = "take the weights after this epoch, from a run that was trained with --keep-epochs"
    parser.add_argument("--epoch", type=int, metavar="N", help=earlier)
    add_device(parser)


def add_plugin(parser: Parser, whose: str = "a run") -> None:
    about = (
        f"code of yours that {whose} forecasts with: its class, features, offer or wrappers; once for each"
    )
    parser.add_argument("--plugin", action="append", metavar="MODULE:NAME", help=about)


def open_run(options: dict[str, Any]) -> "Run":
    return tkgrl.load_run(
        options.pop("run"), options.pop("plugin"), options.pop("device"), options.pop("epoch", None)
    )


def add_table(parser: Parser, title: str, leave_out: Collection[str] = ()) -> None:
    """A flag for each field of `TableOptions`. One that is not given stays out of the options."""
    group = parser.add_argument_group(f"{title} (describe shows what is guessed)")
    for name, (value, about) in _TABLE_FLAGS.items():
        if name not in leave_out:
            flag = f"--{name.replace('_', '-')}"
            kind = int if name == "header_row" else str
            takes: dict[str, Any] = {"metavar": value, "type": kind} if value else {"action": "store_true"}
            group.add_argument(flag, default=argparse.SUPPRESS, help=about, **takes)


def table_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _TABLE_FLAGS if name in options}


def algorithm_among(arguments: Sequence[str]) -> str | None:
    """The value of any --algorithm. It is read first, since an algorithm may bring flags of its own."""
    parser = Parser("train", None, add_help=False)
    parser.add_argument("--algorithm")
    return parser.parse_known_args(arguments)[0].algorithm


def add_settings(parser: Parser, title: str, config_class: type) -> None:
    """A flag for each field of `config_class`. One that is not given stays out of the options."""
    group = parser.add_argument_group(title)
    kinds = field_types(config_class)
    for field in dataclasses.fields(config_class):
        if field.name in _TABLE_FLAGS:
            raise name_taken(field.name)
        kind, details = kinds[field.name], dict[str, Any]()
        if kind is bool:
            details["action"] = argparse.BooleanOptionalAction
        elif typing.get_origin(kind) is Literal:
            details = {"choices": typing.get_args(kind), "type": type(typing.get_args(kind)[0])}
        elif kind in (int, float, str):
            details = {"type": kind, "metavar": {int: "N", float: "X", str: "TEXT"}[kind]}
        else:
            continue  # A plug-in's list or table: only a config file can give it.
        default = "" if field.default == "" else f" (default: {field.default})"
        about = f"{field.metadata.get('help', '')}{default}".replace("%", "%%")
        try:
            group.add_argument(
                f"--{field.name.replace('_', '-')}", default=argparse.SUPPRESS, help=about, **details
            )
        except argparse.ArgumentError:
            raise name_taken(field.name) from None


def check_not_given(options: dict[str, Any], *keywords: str) -> None:
    """Refuse the flag of a plug-in's setting that would be taken for one of these `keywords` of tkgrl's."""
    for name in options.keys() & keywords:
        raise name_taken(name)
