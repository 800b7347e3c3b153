"""Forecasts as JSON."""

from __future__ import annotations

import json
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from tkgrl.forecasts.forecast import Report


def write_json_lines(report: Report, file: IO[str]) -> None:
    """One object a line, in ASCII so that no name can act on a terminal."""
    for forecast in report.forecasts:
        print(json.dumps(forecast.to_dict(), allow_nan=False), file=file)
