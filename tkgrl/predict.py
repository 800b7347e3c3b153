"""Forecast the likeliest answers to a query, or to each query of a watchlist."""

from collections.abc import Sequence
from typing import Any

from tkgrl._utils.errors import UserError
from tkgrl.cli.command import Parser, command, print_json
from tkgrl.cli.forecasting import (
    FOLLOW_UPS,
    add_forecasting,
    among_processes,
    check_question,
    forecasts,
    opened,
    output_format,
    print_forecasts,
    take_part,
)
from tkgrl.forecasts.queries import incomplete_event
from tkgrl.outlooks.windows import parsed_window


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
    with among_processes() as is_main, opened(options) as predictor:
        if not is_main:
            return take_part(predictor, options)
        if not options["when"]:
            results = forecasts(predictor, options)
            return print_forecasts(results, form, False, predictor.origin, predictor.dataset.cautions)
        question = {key: options[key] for key in ("subject", "relation", "object", "time", "within")}
        forecast = predictor.when(**question, progress=True)
    if form == "json":
        return print_json(forecast.to_dict())
    print(forecast)


def _check_flags(options: dict[str, Any], form: str) -> None:
    flags = [f"--{flag}" for flag in ("when", "support", "queries") if options[flag]]
    if len(flags) > 1:
        raise UserError(f"Give {flags[0]} or {flags[1]}, not both.")
    for flag in FOLLOW_UPS:
        if options["when"] and options[flag]:
            raise UserError(f"--{flag.replace('_', '-')} is not for --when. Leave it out.")
    if options["within"] is not None and not options["when"]:
        raise UserError("--within is for --when. Add that, or leave it out.")
    if options["when"] and form not in ("table", "json"):
        raise UserError(f"--when prints text or JSON. Leave out --format {form}.")
    if not options["when"]:
        check_question(options)
    elif options["subject"] is None or options["object"] is None:
        raise incomplete_event()
    elif options["within"] is not None:
        parsed_window(options["within"])


if __name__ == "__main__":
    raise SystemExit(main(None))
