"""Groups of flags that several commands have, or that come from a config's fields."""

import argparse
import dataclasses
import typing
from typing import TYPE_CHECKING, Any, Literal

import tkgrl
from tkgrl.cli.command import Parser
from tkgrl.settings import field_types

if TYPE_CHECKING:
    from tkgrl.runs.run import Run


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print only JSON")


def add_device(parser: Parser) -> None:
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: auto")


def add_run(parser: Parser) -> None:
    """The flags that `open_run` takes away again."""
    parser.add_argument("run", metavar="RUN", help="a folder that train wrote")
    parser.add_argument("--plugin", metavar="MODULE:CLASS", help="the class of a run that is not tkgrl's own")
    add_device(parser)


def open_run(options: dict[str, Any]) -> "Run":
    return tkgrl.load_run(options.pop("run"), options.pop("plugin"), options.pop("device"))


def add_query(parser: Parser, top: int) -> None:
    parser.add_argument("--subject", metavar="NAME", help="who acts; leave it out to forecast that")
    parser.add_argument("--relation", metavar="NAME", help="the kind of event")
    parser.add_argument("--object", metavar="NAME", help="towards whom; leave it out to forecast that")
    parser.add_argument("--time", help="a date or the data's own number (default: after the last fact)")
    parser.add_argument("--top", type=int, default=top, metavar="K", help=f"answers to show (default: {top})")


def add_settings(parser: Parser, title: str, config_class: type) -> None:
    """A flag for each field of `config_class`. One that is not given stays out of the options."""
    group, kinds = parser.add_argument_group(title), field_types(config_class)
    for field in dataclasses.fields(config_class):
        kind, details = kinds[field.name], dict[str, Any]()
        if kind is bool:
            details["action"] = argparse.BooleanOptionalAction
        elif typing.get_origin(kind) is Literal:
            details = {"choices": typing.get_args(kind), "type": type(typing.get_args(kind)[0])}
        elif kind in (int, float, str):
            details = {"type": kind, "metavar": {int: "N", float: "X", str: "TEXT"}[kind]}
        else:
            continue  # A plug-in's list or table: only a config file can give it.
        about = f"{field.metadata.get('help', '')} (default: {field.default})".replace("%", "%%")
        group.add_argument(
            f"--{field.name.replace('_', '-')}", default=argparse.SUPPRESS, help=about, **details
        )
