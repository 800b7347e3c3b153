"""Telling the quotes that enclose a cell from stray ones, which would swallow the rows after them."""

import re
from collections import Counter
from collections.abc import Iterator

from tkgrl.core import limits
from tkgrl.data.tables.source import Fault

LINE_BREAK = "\0"  # Stands for one within a cell. No text holds it.


class Quotes:
    """Rewrites text so that each quoted cell is well formed and on one line, and no line's number changes.

    `strays` gets the lines with a quote that nothing closes, which is kept as part of its cell.
    """

    def __init__(self, delimiter: str, sample: list[str], width: int) -> None:
        self._delimiter, self._width, self.strays = delimiter, width, dict[int, Fault]()
        mark = re.escape(delimiter)
        starts, ends = rf"(?:(?<![^\n])|(?<={mark}))", rf"(?={mark}|\n)"
        self._regular = re.compile(rf'(?:[^"]*+{starts}"[^"\n]*+(?:""[^"\n]*+)*+"{ends})*+[^"]*+')
        self._quoted = re.compile(rf'("[^"]*+(?:""[^"]*+)*+") *?{ends}')
        self._cell_start, self._bare = re.compile(rf"{starts} *\Z"), re.compile(rf".*?{ends}")
        shapes = Counter(shape for line in sample for shape in self._shapes(line))
        usual = [
            shape
            for shape, lines in shapes.items()
            if lines >= max(0.9 * max(shapes.values()), len(sample) / 4)
        ]
        self._time_shape = max(sorted(usual), key=len, default=None)

    def mended(self, blocks: Iterator[tuple[int, str]]) -> Iterator[str]:
        for line, text in blocks:
            parts, done = [], 0
            blank_lines = ""  # They follow a row, to make up for the line breaks within its cells.
            while '"' in text and (quote := self._regular.match(text, done).end()) < len(text):  # type: ignore[union-attr]
                before, line = text[done:quote], line + text.count("\n", done, quote)
                if "\n" in before:
                    before, blank_lines = before.replace("\n", "\n" + blank_lines, 1), ""
                cell, done = '"', quote + 1  # Within a cell, it is a character like any other.
                if self._cell_start.search(text, text.rfind("\n", 0, quote) + 1, quote):
                    if len(text) - quote < limits.LINE_CHARACTERS and not self._quoted.match(text, quote):
                        text += next(blocks, (0, ""))[1]  # The cell may close in the next block.
                    before = before if self._delimiter == " " else before.rstrip(" ")
                    cell, done = self._cell(text, quote, line)
                line, blank_lines = line + cell.count("\n"), blank_lines + "\n" * cell.count("\n")
                parts.append(before + cell.replace("\n", LINE_BREAK))
            yield "".join([*parts, text[done:].replace("\n", "\n" + blank_lines, 1)])

    def _cell(self, text: str, start: int, line: int) -> tuple[str, int]:
        """The cell that starts with a quote at `start`, well quoted, and where it ends."""
        detail = "a quote opens here and is not closed"
        if quoted := self._quoted.match(text, start, start + limits.LINE_CHARACTERS):
            lines = text[text.rfind("\n", 0, start) + 1 : text.index("\n", quoted.end())].split("\n")
            are_rows = list(map(self._is_row, lines)) if len(lines) > 1 else [False]
            # The first or last line of a true cell also holds the row's other cells, but not both do.
            if not (any(are_rows[1:-1]) or (are_rows[0] and are_rows[-1])):
                return quoted[1], quoted.end()
            detail = f"a quote opens here, and would swallow the rows down to line {line + len(lines) - 1}"
        bare = self._bare.match(text, start)[0]  # type: ignore[index]
        if bare.count('"') % 2:  # An even number is a name like "Weird Al" Yankovic.
            self.strays[line] = Fault("a quote that is not closed", detail)
        return '"' + bare.replace('"', '""') + '"', start + len(bare)

    def _is_row(self, line: str) -> bool:
        """Whether it has enough cells, and one that is spelled as the table's times seem to be."""
        like_others = self._time_shape is None or self._time_shape in self._shapes(line)
        return line.count(self._delimiter) + 1 >= self._width and like_others

    def _shapes(self, line: str) -> set[str]:
        """Of the cells with a digit. That of `18 Feb 2014` is `9 a 9`."""
        cells = line.replace('"', "").replace(self._delimiter, "\n")
        shapes = re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cells)).split("\n")
        return {shape for shape in shapes if "9" in shape}
