"""Forecast the likeliest answers to a query, or to each query of a watchlist."""

from collections.abc import Sequence

from tkgrl.cli.command import Parser, command
from tkgrl.cli.forecasting import add_forecasting, forecasts, output_format, print_forecasts
from tkgrl.cli.options import open_run


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict", __doc__)
    add_forecasting(parser, top=10)
    options = parser.read(arguments)
    form = output_format(options)
    print_forecasts(forecasts(open_run(options), options), form, with_paths=False)


if __name__ == "__main__":
    raise SystemExit(main(None))
