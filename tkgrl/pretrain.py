"""Pretrain PathSum's policy on tables and synthetic worlds, and write weights for train --start."""

from collections.abc import Sequence

import tkgrl
from tkgrl._utils.errors import printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_device, add_json, add_settings, add_table
from tkgrl.data.tables.options import FOR_TRAINING


@command
def main(arguments: Sequence[str]) -> None:
    from tkgrl.training.pretraining import PretrainingConfig

    parser = Parser("pretrain", __doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="a dataset, or a folder of tables")
    parser.add_argument("--out", required=True, metavar="FILE", help="the .safetensors file to write")
    judges = "tables that are not learnt from, and whose validation chooses the weights"
    parser.add_argument("--hold-out", nargs="+", action="extend", default=[], metavar="TABLE", help=judges)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading every table", FOR_TRAINING)
    add_settings(parser, "settings", PretrainingConfig)
    options = parser.read(arguments)
    as_json = options.pop("json")
    about = tkgrl.pretrain_weights(**options)
    if as_json:
        return print_json(about)
    print(f"Kept the weights of update {about['best']['updates']:,}.")
    print(printable(f"Train from them with: --start {options['out']}"))


if __name__ == "__main__":
    raise SystemExit(main(None))
