"""Tables of delimited text."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np

from tkgrl.data.tables.duck import sql_text
from tkgrl.data.tables.lines import LineSource
from tkgrl.data.tables.options import DELIMITERS, TableOptions
from tkgrl.data.tables.quotes import LINE_BREAK, Quotes
from tkgrl.data.tables.source import SAMPLE_ROWS, Cells, Column, Layout, Row

_COMMENT = "[#%]+( |$)"  # Unlike a hashtag, which is a name.
_SPARE_CELLS = 3  # Read past the widest row of the sample, to see that a later one has too many.


class TextFile(LineSource):
    """Its delimiter is the one that gives most lines at least `least_cells` cells."""

    counts_cells = True
    names_hold_quotes = False  # Whether a stray quote is part of a name, whatever the delimiter.

    def __init__(self, path: Path, options: TableOptions, least_cells: int, opened: ExitStack) -> None:
        super().__init__(path, options.encoding, "text", opened)
        all_lines = (line for _, block in self.blocks() for line in block[:-1].split("\n"))
        lines = islice(all_lines, (options.header_row or 1) - 1, None)
        sample = list(islice((t for t in lines if t.strip() and not re.match(_COMMENT, t)), SAMPLE_ROWS))
        self._delimiter = delimiter = options.separator or _guess_delimiter(sample, least_cells)
        if options.separator is None:
            word = next(word for word, characters in DELIMITERS.items() if characters == delimiter)
            self.notes.append(f"cells are separated by a {word} (--delimiter)")
        [(self._usual_width, _)] = _widths(sample, delimiter).most_common(1) or [(1, 0)]
        self._width = max((line.count(delimiter) for line in sample), default=0) + 1 + _SPARE_CELLS

        blocks, quotes = self.blocks(), Quotes(delimiter, sample, self._usual_width)
        if delimiter == " ":
            blocks = ((line, _single_spaced(block)) for line, block in blocks)
        self._file = self.copied(quotes.mended(blocks), delimiter)
        if delimiter != "\t" and not self.names_hold_quotes:
            self.faults |= quotes.strays
        elif quotes.strays:  # No cell needs quotes between tabs, so many programs write them as they are.
            count, first = len(quotes.strays), min(quotes.strays)
            self.notes.append(f"{count:,} lone quote(s) are read as text, the first on line {first}")

    def all_rows(self) -> Iterator[Row]:
        rows = self.query(f"SELECT {self._is_comment()}, * FROM {self._table(0)}")
        for line, (is_comment, *padded) in enumerate(rows, 1):
            cells = [cell.replace(LINE_BREAK, "\n") for cell in padded if cell is not None]
            if not is_comment:
                yield line, cells
                continue
            self.faults.pop(line, None)
            words = [cell.lstrip("#% ").strip() for cell in cells]
            self.comments[line] = words[1:] if self._delimiter == " " and not words[0] else words

    def cells(self, layout: Layout) -> Cells:
        places = list(reversed(range(self._width)))
        size = " ".join(f"WHEN cell{place} IS NOT NULL THEN {place + 1}" for place in places)
        filled = " ".join(
            f"WHEN cell{place} <> '' AND (cell{place} >= '!' OR regexp_matches(cell{place}, '\\S')) "
            f"THEN {place + 1}"
            for place in places
        )
        counts = [f"CASE WHEN {self._is_comment()} THEN -1 {filled} ELSE 0 END", f"CASE {size} END"]
        texts = [f"cell{position}" for position in layout.positions.values()]
        columns, (filled_counts, sizes) = self.select(texts, counts, self._table(layout.first_line - 1))
        lines = np.arange(len(sizes), dtype=np.int32) + layout.first_line
        comments = {line for line in self.comments if line < layout.first_line}
        comments |= set(lines[filled_counts < 0].tolist())
        self.faults = {line: fault for line, fault in self.faults.items() if line not in comments}
        if skipped := len(comments - {layout.header and layout.header[0]}):
            self.notes.append(f"{skipped:,} comment line(s) are skipped")
        columns = [Column([t.replace(LINE_BREAK, "\n") for t in texts], codes) for texts, codes in columns]
        return Cells(columns, lines, filled_counts.clip(0), sizes)

    def _table(self, skipped_lines: int) -> str:
        """In SQL. A cell that a row lacks is NULL, and an empty one is not: no cell is a line break."""
        columns = ", ".join(f"cell{place}: 'VARCHAR'" for place in range(self._width))
        return f"""read_csv(
            {self._file}, columns = {{{columns}}}, delim = {sql_text(self._delimiter)}, quote = '"',
            escape = '"', new_line = '\\n', skip = {skipped_lines}, header = false, auto_detect = false,
            null_padding = true, nullstr = chr(13), strict_mode = false, hive_partitioning = false,
            buffer_size = 4000000)"""

    def _is_comment(self) -> str:
        """In SQL. A line that has the cells of a row is one, except between spaces."""
        marked, width = f"regexp_matches(cell0, '^{_COMMENT}')", self._usual_width
        if self._delimiter == " ":
            others = ", ".join(f"cell{place}" for place in range(self._width))
            unlike_a_row = f"{marked} OR NOT regexp_matches(concat_ws(' ', {others}), ' [0-9]')"
        else:
            unlike_a_row = f"{marked} AND (cell{width - 1} IS NULL OR cell{width} IS NOT NULL)"
        return f"CASE WHEN starts_with(cell0, '#') OR starts_with(cell0, '%') THEN {unlike_a_row} END"


def _single_spaced(text: str) -> str:
    """With one space for each run of spaces and tabs outside quotes, and none at the ends of a line."""
    if not (text.startswith(" ") or any(padding in text for padding in ("  ", "\t", " \n", "\n "))):
        return text
    text = re.sub(r'("[^"\n]*")|[ \t]{2,}|\t', lambda found: found[1] or " ", text)
    return re.sub("(?m)^ | $", "", text)


def _widths(sample: list[str], delimiter: str) -> Counter[int]:
    """About how many of the lines have each number of cells."""
    text = "\n".join(sample)
    text = re.sub(r'"[^"\n]*"' if text.count('"') % 2 else '"[^"]*"', "_", text)  # A stray would hide rows.
    lines = (_single_spaced(text + "\n") if delimiter == " " else text).split("\n")
    return Counter(line.count(delimiter) + 1 for line in lines if line)


def _guess_delimiter(sample: list[str], least_cells: int) -> str:
    def merit(delimiter: str) -> tuple[bool, int, int, int]:
        widths = _widths(sample, delimiter)
        enough = [rows for width, rows in widths.items() if width >= least_cells]
        # Four columns beat three, of which a list within one cell could be the cause.
        has_four = least_cells > 2 and 2 * sum(n for width, n in widths.items() if width >= 4) > len(sample)
        return has_four, sum(enough), max(enough, default=0), widths.total() - widths[1]

    merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS.values()}
    best = max((delimiter for delimiter in merits if delimiter != " "), key=merits.__getitem__)
    # Names have spaces, so those separate only where nothing else does, or tabs and spaces part numbers.
    numbers = all(re.fullmatch(r"[\s0-9.+-]*", line) for line in sample[-1:])
    unsplit = 2 * merits[best][3] < len(sample) or (numbers and merits[best][:2] < merits[" "][:2])
    if unsplit and len(sample) <= 2 * merits[" "][3] and least_cells > 2:
        return " "
    return best if any(merits[best]) else ","
