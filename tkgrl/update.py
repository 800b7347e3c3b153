"""Copy a run of PathSum into a new folder, with newer events and a few gradient steps on them."""

from collections.abc import Sequence

import tkgrl
from tkgrl._utils.errors import UserError, printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.forecasting import add_newer_events
from tkgrl.cli.options import add_device, add_json, add_plugin, add_table
from tkgrl.data.tables.options import FOR_TRAINING


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("update", __doc__)
    parser.add_argument(
        "run", metavar="RUN", help="a folder that train or update wrote; it is left unchanged"
    )
    add_newer_events(parser, "tables of newer events")
    parser.add_argument("--out", metavar="DIR", help="the new folder (default: a new one under runs/)")
    add_plugin(parser)
    add_device(parser)
    add_json(parser)
    add_table(parser, "reading --events", leave_out=(*FOR_TRAINING, "time_unit", "split", "entities"))
    options = parser.read(arguments)
    if not options["events"]:
        raise UserError("Name the newer events with --events.")
    as_json = options.pop("json")
    run = tkgrl.update_run(**options)
    data = run.dataset
    last = data.timeline.label(data.num_steps - 1)
    if as_json:
        return print_json({"run": str(run.path), "facts": data.num_facts, "known_until": last})
    print(f"It has {data.num_facts:,} facts, up to {last}. Its new weights answer for the times after that.")
    print(printable(f"Run: {run.path}"))


if __name__ == "__main__":
    raise SystemExit(main(None))
