"""Tables of delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import duckdb

from tkgrl.core import limits
from tkgrl.data.tables.delimiters import guess_delimiter, loosely_quoted, marked, row_widths, split_rows
from tkgrl.data.tables.duck import connect, literal, read_columns
from tkgrl.data.tables.lines import LineSource
from tkgrl.data.tables.options import DELIMITERS, TableOptions
from tkgrl.data.tables.source import Column, Fault, Layout, Row, Unreadable, filled_cells, has_blank_row

_SAMPLE_LINES = 200
_CHUNK = 1 << 22
_LARGE_BYTES = 200_000  # A smaller file is read before DuckDB has started.
_REJECT_CHARACTERS = 9_000  # DuckDB cuts the text of a longer row that it rejects.
_COMMENT = re.compile(r"[#%]+(?=[ \r\n]|$)")  # Unlike a hashtag, which is a name.
_OPEN_QUOTE = Fault("a quote that is not closed", "a quote opens here and is not closed")


class TextFile(LineSource):
    """Its delimiter is the one that gives most lines at least `least_cells` cells.

    Rows are as `all_rows` splits them. DuckDB reads a large file instead, unless it could split it otherwise.
    """

    counts_cells = True
    quotes_span_lines = True

    def __init__(self, path: Path, options: TableOptions, least_cells: int) -> None:
        super().__init__(path, options.encoding)
        uncommented = (line for line in self._lines() if line.strip() and not _COMMENT.match(line))
        lines = list(islice(uncommented, _SAMPLE_LINES))
        if not self.quotes_span_lines or "".join(lines).count('"') % 2:  # A stray one would hide the others.
            lines = [line.replace('"', "") if line.count('"') % 2 else line for line in lines]
        self._delimiter = options.separator or guess_delimiter(lines, least_cells)
        [(self._usual_width, _)] = row_widths(lines, self._delimiter).most_common(1) or [(0, 0)]
        if options.separator is None:
            word = next(word for word, character in DELIMITERS.items() if character == self._delimiter)
            self.notes.append(f"cells are separated by a {word} (--delimiter)")

    def all_rows(self) -> Iterator[Row]:
        lines, again = enumerate(self._lines(), 1), list[tuple[int, str]]()
        taken: list[tuple[int, str]] = []  # The lines of the row being read.

        def feed() -> Iterator[str]:
            while (self.quotes_span_lines or not taken) and (
                pair := again.pop() if again else next(lines, None)
            ):
                if taken or pair[1][0] not in "#%" or not self._is_comment(*pair):
                    taken.append(pair)
                    yield marked(pair[1], self._delimiter)

        while True:
            try:
                for cells in split_rows(feed(), self._delimiter):
                    yield taken[0][0], cells
                    taken.clear()
                return
            except csv.Error:
                (number, line), *later = taken
                cells = loosely_quoted(line, self._delimiter)
                is_open = later or any(cell[:1] == '"' and cell.count('"') % 2 for cell in cells)
                yield number, Unreadable(cells, _OPEN_QUOTE) if is_open and self.quotes_span_lines else cells
                again += reversed(later)
                taken.clear()

    def _is_comment(self, number: int, line: str) -> bool:
        """Whether a line that starts with # or % is one, and no row. If so, it is added to `comments`."""
        cells, spaced = loosely_quoted(line.lstrip("#% "), self._delimiter), self._delimiter == " "
        if _COMMENT.match(line):
            found = spaced or len(cells) != self._usual_width
        else:
            at_top = number == 1 or number - 1 in self.comments
            only_words = not any(cell[:1].isdigit() for cell in cells[1:])
            found = at_top and only_words and (spaced or len(cells) < 3 <= self._usual_width)
        if found:
            self.comments[number] = [cell.strip() for cell in cells]
        return found

    def columns(self, layout: Layout) -> list[Column]:
        large = self._path.stat().st_size >= _LARGE_BYTES and self._encoding == "utf-8"
        if large and self._is_plain(layout):
            with suppress(duckdb.Error, UnicodeError, csv.Error), connect() as database:
                if columns := self._columns_by_duckdb(layout, database):
                    return columns
        return super().columns(layout)

    def _is_plain(self, layout: Layout) -> bool:
        """Whether it is free of what DuckDB reads otherwise: comments among the rows, and padding.

        Reading it all also finds a gzip file that is cut short, and bytes that are not UTF-8, in any column.
        """
        signs = (
            ["  ", "\t", "\n ", "\r ", '"']
            if self._delimiter == " "
            else ['"'] * (not self.quotes_span_lines)
        )
        patterns = {' "': f'[\r\n"{re.escape(self._delimiter)}] +"'}
        patterns |= {mark: f"[\r\n]{mark}{_COMMENT.pattern.replace('+', '*')}" for mark in "#%"}
        with self._opened() as file:
            for _ in range(layout.first_line - 1):
                file.readline()
            while len(chunk := "\n" + file.read(_CHUNK) + file.readline(limits.LINE_CHARACTERS)) > 1:
                suspects = (
                    pattern for sign, pattern in patterns.items() if sign[-1] in chunk and sign in chunk
                )
                if any(sign in chunk for sign in signs) or any(re.search(each, chunk) for each in suspects):
                    return False
        return True

    def _columns_by_duckdb(self, layout: Layout, database: duckdb.DuckDBPyConnection) -> list[Column] | None:
        """None unless the rows that DuckDB rejects are just those that do not fit `layout`."""
        size, sample = (
            self._usual_width if layout.open_ended else layout.width,
            self.sample(layout.first_line),
        )
        regular = [cells for _, cells in sample if filled_cells(cells) <= size <= len(cells)]
        if len(regular) < 0.8 * len(sample):  # Rejecting a row costs DuckDB more than reading it costs us.
            return None
        table = (
            "read_csv(?, delim = ?, skip = ?, columns = ?, compression = ?, store_rejects = ?, "
            """auto_detect = false, header = false, quote = '"', escape = '"', strict_mode = true, """
            "hive_partitioning = false)"
        )
        types = {f"cell{position}": "VARCHAR" for position in range(size)}
        compression = "gzip" if self._gzipped else "none"
        given = [literal(self._path), self._delimiter, layout.first_line - 1, types, compression, True]
        columns = read_columns(self.name, [f"cell{p}" for p in layout.positions], table, given, database)
        top = [[self.clean(texts[code]) for code in codes[: len(regular)]] for texts, codes in columns]
        if top != [[cells[p] for cells in regular] for p in layout.positions] or has_blank_row(columns):
            return None

        other_kind = "error_type NOT IN ('MISSING COLUMNS', 'TOO MANY COLUMNS')"
        doubtful = f"bool_or({other_kind} OR length(csv_line) > {_REJECT_CHARACTERS})"
        query = f"SELECT any_value(csv_line), {doubtful} FROM reject_errors GROUP BY line"
        rejects = database.execute(query).fetchall()
        if rejects and (self.faults is None or any(doubt for _, doubt in rejects)):
            return None
        lines = (marked(text.strip("\r\n"), self._delimiter) for text, _ in rejects)
        rejected = [cells for cells in split_rows(lines, self._delimiter) if filled_cells(cells)]
        if short := {len(cells) for cells in rejected if len(cells) < layout.width}:
            # Only those rows need telling apart that could be as short.
            last = (f"WHEN trim(cell{p}) <> '' THEN {p + 1}" for p in reversed(range(min(short), size)))
            query = f"SELECT CASE {' '.join(last)} ELSE 0 END, count(*) FROM {table} GROUP BY 1"
            accepted = database.execute(query.replace("store_rejects", "ignore_errors"), given).fetchall()
            self._find_cut_sizes(
                layout, short, Counter(dict(accepted)) + Counter(map(filled_cells, rejected))
            )
        faults = [fault.cause for cells in rejected if (fault := self.misfit(layout, cells))]
        if len(faults) < len(rejected):
            return None
        if self.faults is not None:
            self.faults.update(faults)
        return columns
