"""Tables of delimited text, plain or gzipped."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.data.tables.duck import literal, read_columns
from tkgrl.data.tables.options import DELIMITERS, TableOptions
from tkgrl.data.tables.source import Column, Layout, Row, Source, cleaned, has_blank_row

_SAMPLE_LINES = 200
_CHUNK = 1 << 22
_LARGE_BYTES = 200_000  # A smaller file is read before DuckDB has started.


class TextFile(Source):
    """Its delimiter is the one that gives most lines at least `least_cells` cells."""

    line_word = "line"
    counts_cells = True

    def __init__(self, path: Path, options: TableOptions, least_cells: int) -> None:
        super().__init__(str(path))
        self._path, self._gzipped = path, path.suffix.lower() == ".gz"
        self._encoding = codecs.lookup(options.encoding or "utf-8").name.removesuffix("-sig")
        self._delimiter = options.separator or self._guess_delimiter(least_cells)
        if options.separator is None:
            word = next(word for word, character in DELIMITERS.items() if character == self._delimiter)
            self.notes.append(f"cells are separated by a {word} (--delimiter)")

    def all_rows(self) -> Iterator[Row]:
        taken: list[str] = []  # The lines of the row being read.

        def lines() -> Iterator[str]:
            for line in self._lines():
                taken.append(line)
                yield line

        reader = csv.reader(lines(), delimiter=self._delimiter, skipinitialspace=True, strict=True)
        while True:
            number = reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                cells = _loosely_quoted(taken[0], self._delimiter)
                if len(taken) > 1 or any(cell[:1] == '"' and cell.count('"') % 2 for cell in cells):
                    raise self.error(number, "a quote opens here and is not closed. Mend the row.") from None
            taken.clear()
            yield number, cells

    def columns(self, layout: Layout) -> list[Column]:
        """By DuckDB for a large, regular file. Any other is read row by row, which finds a line at fault."""
        large = self._path.stat().st_size >= _LARGE_BYTES
        if large and self._encoding == "utf-8" and self._delimiter != " " and self._is_plain():
            with suppress(duckdb.Error, UnicodeError):
                columns = self._regular_columns(layout)
                if self._starts_alike(layout, columns) and not has_blank_row(columns):
                    return columns
        return super().columns(layout)

    def _regular_columns(self, layout: Layout) -> list[Column]:
        table = (
            "read_csv(?, delim = ?, skip = ?, columns = ?, compression = ?, auto_detect = false, "
            """header = false, quote = '"', escape = '"', strict_mode = true, hive_partitioning = false)"""
        )
        types = {f"cell{position}": "VARCHAR" for position in range(layout.width)}
        compression = "gzip" if self._gzipped else "none"
        given = [literal(self._path), self._delimiter, layout.first_line - 1, types, compression]
        return read_columns(self.name, [f"cell{position}" for position in layout.positions], table, given)

    def _is_plain(self) -> bool:
        """Whether no quote has spaces before it, which DuckDB reads otherwise.

        Reading it all also finds a gzip file that is cut short, and bytes that are not UTF-8, in any column.
        """
        with self._opened() as file:
            while chunk := file.read(_CHUNK) + file.readline(limits.LINE_CHARACTERS):
                if ' "' in chunk and re.search(f'(?m)(^|"|{re.escape(self._delimiter)}) +"', chunk):
                    return False
        return True

    def _starts_alike(self, layout: Layout, columns: list[Column]) -> bool:
        sample = self.sample(layout.first_line)
        return len(columns[0].codes) >= len(sample) and all(
            [cleaned(texts[codes[row]])] == cells[position : position + 1]
            for row, (_, cells) in enumerate(sample)
            for (texts, codes), position in zip(columns, layout.positions, strict=True)
        )

    @contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        opener: Any = partial(gzip.open, self._path, "rt") if self._gzipped else self._path.open
        try:
            with opener(encoding=self._encoding.replace("utf-8", "utf-8-sig"), newline="") as file:
                yield file
        except UnicodeError:
            raise self._wrong_encoding() from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise UserError(f"{self.name} is cut short or is not gzip data. Copy it again.") from None

    def _lines(self) -> Iterator[str]:
        with self._opened() as file:
            for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), 1):
                if "\0" in line:
                    raise self._wrong_encoding()
                if len(line) > limits.LINE_CHARACTERS:
                    raise self.error(number, f"longer than {limits.LINE_CHARACTERS:,} characters, the limit.")
                yield line

    def _wrong_encoding(self) -> UserError:
        return UserError(
            f"{self.name} is not {self._encoding.upper()} text. Name its encoding with --encoding: Excel "
            "on Windows writes CSV as cp1252 in the West, and Unicode text as utf-16."
        )

    def _guess_delimiter(self, least_cells: int) -> str:
        lines = [line for line in islice(self._lines(), _SAMPLE_LINES) if line.strip()]

        def merit(delimiter: str) -> tuple[int, int, int]:
            widths = Counter(map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
            enough = [rows for width, rows in widths.items() if width >= least_cells]
            return sum(enough), max(enough, default=0), widths.total() - widths[1]

        with suppress(csv.Error):
            merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS.values()}
            best = max((delimiter for delimiter in merits if delimiter != " "), key=merits.__getitem__)
            if 2 * merits[best][2] < len(lines) <= 2 * merits[" "][0] and least_cells > 2:
                return " "
            return best if any(merits[best]) else ","
        return ","


def _loosely_quoted(line: str, delimiter: str) -> list[str]:
    """The cells of a line with spaces after a closing quote, or with a name like "Weird Al" Yankovic."""
    mark = re.escape(delimiter)
    cells = re.findall(f'(?:^|{mark}) *(?:"((?:[^"]|"")*)" *(?={mark}|$)|([^{mark}]*))', line.rstrip("\r\n"))
    return [inside.replace('""', '"') or bare for inside, bare in cells]
