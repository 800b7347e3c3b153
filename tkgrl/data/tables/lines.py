"""The lines of a text file, and a copy in which DuckDB finds exactly one row on each of them."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tkgrl.core import limits
from tkgrl.core.errors import UserError
from tkgrl.data.tables.duck import DuckSource, sql_path
from tkgrl.data.tables.source import Fault, too_many_rows

_NO_TEXT = re.compile("[\0\udc80-\udcff]")  # The latter stand for bytes that could not be decoded.
_WRITING = re.compile(r"[^\0-\x08\x0e-\x1a]*[ -~][^\0-\x08\x0e-\x1a]*")  # A line of it, in any encoding.


class LineSource(DuckSource):
    """It can be read until `opened` is closed."""

    line_word = "line"

    def __init__(self, path: Path, encoding: str | None, kind: str, opened: ExitStack) -> None:
        super().__init__(path, kind)
        self._copy = Path(opened.enter_context(TemporaryDirectory(prefix="tkgrl-")), "lines")
        self._path, self._encoding = path, codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Its text in blocks of whole lines that end in \\n, each with the number of its first."""
        opener = gzip.open if self._path.suffix.lower() == ".gz" else open
        encoding, line, most = self._encoding.replace("utf-8", "utf-8-sig"), 1, limits.LINE_CHARACTERS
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
