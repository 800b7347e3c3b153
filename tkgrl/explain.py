"""Forecast the answers to a query or a watchlist, and show the paths of dated facts that lead to each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tkgrl.cli.command import Parser, command
from tkgrl.cli.forecasting import add_forecasting, forecasts, output_format, print_forecasts
from tkgrl.cli.options import open_run
from tkgrl.errors import UserError
from tkgrl.evidence.forecast import Forecast
from tkgrl.progress import say


def _target(name: str | None, *suffixes: str) -> Path | None:
    """The file to write. A slip of the hand must not replace the user's data."""
    if name is None:
        return None
    path = Path(name).expanduser()
    if path.is_dir() or (path.is_file() and path.suffix.lower() not in suffixes):
        raise UserError(
            f"{path} exists and is no {suffixes[0]} file, so it is not replaced. Choose another name."
        )
    return path


def _save(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")
    say(f"Wrote {path}")


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("explain", __doc__)
    add_forecasting(parser, top=5)
    parser.add_argument("--paths", type=int, default=3, metavar="K", help="paths an answer (default: 3)")
    parser.add_argument("--html", metavar="FILE", help="also write a page that works offline")
    parser.add_argument("--graphml", metavar="FILE", help="also write the paths as GraphML")
    options = parser.read(arguments)
    page, graph = _target(options["html"], ".html", ".htm"), _target(options["graphml"], ".graphml", ".xml")
    form, run = output_format(options), open_run(options)
    found: Iterable[Forecast] = forecasts(run, options)
    if page or graph:
        from tkgrl.evidence.graph import evidence_graphml
        from tkgrl.evidence.page import evidence_page

        found = list(found)
        if page:
            data = run.dataset.name + " (synthetic)" * run.dataset.synthetic
            _save(page, evidence_page(found, f"Forecast by {run.agent}, trained on {data} with tkgrl."))
        if graph:
            _save(graph, evidence_graphml(found))
    print_forecasts(found, form, with_paths=True)


if __name__ == "__main__":
    raise SystemExit(main(None))
