"""Rank the seeds of one model on a TGB dataset as TGB does, and print them as a row of its leaderboard."""

from collections.abc import Sequence

import tkgrl
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_device, add_history_every, add_json, add_plugin


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("leaderboard", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="folders that differ only in their seed")
    add_history_every(parser)
    add_plugin(parser)
    add_device(parser)
    add_json(parser)
    options = parser.read(arguments)
    as_json = options.pop("json")
    entry = tkgrl.leaderboard_entry(**options, progress=True)
    if as_json:
        return print_json(entry)
    from tkgrl.comparison.leaderboard import entry_text  # It needs torch, which --help should not.

    print(entry_text(entry))


if __name__ == "__main__":
    raise SystemExit(main(None))
