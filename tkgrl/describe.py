"""Show what a dataset holds, and what was guessed or skipped in reading it."""

from collections.abc import Sequence
from typing import Any

from tkgrl._utils.errors import printable
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_json, add_table, table_options
from tkgrl.data.loading import load_dataset
from tkgrl.data.summary import summarise


def _row_lines(summary: dict[str, Any]) -> list[str]:
    if "rows" not in summary:
        return []
    skipped = summary["skipped_rows"]
    used = next(kind for kind in ("spells", "events", "facts") if kind in summary)
    bad = "".join(f" + {rows:,} with {cause}" for cause, rows in summary["bad_rows"].items())
    if "overlap" in skipped:
        bad += f" + {skipped['overlap']:,} that give way to a newer file"
    return [
        f"rows       {summary['rows']:,} = {summary[used]:,} {used} + {skipped['empty_actor']:,} with an "
        f"empty subject or object + {skipped['repeated_header']:,} repeated headers{bad}"
    ]


def _static_lines(summary: dict[str, Any]) -> list[str]:
    return [
        "time       none: it is a static graph",
        "",
        f"{'split':<6}{'facts':>12}{'new entity':>12}",
        *(
            f"{name:<6}{split['facts']:>12,}{split['unseen_entity_share']:>12.1%}"
            for name, split in summary["splits"].items()
        ),
    ]


def _dated_lines(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"time       {summary['from']} to {summary['to']}: {summary['steps']:,} steps of {summary['step']}, "
        f"{summary['steps_with_facts']:,} with facts",
        "",
        f"{'split':<6}{'facts':>12}{'repeated':>10}{'new entity':>12}  time",
    ]
    for name, split in summary["splits"].items():
        shares = f"{split['repeated_share']:>10.1%}{split['unseen_entity_share']:>12.1%}"
        lines.append(f"{name:<6}{split['facts']:>12,}{shares}  {split['from']} to {split['to']}")
    return lines


def _lines(summary: dict[str, Any]) -> list[str]:
    name = f"{summary['name']} (synthetic)" if summary["synthetic"] else summary["name"]
    lines = [
        f"{name}, fingerprint {summary['fingerprint']}",
        *_row_lines(summary),
        f"facts      {summary['facts']:,}, of which {summary['repeated_share']:.1%} repeat an earlier one "
        f"and {summary['duplicate_rows']:,} duplicate a row",
        *([f"background {summary['background_facts']:,}"] if "background_facts" in summary else []),
        f"entities   {summary['entities']:,}, of which {summary['entities_in_facts']:,} are in a fact",
        f"relations  {summary['relations']:,}",
        *(_static_lines if "static" in summary else _dated_lines)(summary),
    ]
    is_fine = summary["split_by_time"] or "static" in summary
    overlap = [] if is_fine else ["the splits overlap in time, so it cannot test forecasts"]
    lines += [f"note: {note}" for note in summary["notes"] + overlap]
    return lines + [f"caution: {caution}" for caution in summary["cautions"]]


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("describe", __doc__)
    parser.add_argument(
        "dataset", nargs="+", metavar="DATASET", help="demo, a benchmark, a folder, or event tables"
    )
    add_json(parser)
    add_table(parser, "reading event tables")
    options = parser.read(arguments)
    summary = summarise(load_dataset(options["dataset"], **table_options(options)))
    if options["json"]:
        print_json(summary)
    else:
        print("\n".join(map(printable, _lines(summary))))


if __name__ == "__main__":
    raise SystemExit(main(None))
