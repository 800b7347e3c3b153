"""`tkgrl VERB`, which is the same as `python -m tkgrl.VERB`."""

import sys
from collections.abc import Sequence
from importlib import import_module

import tkgrl
from tkgrl._utils.errors import choose
from tkgrl.cli.command import command

_VERBS = {
    "train": "train a forecaster and save its run folder",
    "update": "copy a run with newer events, and learn from them",
    "evaluate": "rank a split with a run's best weights",
    "predict": "forecast the answers to a query",
    "explain": "forecast, and show the paths to each answer",
    "outlook": "list the likeliest events of a coming window, with their chances",
    "serve": "explore runs in a browser, and answer programs over HTTP",
    "compare": "set runs side by side, with their spread and a baseline",
    "leaderboard": "print runs on a TGB dataset as a row of its leaderboard",
    "tune": "search a model's settings on validation",
    "pretrain": "pretrain PathSum's policy on tables of your own",
    "describe": "show what a dataset holds",
}


@command
def _without_verb(arguments: Sequence[str]) -> None:
    if list(arguments) == ["--version"]:
        print(f"tkgrl {tkgrl.__version__}")
        return
    if arguments and arguments[0] not in ("-h", "--help"):
        choose("command", arguments[0], _VERBS)
    print(f"usage: tkgrl COMMAND [--help] ...\n\n{tkgrl.__doc__}\n")
    print("\n".join(f"  {verb:<13}{about}" for verb, about in _VERBS.items()))


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in _VERBS:
        return import_module(f"tkgrl.{arguments[0]}").main(arguments[1:])
    return _without_verb(arguments)


if __name__ == "__main__":
    raise SystemExit(main())
