"""Forecast the likeliest answers to a query, or to each query of a watchlist."""

from collections.abc import Sequence
from typing import Any

from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.forecasting import (
    FOLLOW_UPS,
    add_forecasting,
    forecasts,
    open_predictor,
    output_format,
    print_forecasts,
    with_newer,
)
from tkgrl.core.errors import UserError


@command
def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict", __doc__)
    add_forecasting(parser, top=10)
    parser.add_argument("--when", action="store_true", help="forecast when the fact will next happen")
    horizon = (
        "for --when: given that it happens in so many steps, or 4w say (default: as many as validation has)"
    )
    parser.add_argument("--within", metavar="LENGTH", help=horizon)
    options = parser.read(arguments)
    form = output_format(options)
    _check_flags(options, form)
    predictor = open_predictor(options, backtested=form != "table" or options["when"])
    if not options["when"]:
        return print_forecasts(forecasts(predictor, options), form, False, predictor.origin)
    asked = {key: options[key] for key in ("subject", "relation", "object", "time", "within")}
    forecast = with_newer(predictor, options).when(**asked, progress=True)
    if form == "json":
        return print_json(forecast.to_dict())
    print(forecast)


def _check_flags(options: dict[str, Any], form: str) -> None:
    given = [f"--{flag}" for flag in ("when", "support", "queries") if options[flag]]
    if len(given) > 1:
        raise UserError(f"Give {given[0]} or {given[1]}, not both.")
    for flag in FOLLOW_UPS:
        if options["when"] and options[flag]:
            raise UserError(f"--{flag.replace('_', '-')} is not for --when. Leave it out.")
    if options["within"] is not None and not options["when"]:
        raise UserError("--within is for --when. Add that, or leave it out.")
    if options["when"] and form not in ("table", "json"):
        raise UserError(f"--when prints text or JSON. Leave out --format {form}.")


if __name__ == "__main__":
    raise SystemExit(main(None))
