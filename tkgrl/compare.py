"""Set runs side by side, beside the recurrency baseline. Runs that differ only in their seed make one row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import tkgrl
from tkgrl._utils.errors import UserError
from tkgrl.cli.command import Parser, command, print_as_utf8, print_json
from tkgrl.cli.options import (
    add_breakdowns,
    add_dataset,
    add_device,
    add_json,
    add_plugin,
    add_protocol,
    add_table,
    table_options,
)
from tkgrl.comparison.plots import check_plot, plot_comparison
from tkgrl.comparison.tables import Format, comparison_text

_SEEDS, _OUT = 3, "runs/compare"


def _parser() -> Parser:
    parser = Parser("compare", __doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="folders that train wrote, or per-query files")
    add_protocol(parser)
    add_breakdowns(parser)
    labels = "a label for each RUN or for each row; those with one label are the seeds of one row"
    parser.add_argument("--names", metavar="A,B,...", help=labels)
    parser.add_argument("--against", metavar="ROW", help="the row that leads are over (default: recurrency)")
    parser.add_argument("--no-baseline", dest="baseline", action="store_false", help="leave recurrency out")
    parser.add_argument("--format", choices=get_args(Format), help="default: table")
    parser.add_argument(
        "--plot", metavar="FILE", help="also draw it with its learning curves, as .png, .svg or .pdf"
    )
    add_plugin(parser)
    add_device(parser)
    add_json(parser)
    models = "agents or configs to train first; finished runs are reused"
    parser.add_argument("--train", nargs="+", action="extend", default=[], metavar="MODEL", help=models)
    add_dataset(parser)
    parser.add_argument("--seeds", type=int, metavar="N", help=f"how many, from 0 (default: {_SEEDS})")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: each model's own")
    parser.add_argument("--out", metavar="DIR", help=f"where those runs go (default: {_OUT})")
    add_table(parser, "reading event tables", leave_out=("split",))
    return parser


def _trained(options: dict[str, Any]) -> tuple[list[Any], Any]:
    """The runs that --train asks for, and any dataset that was named for per-query files."""
    from tkgrl.comparison.comparing import trained_seeds

    reading = {key: value for key, value in table_options(options).items() if key != "split"}
    flags = [key for key in ("dataset", "seeds", "epochs", "out", *reading) if options[key] is not None]
    if not options["train"]:
        for_files = options["dataset"] and any(Path(run).is_file() for run in options["runs"])
        if unused := [key for key in flags if not for_files or key in ("seeds", "epochs", "out")]:
            raise UserError(f"--{unused[0].replace('_', '-')} is for --train. Add that, or leave it out.")
        return [], tkgrl.load_dataset(options["dataset"], **reading) if for_files else None
    data = tkgrl.load_dataset(options["dataset"] or "demo", **reading)
    seeds = options["seeds"] if "seeds" in flags else _SEEDS
    out = Path(options["out"] or _OUT)
    keywords = {key: options[key] for key in ("epochs", "device") if options[key] is not None}
    return trained_seeds(options["train"], data, seeds, out, **keywords), None


@command
def main(arguments: Sequence[str]) -> None:
    options = _parser().read(arguments)
    if options["json"] and options["format"]:
        raise UserError(f"Give --json or --format {options['format']}, not both.")
    if options["plot"] is not None:
        check_plot(options["plot"])
    keywords = {
        key: options[key] for key in ("split", "filter", "history", "by", "against", "baseline", "device")
    }
    trained, data = _trained(options)
    names = None if options["names"] is None else [name.strip() for name in options["names"].split(",")]
    comparison = tkgrl.compare_runs(
        [*options["runs"], *trained],
        names=names,
        dataset=data,
        plugins=options["plugin"],
        progress=True,
        **keywords,
    )
    if options["json"]:
        print_json(comparison)
    else:
        if options["format"] not in (None, "table"):
            print_as_utf8()
        print(comparison_text(comparison, options["format"] or "table"))
    if options["plot"] is not None:
        plot_comparison(comparison, options["plot"])


if __name__ == "__main__":
    raise SystemExit(main(None))
