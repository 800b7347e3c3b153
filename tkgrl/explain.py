"""Forecast the answers to a query or a watchlist, and show the paths of dated facts that lead to each."""

from collections.abc import Iterable, Sequence

from tkgrl.cli.command import Parser, command, target
from tkgrl.cli.forecasting import (
    add_forecasting,
    among_processes,
    check_question,
    forecasts,
    opened,
    output_format,
    print_forecasts,
    save_report,
    take_part,
)
from tkgrl.cli.options import add_facts
from tkgrl.forecasts.forecast import Forecast, Report


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("explain", __doc__)
    add_forecasting(parser, top=5)
    parser.add_argument("--paths", type=int, default=3, metavar="K", help="paths an answer (default: 3)")
    add_facts(parser, "facts to list for each step (default: 3)")
    parser.add_argument("--html", metavar="FILE", help="also write a page that works offline")
    parser.add_argument("--graphml", metavar="FILE", help="also write the paths as GraphML")
    options = parser.read(arguments)
    files = {
        form: path
        for form, suffixes in {"html": (".html", ".htm"), "graphml": (".graphml", ".xml")}.items()
        if (path := target(options[form], *suffixes))
    }
    printed = output_format(options)
    check_question(options)
    with among_processes() as is_main, opened(options) as run:
        if not is_main:
            return take_part(run, options)
        results: Iterable[Forecast] = list(forecasts(run, options)) if files else forecasts(run, options)
        for form, path in files.items():
            save_report(Report(results, True, run.origin, run.dataset.cautions), form, path)
        print_forecasts(results, printed, with_paths=True, origin=run.origin, cautions=run.dataset.cautions)


if __name__ == "__main__":
    raise SystemExit(main(None))
