"""Tables of delimited text: their lines, their quotes and their cells."""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tkgrl._utils import limits
from tkgrl._utils.errors import UserError
from tkgrl.data.tables.duck import DuckSource, sql_path, sql_text
from tkgrl.data.tables.options import DELIMITERS, TableOptions
from tkgrl.data.tables.source import SAMPLE_ROWS, Cells, Column, Fault, Layout, Row, too_many_rows

_NO_TEXT = re.compile("[\0\udc80-\udcff]")  # The latter stand for bytes that could not be decoded.
_WRITING = re.compile(r"[^\0-\x08\x0e-\x1a]*[ -~][^\0-\x08\x0e-\x1a]*")  # A line of it, in any encoding.

LINE_BREAK = "\0"  # Stands for one within a cell. No text holds it.

_COMMENT = "[#%]+( |$)"  # Unlike a hashtag, which is a name.
_SPARE_CELLS = 3  # Read past the widest row of the sample, to see that a later one has too many.


class LineSource(DuckSource):
    """It can be read until `opened` is closed."""

    line_word = "line"

    def __init__(self, path: Path, encoding: str | None, kind: str, opened: ExitStack) -> None:
        super().__init__(path, kind)
        self._copy = Path(opened.enter_context(TemporaryDirectory(prefix="tkgrl-")), "lines")
        self._path = path
        self._encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Its text in blocks of whole lines that end in \\n, each with the number of its first."""
        opener = gzip.open if self._path.suffix.lower() == ".gz" else open
        encoding = self._encoding.replace("utf-8", "utf-8-sig")
        line = 1
        most = limits.LINE_CHARACTERS
        try:
            with opener(self._path, "rt", encoding=encoding, errors="surrogateescape") as file:
                while block := file.read(most) + file.readline(most):
                    block += "" if block.endswith("\n") else "\n"
                    next_line = line + block.count("\n")
                    if len(block) - block.rfind("\n", 0, -1) > most + 2:  # Only its last line can be so long.
                        raise self.error(next_line - 1, f"longer than {most:,} characters, the limit.")
                    if next_line > limits.ROWS + 2:
                        raise too_many_rows(self.name)
                    yield line, block if _is_text(block) else self._without_damage(line, block)
                    line = next_line
        except UnicodeError:
            raise self._wrong_encoding(line) from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise UserError(f"{self.name} is cut short or is not gzip data. Copy it again.") from None

    def copied(self, blocks: Iterable[str], blank_row: str) -> str:
        """A file of `blocks`, as SQL names it. DuckDB would skip an empty line, so that gets `blank_row`."""
        with self._copy.open("w", encoding="utf-8", newline="") as file:
            for block in blocks:
                if block.startswith("\n") or "\n\n" in block:
                    block = "".join(f"{line or blank_row}\n" for line in block[:-1].split("\n"))
                file.write(block)
        return sql_path(self._copy)

    def _without_damage(self, first_line: int, block: str) -> str:
        for number, line in enumerate(block.split("\n"), first_line):
            if _NO_TEXT.search(line):
                if number == 1 or (_WRITING.fullmatch(line) and not self.faults):
                    raise self._wrong_encoding(number)
                damage = "a NUL byte" if "\0" in line else "bytes that are no text"
                self.faults[number] = Fault(damage, f"the file is damaged here, by {damage}")
        return _NO_TEXT.sub("?", block)

    def _wrong_encoding(self, line: int) -> UserError:
        return UserError(
            f"{self.name} is not {self._encoding.upper()} text, as line {line} shows. Name its encoding with "
            "--encoding: Excel on Windows writes CSV as cp1252 in the West, and Unicode text as utf-16."
        )


def _is_text(block: str) -> bool:
    try:
        return b"\0" not in block.encode()
    except UnicodeEncodeError:
        return False


class Quotes:
    """Rewrites text so that each quoted cell is well formed and on one line, and no line's number changes.

    `strays` gets the lines with a quote that nothing closes, which is kept as part of its cell.
    """

    def __init__(self, delimiter: str, sample: list[str], width: int) -> None:
        self._delimiter = delimiter
        self._width = width
        self.strays = dict[int, Fault]()
        mark = re.escape(delimiter)
        starts, ends = rf"(?:(?<![^\n])|(?<={mark}))", rf"(?={mark}|\n)"
        self._regular = re.compile(rf'(?:[^"]*+{starts}"[^"\n]*+(?:""[^"\n]*+)*+"{ends})*+[^"]*+')
        self._quoted = re.compile(rf'("[^"]*+(?:""[^"]*+)*+") *?{ends}')
        self._cell_start = re.compile(rf"{starts} *\Z")
        self._bare = re.compile(rf".*?{ends}")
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
                before = text[done:quote]
                line = line + text.count("\n", done, quote)
                if "\n" in before:
                    before = before.replace("\n", "\n" + blank_lines, 1)
                    blank_lines = ""
                cell, done = '"', quote + 1  # Within a cell, it is a character like any other.
                if self._cell_start.search(text, text.rfind("\n", 0, quote) + 1, quote):
                    if len(text) - quote < limits.LINE_CHARACTERS and not self._quoted.match(text, quote):
                        text += next(blocks, (0, ""))[1]  # The cell may close in the next block.
                    before = before if self._delimiter == " " else before.rstrip(" ")
                    cell, done = self._cell(text, quote, line)
                line = line + cell.count("\n")
                blank_lines = blank_lines + "\n" * cell.count("\n")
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

        blocks = self.blocks()
        quotes = Quotes(delimiter, sample, self._usual_width)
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
    text = re.sub(r'("[^"\n]*")|[ \t]{2,}|\t', lambda match: match[1] or " ", text)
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
