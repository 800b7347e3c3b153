"""Splitting lines into cells, and guessing what separates them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from tkgrl.data.tables.options import DELIMITERS

_ONE_MARK = "\0"  # Stands for a delimiter of several characters. No line holds it.


def marked(line: str, delimiter: str) -> str:
    """`line` as `split_rows` takes it. Between spaces, a tab is one more."""
    if delimiter == " ":
        return line.replace("\t", " ").rstrip() + "\n"
    return line.replace(delimiter, _ONE_MARK) if delimiter[1:] else line


def split_rows(lines: Iterator[str], delimiter: str, strict: bool = True) -> Iterator[list[str]]:
    mark = _ONE_MARK if delimiter[1:] else delimiter
    rows = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=strict)
    return ([cell.replace(mark, delimiter) for cell in row] for row in rows) if delimiter[1:] else rows


def loosely_quoted(line: str, delimiter: str) -> list[str]:
    """The cells of a line with spaces after a closing quote, or with a name like "Weird Al" Yankovic."""
    mark = re.escape(_ONE_MARK if delimiter[1:] else delimiter)
    pattern = f'(?:^|{mark}) *(?:"((?:[^"]|"")*)" *(?={mark}|$)|([^{mark}]*))'
    cells = re.findall(pattern, marked(line, delimiter).rstrip("\r\n"))
    return [(inside.replace('""', '"') or bare).replace(_ONE_MARK, delimiter) for inside, bare in cells]


def row_widths(lines: list[str], delimiter: str) -> Counter[int]:
    """How many rows of `lines` have each number of cells."""
    widths = Counter[int]()
    with suppress(csv.Error):  # An open quote has swallowed the rest.
        widths.update(
            map(len, split_rows((marked(line, delimiter) for line in lines), delimiter, strict=False))
        )
    return widths


def guess_delimiter(lines: list[str], least_cells: int) -> str:
    def merit(delimiter: str) -> tuple[bool, int, int, int]:
        widths = row_widths(lines, delimiter)
        enough = [rows for width, rows in widths.items() if width >= least_cells]
        # Four columns beat three, of which a list within one cell could be the cause.
        has_four = least_cells > 2 and 2 * sum(n for width, n in widths.items() if width >= 4) > len(lines)
        return has_four, sum(enough), max(enough, default=0), widths.total() - widths[1]

    merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS.values()}
    best = max((delimiter for delimiter in merits if delimiter != " "), key=merits.__getitem__)
    # Names have spaces, so those separate only where nothing else does, or tabs and spaces part numbers.
    numbers = all(re.fullmatch(r"[\s0-9.+-]*", line) for line in lines[-1:])
    unsplit = 2 * merits[best][3] < len(lines) or (numbers and merits[best][:2] < merits[" "][:2])
    if unsplit and len(lines) <= 2 * merits[" "][1] and least_cells > 2:
        return " "
    return best if any(merits[best]) else ","
