"""Forecast the likeliest answers to one query."""

from collections.abc import Sequence

from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.options import add_json, add_query, add_run, open_run


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict", __doc__)
    add_run(parser)
    add_query(parser, top=10)
    add_json(parser)
    options = parser.read(arguments)
    as_json, run = options.pop("json"), open_run(options)
    forecast = run.predict(**options)
    if as_json:
        print_json(forecast.to_dict())
    else:
        print(forecast)


if __name__ == "__main__":
    raise SystemExit(main(None))
