"""Splitting the text files of a benchmark folder into numbered rows of cells."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from tkgrl.core import limits
from tkgrl.core.errors import UserError

_SAMPLE_LINES = 50
# Only ASCII padding goes: one published name ends in a no-break space.
_PADDING = " \t\n"


def line_error(path: Path, line: int, cause: str) -> UserError:
    """The error for one line of a file."""
    return UserError(f"{path}, line {line}: {cause}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
                if len(line) > limits.LINE_CHARACTERS:
                    raise line_error(path, number, f"longer than {limits.LINE_CHARACTERS:,} characters.")
                if number > limits.ROWS:
                    raise UserError(f"{path} has more than {limits.ROWS:,} rows, which is the limit.")
                if not line.isspace():
                    yield number, line
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def _cells(line: str, separator: str | None) -> list[str]:
    cells = line.split(separator)
    if '"' in line:
        try:
            reader = csv.reader(
                [line.strip(" \n")], delimiter=separator or " ", skipinitialspace=True, strict=True
            )
            cells = next(reader)
        except csv.Error:
            pass  # The quotes belong to a name, as in: "Weird Al" Yankovic.
    return [cell.strip(_PADDING) for cell in cells]


def read_rows(path: Path, columns: int) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank.

    The separator is the first of tab, semicolon, comma, bar and spaces that gives most rows `columns` cells.
    """
    lines = _lines(path)
    sample = list(islice(lines, _SAMPLE_LINES))
    separator = None
    for candidate in "\t;,|":
        if 2 * sum(len(_cells(line, candidate)) >= columns for _, line in sample) >= len(sample):
            separator = candidate
            break
    else:
        # Too few columns whichever way: keep a tab, so that the error counts them as the user does.
        tabbed = any("\t" in line.strip() for _, line in sample)
        if tabbed and not all(cell.isdigit() for _, line in sample[-1:] for cell in line.split()):
            separator = "\t"
    for number, line in chain(sample, lines):
        cells = _cells(line, separator)
        if any(cells):
            yield number, cells
