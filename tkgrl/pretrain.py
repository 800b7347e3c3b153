"""Pretrain PathSum's policy on tables and synthetic worlds, and write weights for train --start."""

from collections.abc import Sequence
from typing import Any

import tkgrl
from tkgrl._utils.errors import UserError, printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_device, add_json, add_settings, add_table
from tkgrl.data.tables.options import FOR_TRAINING


def _for_outlooks(network: str, options: dict[str, Any]) -> dict[str, Any]:
    from tkgrl.training.outlook_pretraining import pretrained_for_events
    from tkgrl.training.small_networks import write_pretrained
    from tkgrl.training.totals_pretraining import pretrained_for_totals

    taken = {key: options[key] for key in ("tables", "out", "worlds", "updates", "seed") if key in options}
    for name in (
        name for name, value in options.items() if name not in taken and value not in ([], False, "auto")
    ):
        raise UserError(
            f"--{name.replace('_', '-')} is for PathSum's policy. With --network {network}, leave it out."
        )
    return write_pretrained(pretrained_for_totals if network == "totals" else pretrained_for_events, **taken)


@command
def main(arguments: Sequence[str]) -> None:
    from tkgrl.training.pretraining import PretrainingConfig

    parser = Parser("pretrain", __doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="a dataset, or a folder of tables")
    parser.add_argument("--out", required=True, metavar="FILE", help="the .safetensors file to write")
    judges = "tables that are not learnt from, and whose validation chooses the weights"
    parser.add_argument("--hold-out", nargs="+", action="extend", default=[], metavar="TABLE", help=judges)
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    other = "default: pathsum. The outlook's two take only --worlds, --updates and --seed"
    parser.add_argument("--network", choices=("pathsum", "chances", "totals"), default="pathsum", help=other)
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading every table", FOR_TRAINING)
    add_settings(parser, "settings", PretrainingConfig)
    options = parser.read(arguments)
    as_json = options.pop("json")
    if (network := options.pop("network")) != "pathsum":
        about = _for_outlooks(network, options)
        return print_json(about) if as_json else print(printable(f"Wrote {options['out']}."))
    about = tkgrl.pretrain_weights(**options)
    if as_json:
        return print_json(about)
    print(f"Kept the weights of update {about['best']['updates']:,}.")
    print(printable(f"Train from them with: --start {options['out']}"))


if __name__ == "__main__":
    raise SystemExit(main(None))
